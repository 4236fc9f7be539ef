//! Tells which of the host's entries came to be during a run, and which have changed since it died.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, StatxFlags};

use crate::line::Lines;
use crate::state::{FileTime, Kind};
use crate::tree::Tree;

/// A file system's clock can be this far behind.
const TICK_MS: u64 = 10;

pub(crate) struct RunSpan {
    started_ms: u64,
    /// `None` while the run's own stell is still at work.
    died_ms: Option<u64>,
    journal: File,
    /// What was at each path that the journal has. Most runs never ask.
    kinds_before: OnceCell<HashMap<PathBuf, Kind>>,
}

pub(crate) fn in_ms((seconds, nanoseconds): FileTime) -> u64 {
    (seconds * 1000 + nanoseconds / 1_000_000).max(0) as u64
}

impl RunSpan {
    pub(crate) fn new(journal: &File, started_ms: u64, died_ms: Option<u64>) -> io::Result<Self> {
        let journal = journal.try_clone()?;
        Ok(Self { started_ms, died_ms, journal, kinds_before: OnceCell::new() })
    }

    fn kind_before(&self, path: &Path) -> Option<Kind> {
        let read = || {
            let befores = Lines::of(&self.journal).into_iter().flat_map(Lines::befores);
            befores.map_while(Result::ok).map(|(path, state)| (path.0, state.kind)).collect()
        };
        self.kinds_before.get_or_init(read).get(path).copied()
    }

    /// Whether the entry at `path` was made during the run, and not just moved there.
    pub(crate) fn has_made(&self, path: &Path) -> bool {
        let found = Tree::default().within(path, |folder, name| {
            Ok(rustix::fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME)?)
        });
        let Ok(found) = found else { return false };
        let born_ms = in_ms((found.stx_btime.tv_sec, found.stx_btime.tv_nsec.into()));
        let has_birth_time = found.stx_mask & StatxFlags::BTIME.bits() != 0;
        if has_birth_time && born_ms.abs_diff(self.started_ms) > TICK_MS {
            return born_ms > self.started_ms;
        }
        self.kind_before(path) == Some(Kind::Missing)
    }

    /// Whether it has also taken the place of nothing older.
    pub(crate) fn has_added(&self, path: &Path) -> bool {
        self.has_made(path) && self.kind_before(path).is_none_or(|kind| kind == Kind::Missing)
    }

    /// Whether someone has changed the entry at `path` since the run died, or moved a folder that it is in.
    pub(crate) fn has_changed_since(&self, path: &Path, roots: &[PathBuf]) -> io::Result<bool> {
        let Some(died_ms) = self.died_ms else { return Ok(false) };
        let tree = &mut Tree::default();
        for entry in path.ancestors().take_while(|it| !roots.iter().any(|root| root == it)) {
            let found = tree.look(entry)?;
            let inode = found.inode;
            // Stell itself moves the change time of what it has to unlock in order to look at it.
            let is_news = match found.kind {
                // A new entry sets both of a folder's times, and a move only one.
                Kind::Folder => found.mode & 0o700 == 0o700 && inode.changed != inode.modified,
                Kind::File if found.mode & 0o400 == 0 => in_ms(inode.modified) > died_ms,
                _ => true,
            };
            if is_news && in_ms(inode.changed) > died_ms {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
