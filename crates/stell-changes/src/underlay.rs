//! What a staged run found in the real tree beneath its overlay, as it went to change each path.
//! Compared with the tree at the end, that tells what someone else has removed meanwhile.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::header::Header;
use crate::line::Line;
use crate::state::{Kind, Text};
use crate::tree::Tree;

#[derive(Debug, Default)]
pub(crate) struct Underlay {
    /// Whether each path was there. Once read from a journal, it has only those that were.
    existed: HashMap<PathBuf, bool>,
    /// The real path of what the run has moved or linked to each path.
    came_from: BTreeMap<PathBuf, PathBuf>,
    /// The paths that were missing from a folder whose entries had changed since the run began.
    maybe_gone: HashSet<PathBuf>,
}

/// Where the notes go.
#[derive(Clone, Copy)]
pub(crate) struct Notes<'a> {
    pub file: &'a File,
    pub header: &'a Header,
}

impl Underlay {
    /// Takes in a line of a journal, if it is one of these notes.
    pub(crate) fn read(&mut self, line: Line) {
        match line {
            Line::Existed(path) => drop(self.existed.insert(path.0, true)),
            Line::CameFrom(path, origin) => drop(self.came_from.insert(path.0, origin.0)),
            Line::MaybeGone(path) => drop(self.maybe_gone.insert(path.0)),
            _ => {}
        }
    }

    fn write(&mut self, notes: Notes, line: Line) -> io::Result<()> {
        line.append_to(notes.file)?;
        self.read(line);
        Ok(())
    }

    /// Notes whether `path` is there, and so for the folders above it up to `top`.
    pub(crate) fn note(&mut self, notes: Notes, top: &Path, path: &Path) -> io::Result<()> {
        if self.existed.contains_key(path) {
            return Ok(());
        }
        let folder = path.parent().filter(|_| path != top);
        if let Some(folder) = folder {
            self.note(notes, top, folder)?;
            // Nothing need be remembered of what lies in a new folder.
            if !self.existed(folder) {
                return Ok(());
            }
        }
        if Tree::default().look(path)?.kind != Kind::Missing {
            return self.write(notes, Line::Existed(Text(path.into())));
        }
        // Taking an entry away sets its folder's time.
        let started = UNIX_EPOCH + Duration::from_millis(notes.header.started_ms);
        let modified = folder.and_then(|folder| folder.metadata().ok()?.modified().ok());
        if modified.is_none_or(|modified| modified >= started) {
            self.write(notes, Line::MaybeGone(Text(path.into())))?;
        }
        self.existed.insert(path.into(), false);
        Ok(())
    }

    /// Notes that what is at `from`, which has been noted, is to be at `to`.
    pub(crate) fn note_move(&mut self, notes: Notes, from: &Path, to: &Path) -> io::Result<()> {
        let origin = self.origin(from).unwrap_or_else(|| from.into());
        if self.existed(&origin) {
            self.write(notes, Line::CameFrom(Text(to.into()), Text(origin)))?;
        }
        // What the run has moved into a folder goes along with it.
        let later = self.came_from.range::<Path, _>((Bound::Excluded(from), Bound::Unbounded));
        let carried = later.map_while(|(path, origin)| {
            Some(Line::CameFrom(Text(to.join(path.strip_prefix(from).ok()?)), Text(origin.clone())))
        });
        for line in carried.collect::<Vec<_>>() {
            self.write(notes, line)?;
        }
        Ok(())
    }

    /// Notes that what is at `path` goes, so that the next thing there is not taken for it.
    pub(crate) fn note_removal(&mut self, notes: Notes, path: &Path) -> io::Result<()> {
        if self.came_from.get(path).is_some_and(|origin| origin != path) {
            self.write(notes, Line::CameFrom(Text(path.into()), Text(path.into())))?;
        }
        Ok(())
    }

    /// Whether nothing has been noted, as in a run with no watcher.
    pub(crate) fn is_blank(&self) -> bool {
        self.existed.is_empty()
    }

    pub(crate) fn existed(&self, path: &Path) -> bool {
        self.existed.get(path) == Some(&true)
    }

    /// Whether someone may have removed `path` after the run began, and before it came there.
    pub(crate) fn is_maybe_gone(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.maybe_gone.contains(above))
    }

    /// The real path of what the run has brought to `path`, by itself or with a folder.
    pub(crate) fn origin(&self, path: &Path) -> Option<PathBuf> {
        path.ancestors().find_map(|moved| {
            let beneath = path.strip_prefix(moved).ok()?;
            let origin: PathBuf = self.came_from.get(moved)?.iter().chain(beneath).collect();
            Some(origin).filter(|origin| self.existed(origin))
        })
    }
}
