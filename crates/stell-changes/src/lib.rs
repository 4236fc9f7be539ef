//! The journal of a run, and what is made of it: lists of changes, patches, undo and apply.
//!
//! There is no snapshot. Just before a path first changes, [`Journal::keep`] records its old
//! state. When the run ends, [`finish`] records the new state of each such path. An [`Undo`] or an
//! [`Apply`] is first worked out as a list of edits, and then carried out in a [`Turn`], through a
//! journal of its own. This crate is internal to `stell`, and its interface may change in any release.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

// The formats.
mod change;
mod error;
mod header;
mod line;
mod state;

// Files.
mod attributes;
mod copy;
mod halves;
mod likeness;
mod sync;
mod tree;

// Recording a run.
mod attribution;
mod compare;
mod content;
mod copies;
mod coverage;
mod finish;
mod host_writer;
mod journal;
mod new_repos;
mod output;
mod ref_changes;
mod review;
mod run_span;
mod taking_back;
mod underlay;
mod writers;

// A project's history.
mod caches;
mod counters;
mod earlier;
mod early_objects;
mod finder;
mod gone;
mod inherited;
mod layers;
mod loans;
mod moved;
mod patch;
mod purge;
mod retention;
mod run;
mod stage;
mod staged_refs;
mod store;

// Changing the tree.
mod apply;
mod databases;
mod drafts;
mod edits;
mod git;
mod restore;
mod turn;
mod undo;

pub use apply::Apply;
pub use caches::CacheLayers;
pub use change::{Change, Conflict, Reason};
pub use content::{Intent, Refusal};
pub use copies::{Copies, LazyTerms, Screen, Seen, Sight};
pub use earlier::earlier_changes;
pub use error::HistoryError;
pub use finish::{Ended, finish};
pub use header::{Header, RunKind};
pub use journal::{Journal, Scope};
pub use line::Ending;
pub use loans::{PutRight, put_right_after_kills, recall_loans, repay_loans};
pub use moved::former_roots;
pub use new_repos::{GIT_FOLDER_PARTS, Outcome, git_folder_of, is_dot_git};
pub use patch::{FilePatch, Patches};
pub use purge::Judge;
pub use retention::{Dropped, Why, collect, collect_if_due};
pub use review::{Earlier, Reviewer, Waits, blob_at};
pub use run::{Run, Status, Summary, visit_changes};
pub use stage::{NewStage, Stage, Standing, discard, make_check_layers};
pub use state::{Kind, State, Text};
pub use store::Store;
pub use tree::{beneath, content_of, entries_beneath};
pub use turn::{Recovered, Turn, recover};
pub use undo::Undo;
