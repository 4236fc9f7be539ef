//! Takes turns over the folders that inotify cannot report on, at a bounded cost.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const WORK: Duration = Duration::from_millis(10);

/// Hands out each folder in turn: for a short while or to the last one, and then none for a rest.
pub(super) struct Rounds {
    folders: BTreeSet<PathBuf>,
    last: Bound<PathBuf>,
    /// When the next spell of work begins.
    due: Instant,
    rest: Duration,
}

impl Rounds {
    pub(super) fn of(folders: &[PathBuf], rest: Duration) -> Self {
        let folders = folders.iter().cloned().collect();
        Self { folders, last: Bound::Unbounded, due: Instant::now(), rest }
    }

    pub(super) fn has(&self, folder: &Path) -> bool {
        self.folders.contains(folder)
    }

    pub(super) fn add(&mut self, folder: &Path) {
        self.folders.insert(folder.into());
    }

    pub(super) fn remove(&mut self, folder: &Path) {
        self.folders.remove(folder);
    }

    /// How long is left of the rest. `None` if there is nothing to wait for.
    pub(super) fn patience(&self) -> Option<Duration> {
        self.folders.first().map(|_| self.due.saturating_duration_since(Instant::now()))
    }

    /// If a spell of work is due, begins it and says when it ends.
    pub(super) fn begin_spell(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if now < self.due {
            return None;
        }
        self.due = now + WORK + self.rest;
        Some(now + WORK)
    }

    /// The next folder, unless the round is complete.
    pub(super) fn next_folder(&mut self) -> Option<PathBuf> {
        let next = self.folders.range((self.last.clone(), Bound::Unbounded)).next().cloned();
        self.last = next.clone().map_or(Bound::Unbounded, Bound::Excluded);
        next
    }
}
