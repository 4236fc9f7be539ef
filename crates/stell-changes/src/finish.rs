//! Ends a journal: records how each touched path ended up, if it ended up different.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_base::state::now_ms;
use stell_base::text::shown;

use crate::attribution::Whose;
use crate::change::Change;
use crate::compare::Comparison;
use crate::error::HistoryError;
use crate::header::Header;
use crate::journal::Journal;
use crate::line::{Ending, Line, Lines, OldFile, append_text};
use crate::ref_changes::RefChanges;
use crate::run::{Status, Summary};
use crate::run_span::in_ms;
use crate::state::{FileTime, Kind, State, Text};
use crate::sync::Unsynced;

/// Paths are compared this many at a time, so that memory stays flat.
const BATCH: usize = 1024;

/// A journal that has its last line. Its run is not collected while this lives.
#[derive(Debug)]
pub struct Ended {
    /// Its first line.
    pub header: Header,
    /// Its last line.
    pub ending: Ending,
    /// The build folders whose changes were not kept.
    pub left_out: Vec<PathBuf>,
    name: String,
    _in_use: File,
}

impl Ended {
    /// As a store would find it.
    pub fn summary(&self) -> Summary {
        let Self { header, ending, name, .. } = self;
        Summary {
            header: header.clone(),
            ending: Some(ending.clone()),
            status: Status::Finished,
            name: name.clone(),
        }
    }
}

/// Counts the changes that a person would: each file, and each folder with no change in it.
#[derive(Default)]
struct Tally {
    files: usize,
    git_files: usize,
    folders: HashSet<PathBuf>,
    parents: HashSet<PathBuf>,
}

impl Tally {
    fn add(&mut self, change: &Change) {
        let parent = change.path.parent().unwrap_or(&change.path);
        if !self.parents.contains(parent) {
            self.parents.insert(parent.into());
        }
        match (change.in_git, change.is_of_folder()) {
            (true, true) => {}
            (true, false) => self.git_files += 1,
            (false, true) => drop(self.folders.insert(change.path.clone())),
            (false, false) => self.files += 1,
        }
    }
}

/// Ends `journal` with `ending`. `vet` sees each change, and may return a finding about it.
pub fn finish(
    journal: Journal,
    ending: Ending,
    vet: impl FnMut(&Change) -> Option<String>,
) -> Result<Ended, HistoryError> {
    write_end(journal, Ending { ended_ms: now_ms(), ..ending }, None, vet)
        .map_err(|source| HistoryError::CannotEnd { source })
}

/// Ends the journal of a run whose stell was killed. What changed after `died` is taken for someone
/// else's work.
pub(crate) fn finish_killed(journal: Journal, died: FileTime) -> Result<Ended, HistoryError> {
    let ending = Ending { ended_ms: in_ms(died), ..Ending::default() };
    write_end(journal, ending, Some(died), |_| None)
        .map_err(|source| HistoryError::CannotEnd { source })
}

fn write_end(
    mut journal: Journal,
    mut ending: Ending,
    died: Option<FileTime>,
    mut vet: impl FnMut(&Change) -> Option<String>,
) -> io::Result<Ended> {
    journal.stop_recording();
    let mut tally = Tally::default();
    let mut refs = RefChanges::default();
    let mut needed = HashSet::new();

    write_changes(&journal, died, |change| {
        tally.add(change);
        refs.add(&journal.header, change);
        needed.extend(change.before.content);
        ending.findings.extend(vet(change));
    })?;
    for line in refs.into_lines() {
        line.append_to(&journal.file)?;
    }

    let Journal { header, name, file, mut contents, left_out, deleted_from, .. } = journal;
    let relative = |folder: &PathBuf| shown(folder.strip_prefix(&header.root.0).unwrap_or(folder));
    tally.parents.extend(left_out.iter().cloned());
    ending.files_changed = tally.files + tally.folders.difference(&tally.parents).count();
    ending.git_files_changed = tally.git_files;
    ending.deleted_from = deleted_from.iter().map(relative).collect();
    ending.kept_bytes = contents.part_from_live_files(&needed);
    Line::End(ending.clone()).append_to(&file)?;
    // Until that line is written, recovery would compare with all of the content again.
    contents.prune(&needed);

    // A run that replaced nothing has nothing to lose in a power cut, and does not wait for the disk.
    if !needed.is_empty() || header.kind.is_stells_own() {
        let mut unsynced = Unsynced::default();
        unsynced.add(file.try_clone()?)?;
        contents.add_to(&mut unsynced, needed.into_iter())?;
        unsynced.sync()?;
    }
    // From here on others may read and undo the run, but not remove it.
    file.lock_shared()?;
    Ok(Ended { header, ending, left_out: left_out.into_iter().collect(), name, _in_use: file })
}

/// Writes the `After` lines, and shows each change to `note`.
fn write_changes(
    journal: &Journal,
    died: Option<FileTime>,
    mut note: impl FnMut(&Change),
) -> io::Result<()> {
    let comparison = Comparison::of(journal)?;
    let kept: Arc<Path> = journal.contents.folder.as_path().into();
    let mut befores = Lines::of(&journal.file)?.befores();
    loop {
        let batch: Vec<_> = befores.by_ref().take(BATCH).collect::<io::Result<_>>()?;
        if batch.is_empty() {
            return Ok(());
        }
        let mut text = Vec::new();
        for mut change in comparison.changes(&batch) {
            match journal.attribution.whose(&change.path, &change.before, &change.after) {
                Whose::Run => {}
                Whose::Both => change.foreign = true,
                Whose::Others => continue,
            }
            change.foreign |= died.is_some_and(|died| was_changed_after(&change.after, died));
            change.kept_in = Some(kept.clone());
            note(&change);

            if change.foreign {
                Line::Foreign(Text(change.path.clone())).encode(&mut text)?;
            }
            let old = OldFile { digest: change.before.digest, moved_to: change.moved_to.map(Text) };
            Line::After(Text(change.path), change.after, old).encode(&mut text)?;
        }
        append_text(&journal.file, &text)?;
    }
}

fn was_changed_after(state: &State, time: FileTime) -> bool {
    match state.kind {
        // A folder's times also move with its entries.
        Kind::Folder => false,
        // Reading a file that its owner may not read moves its change time.
        Kind::File if state.mode & 0o400 == 0 => state.inode.modified > time,
        _ => state.inode.changed > time,
    }
}
