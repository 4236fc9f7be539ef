//! The vocabulary of a run's event log.

use serde::{Deserialize, Serialize};

/// Something that happened in a run. Its strings are escaped for display.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Event {
    /// The agent's profile says that it cannot be contained, so it was not started.
    #[serde(rename = "admission_refused")]
    AdmissionRefused {
        /// The profile.
        agent: String,
        /// Why.
        reason: String,
    },
    /// A connection has ended, or was not made.
    #[serde(rename = "network.connection")]
    Connection {
        /// How it was asked for.
        via: String,
        /// The host, if the request named one.
        host: Option<String>,
        /// The port, if it got as far as one.
        port: Option<u16>,
        /// `allowed`, `denied` or `failed`.
        verdict: String,
        /// Why it was denied, or failed.
        reason: Option<String>,
        /// The bytes that left the sandbox.
        bytes_sent: u64,
        /// The bytes that entered it.
        bytes_received: u64,
    },
}
