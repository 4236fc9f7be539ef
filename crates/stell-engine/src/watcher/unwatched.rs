//! Finds out, from their change times, which of the folders without an inotify watch have changed.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::rounds::Rounds;

const REST: Duration = Duration::from_millis(250);

/// When a folder was last listed.
struct Listed {
    at: (i64, i64),
    /// `None` until its first turn. A folder that is moved in with its parent keeps its old times.
    inode: Option<u64>,
}

pub(super) struct Unwatched {
    folders: HashMap<PathBuf, Listed>,
    rounds: Rounds,
}

/// Now, by the clock that file times come from.
pub(super) fn file_time() -> (i64, i64) {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    (now.tv_sec, now.tv_nsec)
}

impl Unwatched {
    pub(super) fn new() -> Self {
        Self { folders: HashMap::new(), rounds: Rounds::of(&[], REST) }
    }

    pub(super) fn has(&self, folder: &Path) -> bool {
        self.folders.contains_key(folder)
    }

    /// Adds `folder`, of whose entries all are known that it had `at` this time.
    pub(super) fn add(&mut self, folder: &Path, at: (i64, i64)) {
        self.folders.insert(folder.into(), Listed { at, inode: None });
        self.rounds.add(folder);
    }

    pub(super) fn remove(&mut self, folder: &Path) {
        self.folders.remove(folder);
        self.rounds.remove(folder);
    }

    /// How long is left until [`Unwatched::some_changed`] has work to do.
    pub(super) fn patience(&self) -> Option<Duration> {
        self.rounds.patience()
    }

    /// The folders to list again, among those whose turn it is.
    pub(super) fn some_changed(&mut self) -> Vec<PathBuf> {
        let mut changed = Vec::new();
        let Some(end) = self.rounds.begin_spell() else { return changed };
        while let Some(folder) = self.rounds.next_folder() {
            if self.has_changed(&folder) {
                changed.push(folder);
            }
            if Instant::now() >= end {
                break;
            }
        }
        changed
    }

    /// All the folders to list again.
    pub(super) fn all_changed(&mut self) -> Vec<PathBuf> {
        let mut folders: Vec<PathBuf> = self.folders.keys().cloned().collect();
        folders.retain(|folder| self.has_changed(folder));
        folders
    }

    /// Whether `folder` has changed since this was last asked. One that has gone is forgotten.
    fn has_changed(&mut self, folder: &Path) -> bool {
        let now = file_time();
        let found = folder.symlink_metadata().ok().filter(|found| found.is_dir());
        let (Some(found), Some(listed)) = (found, self.folders.get_mut(folder)) else {
            self.remove(folder);
            return false;
        };
        let before = std::mem::replace(listed, Listed { at: now, inode: Some(found.ino()) });
        (found.ctime(), found.ctime_nsec()) >= before.at
            || before.inode.is_some_and(|inode| inode != found.ino())
    }
}
