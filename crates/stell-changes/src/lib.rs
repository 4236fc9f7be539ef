//! The journal of a run, and what is made of it: lists of changes, patches, and undo.
//!
//! There is no snapshot. Just before a path first changes, [`Journal::keep`] records its old
//! state. When the run ends, the new state of each such path is recorded beside it. This crate is
//! internal to `stell`, and its interface may change in any release.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod apply;
mod content;
mod finish;
mod git_paths;
mod journal;
mod output;
mod patch;
mod purge;
mod record;
mod restore;
mod stage;
mod store;
mod tree;
mod undo;

pub use apply::Apply;
pub use finish::{Finished, still_undoable};
pub use journal::{Intent, Journal, Refusal, Scope};
pub use patch::{FilePatch, Patches};
pub use purge::Judge;
pub use record::{Change, Ending, Header, Kind, State, Text};
pub use stage::Stage;
pub use store::{Collected, Run, Status, Store, Summary};
pub use undo::{Conflict, Undo};
