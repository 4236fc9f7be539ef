//! The ways in which keeping evidence can fail.

use std::path::PathBuf;
use std::time::Duration;

use stell_base::text::shown;
use stell_base::{Cause, RunId};

use crate::flaw::Flaw;

/// Why evidence could not be kept or read.
#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    /// Another process holds the ledger's lock.
    #[error("the ledger is locked: another process has held {} for {waited:?}", shown(path))]
    Locked {
        /// The locked file.
        path: PathBuf,
        /// How long it was waited for.
        waited: Duration,
    },
    /// The ledger's end has damage that no power cut leaves.
    #[error("the ledger cannot be added to: {source}")]
    DamagedEnd {
        /// The ledger's folder.
        folder: PathBuf,
        /// The damage.
        source: Flaw,
    },
    /// A piece of evidence cannot be used.
    #[error("cannot read {}: {source}", shown(path))]
    Unreadable {
        /// Its file.
        path: PathBuf,
        /// What is wrong with it.
        source: Flaw,
    },
    /// The event log has no `run.started`.
    #[error("a run cannot be in the ledger without its start")]
    Unstarted,
    /// A different run with this id has an entry.
    #[error("run {0} is in the ledger under another manifest")]
    OtherManifest(RunId),
    /// A key's file holds something else.
    #[error("{} is not an Ed25519 key", shown(.0))]
    NotAKey(PathBuf),
    /// A key's file was removed just after it was made.
    #[error("{} has gone", shown(.0))]
    KeyGone(PathBuf),
}

impl Cause for LedgerError {
    fn hint(&self) -> Option<String> {
        match self {
            Self::Locked { .. } => {
                Some("look for a stell that is stopped, and continue or end it".into())
            }
            Self::DamagedEnd { folder, .. } => Some(format!(
                "`stell verify` finds the damage; restore {}, or move it away to start a new ledger",
                shown(folder)
            )),
            Self::NotAKey(_) => Some(
                "restore it from a backup; a new key would not verify what the old one signed"
                    .into(),
            ),
            _ => None,
        }
    }
}
