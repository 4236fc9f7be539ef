//! Tells whether a staged path that the real tree lacks is new, or has been taken away by someone
//! during the run.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use stell_base::paths::from_bytes;
use stell_git::Index;

use crate::run::Run;
use crate::state::{FileTime, Kind};
use crate::tree::Tree;

pub(crate) struct Gone<'a> {
    run: &'a Run,
    started: FileTime,
    /// The names of what the run has removed and someone else has too.
    lost_names: HashSet<OsString>,
    /// Copies of git's indexes from when the run began.
    indexes: Vec<PathBuf>,
    /// The paths in those, each from the top of its work tree.
    tracked: OnceCell<HashSet<PathBuf>>,
}

impl<'a> Gone<'a> {
    pub(crate) fn new(run: &'a Run, started: FileTime, indexes: Vec<PathBuf>) -> Self {
        Self { run, started, lost_names: HashSet::new(), indexes, tracked: OnceCell::new() }
    }

    /// Notes that the run has removed `path`. Do so for all such before asking about any.
    pub(crate) fn note_removal(&mut self, tree: &mut Tree, path: &Path) -> io::Result<()> {
        if self.run.underlay.is_blank() && self.is_lost(tree, path)? {
            self.lost_names.extend(path.file_name().map(OsString::from));
        }
        Ok(())
    }

    /// `is_copied_up` is whether the staged entry began as the overlay's copy of a real one.
    pub(crate) fn has(&self, tree: &mut Tree, path: &Path, is_copied_up: bool) -> io::Result<bool> {
        let underlay = &self.run.underlay;
        // Git removes objects and their folders when it packs them.
        if self.run.header().object_store(path).is_some() {
            return Ok(false);
        }
        if underlay.is_blank() {
            return self.guess(tree, path, is_copied_up);
        }
        if self.has_origin_of(tree, path)? {
            return Ok(true);
        }
        Ok(underlay.existed(path) || (underlay.is_maybe_gone(path) && self.was_tracked(path)))
    }

    /// Whether what the run has moved or linked to `path` has gone from where it was.
    pub(crate) fn has_origin_of(&self, tree: &mut Tree, path: &Path) -> io::Result<bool> {
        self.run.underlay.origin(path).map_or(Ok(false), |origin| self.is_lost(tree, &origin))
    }

    /// With no watcher, a file that the run moved here looks the same as one that has gone, and a
    /// folder that it moved by copying leaves no trace but the names.
    fn guess(&self, tree: &mut Tree, path: &Path, is_copied_up: bool) -> io::Result<bool> {
        let has_lost_name = path.file_name().is_some_and(|name| self.lost_names.contains(name));
        if has_lost_name || (is_copied_up && !self.lost_names.is_empty()) {
            return Ok(true);
        }
        // Taking an entry away sets its folder's time.
        let folder = tree.look(path.parent().unwrap_or(path))?;
        Ok(folder.inode.modified > self.started && (is_copied_up || self.was_tracked(path)))
    }

    fn is_lost(&self, tree: &mut Tree, path: &Path) -> io::Result<bool> {
        Ok(!self.run.header().is_in_git(path) && tree.look(path)?.kind == Kind::Missing)
    }

    /// This is how a file is known that went before the run first wrote to it.
    fn was_tracked(&self, path: &Path) -> bool {
        let tracked = self.tracked.get_or_init(|| {
            let indexes = self.indexes.iter().filter_map(|copy| Index::read_file(copy, &|_| true));
            let entries = indexes.flat_map(|index| index.0);
            entries.map(|entry| from_bytes(&entry.path).to_owned()).collect()
        });
        let top = path.ancestors().skip(1).find(|folder| folder.join(".git").exists());
        let relative = top.and_then(|top| path.strip_prefix(top).ok());
        !self.run.header().is_in_git(path) && relative.is_some_and(|it| tracked.contains(it))
    }
}
