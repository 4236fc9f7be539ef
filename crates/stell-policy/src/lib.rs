//! Turns policy files and flags into a [`Plan`](stell_plan::Plan): a plain value that says what a sandbox holds.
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
mod consent;
mod dotenv;
mod error;
mod flags;
#[cfg(unix)]
mod furnish;
mod grant;
mod layer;
mod manifest;
mod masking;
mod patterns;
mod policy;
mod prepare;
mod preset;
mod route;
mod scalars;
mod scan;
mod settings;
mod stored;
mod tools;
mod trust;
mod why;
mod widen;

pub use agent::Agent;
pub use compile::{compile, compile_file_rules};
pub use consent::{Untrusted, trust, untrusted};
pub use dotenv::masked_file;
pub use flags::Flags;
#[cfg(unix)]
pub use furnish::furnish_private_folders;
pub use grant::{Grant, GrantKeys};
pub use manifest::{Manifest, ToolPolicy};
pub use masking::is_maskable;
pub use policy::{Policy, project_root};
pub use prepare::{conclude, prepare};
pub use scan::look_again;
pub use scan::sockets::is_live as is_live_socket;
pub use stell_plan::{AGENT_LOCK, STELL_YAML};
pub use why::masking_note;
