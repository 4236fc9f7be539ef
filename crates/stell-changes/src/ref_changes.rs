//! Works out what a run's changes to git's files mean for the refs. Git moves refs between files
//! whenever it packs them, so by the time of an undo the files may no longer tell.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use stell_git::{RefFile, RefValue, View, read_ref, read_refs};

use crate::change::Change;
use crate::header::Header;
use crate::line::{Line, RefChange};
use crate::state::{Kind, Text};

/// The changes to the files that hold the refs of one git folder.
#[derive(Default)]
struct Files {
    /// Where the old content of each is. `None` if it was missing.
    old: BTreeMap<PathBuf, Option<PathBuf>>,
    /// The refs whose own files changed.
    loose: Vec<String>,
    /// Whether a file changed that holds many refs.
    has_tables: bool,
    /// Whether they do not tell what the run did: someone else changed one too, or the run made or
    /// removed the repository.
    is_unclear: bool,
}

#[derive(Default)]
pub(crate) struct RefChanges(BTreeMap<PathBuf, Files>);

impl RefChanges {
    pub(crate) fn add(&mut self, header: &Header, change: &Change) {
        if !change.in_git || change.is_of_folder() {
            return;
        }
        let Some((git_dir, file)) = header.ref_storage(&change.path) else { return };
        let files = self.0.entry(git_dir.into()).or_default();
        match file {
            RefFile::Log(_) => return,
            RefFile::Packed | RefFile::Table => files.has_tables = true,
            RefFile::Loose(name) => {
                files.is_unclear |= name == "HEAD" && change.before.kind != change.after.kind;
                files.loose.push(name);
            }
        }
        let kept = change.kept_file().filter(|kept| kept.exists());
        let old = kept.or_else(|| change.moved_to.clone());
        files.is_unclear |= change.foreign || (change.before.kind == Kind::File && old.is_none());
        files.old.insert(change.path.clone(), old);
    }

    /// One line for each git folder of which it can be told.
    pub(crate) fn into_lines(self) -> impl Iterator<Item = Line> {
        let clear = self.0.into_iter().filter(|(_, files)| !files.is_unclear);
        clear.filter_map(|(git_dir, files)| {
            let changes = files.meaning(&git_dir).ok()?;
            Some(Line::Refs(Text(git_dir), changes))
        })
    }
}

impl Files {
    fn meaning(&self, git_dir: &Path) -> io::Result<Vec<RefChange>> {
        let as_it_was = |path: &Path| self.old.get(path).cloned().unwrap_or(Some(path.into()));
        let old = self.read(git_dir, &as_it_was)?;
        let new = self.read(git_dir, &|path| Some(path.into()))?;
        let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
        let changed = names.into_iter().filter(|name| old.get(*name) != new.get(*name));
        let change = |name: &String| RefChange {
            name: name.clone(),
            old: old.get(name).map(RefValue::to_string),
            new: new.get(name).map(RefValue::to_string),
        };
        Ok(changed.map(change).collect())
    }

    /// The refs that may have changed.
    fn read(&self, git_dir: &Path, view: View) -> io::Result<BTreeMap<String, RefValue>> {
        if self.has_tables {
            return read_refs(git_dir, view, &self.old.keys().cloned().collect::<Vec<_>>());
        }
        let mut refs = BTreeMap::new();
        for name in &self.loose {
            if let Some(value) = read_ref(git_dir, view, name)? {
                refs.insert(name.clone(), value);
            }
        }
        Ok(refs)
    }
}
