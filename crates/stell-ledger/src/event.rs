//! The vocabulary of a run's event log. It is closed: a line of any other type fails verification.

use serde::{Deserialize, Serialize};
use stell_policy::{Backend, Guarantee, Guarantees, Level, Network, RunId};

/// Something that happened in a run. Its strings are escaped for display, and hold no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Event {
    /// The first event of every run.
    #[serde(rename = "run.started")]
    Started {
        /// The run.
        run: RunId,
        /// Who it is by.
        author: String,
        /// The agent's profile.
        agent: Option<String>,
        /// The command, cut short.
        command: Vec<String>,
        /// The digest of its manifest.
        manifest: String,
    },
    /// stell is about to become the command, and so will see no more.
    #[serde(rename = "run.detached")]
    Detached,
    /// The command has ended, and its receipt is stored.
    #[serde(rename = "run.ended")]
    Ended {
        /// What stell exits with.
        exit_code: u8,
        /// The digest of the receipt's file.
        receipt: String,
    },
    /// A later run has found that this one's stell died.
    #[serde(rename = "run.aborted")]
    Aborted,
    /// The agent's profile says that it cannot be contained, so it was not started.
    #[serde(rename = "admission_refused")]
    AdmissionRefused {
        /// The profile.
        agent: String,
        /// Why.
        reason: String,
    },
    /// The sandbox that the command was given.
    #[serde(rename = "sandbox.granted")]
    Granted {
        /// Its backend.
        backend: Backend,
        /// Its network mode.
        network: Network,
        /// How firmly each guarantee held.
        guarantees: Guarantees,
        /// How many variables were kept from the command.
        dropped_variables: usize,
        /// The paths that were open to it though they are another author's.
        force_overwrite: Vec<String>,
    },
    /// A guarantee held less firmly than the policy would have it.
    #[serde(rename = "sandbox.unenforced")]
    Unenforced {
        /// Which.
        guarantee: Guarantee,
        /// How firmly it did hold.
        level: Level,
    },
    /// The command was refused something other than a connection over the network.
    #[serde(rename = "sandbox.denied")]
    Denied {
        /// `write`, `read`, `execute` or `connect`.
        action: String,
        /// The path.
        path: String,
        /// How many times.
        count: u64,
        /// The rule that refused it.
        rule: String,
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
    /// The last of the run's processes is dead.
    #[serde(rename = "process.reaped")]
    Reaped {
        /// The command's exit code, unless a signal ended it.
        code: Option<i32>,
        /// That signal.
        signal: Option<i32>,
        /// Whether it had run out of time.
        timed_out: bool,
        /// How many processes stell had to kill.
        killed: u32,
    },
    /// The ledger could not take the run's entry. A later run tries again.
    #[serde(rename = "ledger.refused")]
    LedgerRefused {
        /// Why.
        reason: String,
    },
    /// The last event of every run that has an entry.
    #[serde(rename = "ledger.appended")]
    Appended {
        /// The entry's index.
        index: u64,
    },
}
