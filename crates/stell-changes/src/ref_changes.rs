//! Works out what a run's changes to git's files mean for the refs. Git moves refs between files
//! whenever it packs them, so by the time of an undo or an apply the files may no longer tell.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use stell_git::{RefFile, Repo, STASH, View, read_ref, read_refs, read_stash_log};

use crate::change::Change;
use crate::header::Header;
use crate::line::{Line, RefChange};
use crate::state::{Kind, Text};

/// The list of stashes. Reftables have no file for it, so there it counts as a ref with this name.
pub(crate) const STASH_LOG: &str = "logs/refs/stash";

/// The refs of one git folder by name, spelled as in a [`RefChange`].
pub(crate) type Values = BTreeMap<String, String>;

/// All the refs in `view`. `also` is as for [`read_refs`].
pub(crate) fn read_values(git_dir: &Path, view: View, also: &[PathBuf]) -> io::Result<Values> {
    let refs = read_refs(git_dir, view, also)?;
    let mut values: Values =
        refs.into_iter().map(|(name, value)| (name, value.to_string())).collect();
    if values.contains_key(STASH)
        && let Some(log) = read_stash_log(git_dir, view)?
    {
        values.insert(STASH_LOG.into(), log);
    }
    Ok(values)
}

/// One ref in `view`. One that cannot be read counts as missing.
pub(crate) fn read_value(git_dir: &Path, view: View, name: &str) -> Option<String> {
    Some(read_ref(git_dir, view, name).ok()??.to_string())
}

/// The ref that a symbolic one with this `value` leads to.
pub(crate) fn target_of(value: &str) -> Option<&str> {
    value.strip_prefix("ref: ")
}

/// Whether `file` only tells history. The log of the stash is the list of stashes.
pub(crate) fn is_history(file: &RefFile) -> bool {
    matches!(file, RefFile::Log(name) if name != STASH)
}

/// The refs that differ. The stash goes with its log, so it is among them whenever that has changed.
pub(crate) fn compare(old: &Values, new: &Values, has_stash_file_changed: bool) -> Vec<RefChange> {
    let differs = |name: &&str| old.get(*name) != new.get(*name);
    let mut names: BTreeSet<&str> =
        old.keys().chain(new.keys()).map(String::as_str).filter(differs).collect();
    if has_stash_file_changed || names.contains(STASH_LOG) {
        names.insert(STASH);
    }
    let change = |name: &str| RefChange {
        name: name.into(),
        old: old.get(name).cloned(),
        new: new.get(name).cloned(),
        unborn: false,
    };
    names.into_iter().map(change).collect()
}

/// Sets [`RefChange::unborn`] for the `changes` in `git_dir`. `value_of` gives a ref of any git
/// folder in the state that an undo or an apply is to bring about.
pub(crate) fn mark_unborn(
    git_dir: &Path,
    changes: &mut [RefChange],
    value_of: impl Fn(&Path, &str) -> Option<String>,
) {
    let common_dir = Repo::common_dir_of(git_dir);
    for work_tree in Repo::git_dirs_in(&common_dir) {
        let Some(head) = value_of(&work_tree, "HEAD") else { continue };
        let Some(branch) = target_of(&head) else { continue };
        if value_of(&common_dir, branch).is_some() {
            continue;
        }
        for change in changes.iter_mut() {
            change.unborn |=
                change.name == branch || (change.name == "HEAD" && work_tree == git_dir);
        }
    }
}

/// The changes to the files that hold the refs of one git folder.
#[derive(Default)]
struct Files {
    /// Where the old content of each is. `None` if it was missing.
    old: BTreeMap<PathBuf, Option<PathBuf>>,
    /// The refs whose own files changed.
    loose: Vec<String>,
    /// Whether a file changed that holds many refs.
    has_tables: bool,
    has_stash_log: bool,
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
            RefFile::Log(name) => {
                if name == STASH {
                    files.has_stash_log = true;
                    files.loose.push(name);
                }
                return;
            }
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
    pub(crate) fn into_lines(self) -> Vec<Line> {
        let as_it_was = |path: &Path| {
            let old = self.0.values().find_map(|files| files.old.get(path));
            old.cloned().unwrap_or(Some(path.into()))
        };
        let mut lines = Vec::new();
        for (git_dir, files) in self.0.iter().filter(|(_, files)| !files.is_unclear) {
            let Ok(old) = files.read(git_dir, &as_it_was) else { continue };
            let Ok(new) = files.read(git_dir, &|path| Some(path.into())) else { continue };
            let mut changes = compare(&old, &new, files.has_stash_log);
            mark_unborn(git_dir, &mut changes, |dir, name| read_value(dir, &as_it_was, name));
            lines.push(Line::Refs(Text(git_dir.clone()), changes));
        }
        lines
    }
}

impl Files {
    /// The refs that may have changed.
    fn read(&self, git_dir: &Path, view: View) -> io::Result<Values> {
        if self.has_tables {
            return read_values(git_dir, view, &self.old.keys().cloned().collect::<Vec<_>>());
        }
        let mut refs = Values::new();
        for name in &self.loose {
            if let Some(value) = read_ref(git_dir, view, name)? {
                refs.insert(name.clone(), value.to_string());
            }
        }
        Ok(refs)
    }
}
