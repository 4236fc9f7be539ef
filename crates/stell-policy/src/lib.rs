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
#[cfg(unix)]
mod furnish;
mod guarantee;
mod guard;
mod layer;
mod manifest;
pub mod net;
mod pattern;
mod plan;
mod policy;
mod preset;
mod scan;
mod trust;
mod values;
mod why;
mod widen;

pub use agent::{Agent, AgentFiles, Carried, KeyPath};
pub use compile::{
    ABI_ALONE, ABI_SCOPES, ABI_TRUNCATE, HARMLESS_DEVICES, Staging, Target, compile,
};
pub use guarantee::{Guarantee, Guarantees, Level};
pub use guard::{Arrival, PlainFolder, build_markers, is_dependency_folder};
pub use layer::Flags;
pub use manifest::{Manifest, Origin, ToolPolicy};
pub use plan::*;
pub use policy::{AGENT_LOCK, Policy, STELL_YAML, project_root};
pub use scan::files_beneath;
pub use scan::sockets::is_live as is_live_socket;
pub use values::{
    Backend, Limits, Network, Preset, Retention, Syscalls, parse_duration, parse_size,
};
pub use why::{Denial, Denied, Verdict};
pub use widen::{Grant, GrantKeys};
