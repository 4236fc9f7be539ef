//! The logs in `open/`: runs that have no entry yet. Each is locked for as long as its stell lives.

use std::fs::File;
use std::io::BufReader;

use serde::de::IgnoredAny;
use stell_base::os::MetadataExt;
use stell_base::paths::read_bounded;
use stell_base::{RunId, keywords};

use crate::flaw::{Checked, Flaw};
use crate::ledger::{appendable, check_digest};
use crate::log::Summary;
use crate::schema::SCHEMA;
use crate::{Key, Ledger, Receipt};

/// A run that has no entry yet.
#[derive(Debug, Clone)]
pub struct Pending {
    /// The run.
    pub run: RunId,
    /// Why it has none.
    pub status: PendingState,
}

keywords! {
    /// Why a run has no entry yet.
    PendingState, "run state" {
        /// It has not ended.
        Running = "running",
        /// Its stell was killed, or the power was cut.
        Aborted = "aborted",
        /// It has ended, and the ledger refused it.
        Finished = "finished",
    }
}

/// The log of a run whose stell has died, as far as it can be entered.
pub(crate) struct DeadLog {
    /// The events to keep. `ledger.appended` is not among them, since the index may be another now.
    pub events: Summary,
    /// Whether the log has `ledger.appended`, so that the run may have its entry already.
    pub was_being_entered: bool,
    /// Whether a power cut took the receipt that `run.ended` cites. `events` then stop before that
    /// event, and the run counts as aborted.
    pub lost_receipt: bool,
}

impl Ledger {
    /// The log in `open/` of `run`, locked, if its stell has died.
    pub(crate) fn lock_dead_log(&self, run: &RunId) -> Option<File> {
        let file = appendable().open(self.open_path(run)).ok()?;
        file.try_lock().ok()?;
        // Its stell may have discarded it just before letting go.
        if file.metadata().ok()?.nlink() == 0 {
            return None;
        }
        Some(file)
    }

    /// Reads and checks the log of a dead run. Nothing is changed.
    pub(crate) fn read_dead_log(
        &self,
        run: &RunId,
        file: &File,
        key: Option<&Key>,
        floor: u32,
    ) -> Checked<DeadLog> {
        let mut lines = BufReader::new(file);
        let mut all = Summary::default();
        let mut before_entry = Summary::default();
        let mut before_end = Summary::default();
        loop {
            match all.read_line(&mut lines, floor) {
                Ok(true) => {}
                Ok(false) => break,
                // The log ends where a power cut has left a hole in it, as it does at a torn line.
                Err(flaw) if flaw.is_lost_write() => break,
                Err(flaw) => return Err(flaw),
            }
            if all.index.is_none() {
                before_entry = all.clone();
                if all.receipt.is_none() {
                    before_end = all.clone();
                }
            }
        }
        let lost_receipt = before_entry.receipt.is_some()
            && Receipt::read(&self.receipt_path(run), SCHEMA)
                .is_err_and(|flaw| flaw.is_lost_write());
        let events = if lost_receipt { before_end } else { before_entry };
        if events.start.as_ref().is_some_and(|start| start.run != *run) {
            return Err(Flaw::EventsOfAnotherRun);
        }
        // Nothing has vouched for these events, so the receipt must vouch for itself.
        if let Some(digest) = &events.receipt {
            check_digest(&self.receipt_path(run), digest, "receipt")?;
            self.signed_receipt(run, key, SCHEMA)?;
        }
        Ok(DeadLog { events, was_being_entered: all.index.is_some(), lost_receipt })
    }

    /// Whether a power cut has damaged the manifest or the assumptions that `events` cite. An entry
    /// for them would break the ledger until a run stores the same again.
    pub(crate) fn cites_cut_file(&self, events: &Summary) -> bool {
        let is_cut_short = |part, digest: &str| {
            let Ok(json) = read_bounded(&self.path_by_digest(part, digest), 1 << 30) else {
                return false;
            };
            serde_json::from_slice::<IgnoredAny>(&json)
                .is_err_and(|error| Flaw::of_json(&json, error).is_lost_write())
        };
        events.start.as_ref().is_some_and(|start| is_cut_short("manifests", &start.manifest))
            || events.assumptions.as_ref().is_some_and(|digest| is_cut_short("assumptions", digest))
    }

    /// How `run` stands. `None` if it never began, or its entry is made or was about to be.
    pub(crate) fn pending(
        &self,
        run: RunId,
        key: Option<&Key>,
        floor: u32,
    ) -> Checked<Option<Pending>> {
        let Some(file) = self.lock_dead_log(&run) else {
            return Ok(Some(Pending { run, status: PendingState::Running }));
        };
        let dead = match self.read_dead_log(&run, &file, key, floor) {
            Ok(dead) => dead,
            Err(flaw) => return Err(Flaw::InPendingRun { run, source: flaw.into() }),
        };
        if dead.events.start.is_none() || dead.was_being_entered {
            return Ok(None);
        }
        let status = match dead.events.receipt {
            Some(_) => PendingState::Finished,
            None => PendingState::Aborted,
        };
        Ok(Some(Pending { run, status }))
    }
}
