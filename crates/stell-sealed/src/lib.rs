//! Sealed tools. `docs/tools.md` describes them for users.
//!
//! ```text
//! package, runtime -> review -> approve -> activate
//!                                              \-> admit -> preflight -> run -> check -> adopt
//! ```
//!
//! This crate is internal to `stell`, and its interface may change in any release.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod document;
mod failure;
mod format;
mod job;
mod launch;
mod lifecycle;
mod package;
#[cfg(test)]
mod properties;
mod record;
mod recover;
mod runtime;
mod spec;
mod store;
mod tree;

pub use failure::{Failure, Outcome, Why};
pub use job::Job;
pub use launch::Request;
pub use lifecycle::Change;
pub use package::Package;
pub use record::{Digests, Record};
pub use spec::{Limits, Spec};
pub use store::Store;
pub use tree::Files;
