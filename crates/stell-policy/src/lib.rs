//! Turns policy files and flags into a [`Plan`]: a plain value that says what a sandbox holds.
//!
//! ```text
//! files, flags -> Policy (Manifest) -> scan -> Plan
//! ```
//!
//! Nothing here contains anything; the kernel does. This crate is internal to `stell`, and its
//! interface may change in any release.
#![forbid(unsafe_code)]

mod agent;
mod baseline;
mod compile;
mod error;
#[cfg(unix)]
mod furnish;
pub mod git;
mod guarantee;
mod guard;
mod host;
mod layer;
pub mod leftovers;
mod manifest;
pub mod net;
pub mod os;
pub mod paths;
mod pattern;
mod plan;
mod policy;
mod preset;
mod scan;
pub mod state;
pub mod text;
mod trust;
mod values;
mod why;
mod widen;
pub mod yaml;

pub use agent::{Agent, AgentFiles, Carried, KeyPath};
pub use compile::{
    ABI_ALONE, ABI_SCOPES, ABI_TRUNCATE, HARMLESS_DEVICES, Staging, Target, compile,
};
pub use error::{Context, Error, Result};
pub use guarantee::{Guarantee, Guarantees, Level};
pub use guard::{Arrival, PlainFolder, build_markers, is_dependency_folder};
pub use host::{Host, RUN_ID_VARIABLE, RunId};
pub use layer::Flags;
pub use manifest::{Manifest, Origin, ToolPolicy};
pub use plan::*;
pub use policy::{AGENT_LOCK, Policy, STELL_YAML, project_root};
pub use scan::files_beneath;
pub use scan::sockets::is_live as is_live_socket;
pub use values::{
    Backend, Limits, Network, Preset, Retention, Syscalls, UnknownName, parse_duration, parse_size,
};
pub use why::{Denial, Denied, Verdict};
pub use widen::{Grant, GrantKeys};
