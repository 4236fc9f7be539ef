//! Reads a journal that has been ended. A run can change any number of paths, so its changes are
//! read one at a time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::change::Change;
use crate::header::Header;
use crate::line::{Ending, Line, Lines, RefChange};
use crate::state::{Digest, FileId, Kind, State, Text};
use crate::tree::open_kept;
use crate::underlay::Underlay;

/// Where a run is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It is still going.
    Running,
    /// stell was killed before it could end the journal.
    Killed,
    /// It ended.
    Finished,
}

/// The first and last lines of a journal.
#[derive(Debug, Clone)]
pub struct Summary {
    /// The first.
    pub header: Header,
    /// The last, if it has been written.
    pub ending: Option<Ending>,
    /// Where the run is in its life.
    pub status: Status,
    /// That of the journal's file. Names sort in the order in which the runs began.
    pub(crate) name: String,
}

/// An open journal. Its run is not collected while this lives.
#[derive(Debug)]
pub struct Run {
    /// Its first and last lines.
    pub summary: Summary,
    /// The build folders whose changes were not kept.
    pub left_out: Vec<PathBuf>,
    /// All the names that each file with several had before the run.
    pub(crate) hard_links: HashMap<FileId, Vec<PathBuf>>,
    /// The refs that it changed, for each git folder of which that is known.
    pub(crate) refs: Vec<(PathBuf, Vec<RefChange>)>,
    /// What was in the real tree when it first went to stage a change there.
    pub(crate) underlay: Underlay,
    /// Whether it has lines that cannot be read, so that it may have changed more than it tells.
    pub is_damaged: bool,
    pub(crate) kept: Arc<Path>,
    pub(crate) file: File,
    foreign: HashSet<PathBuf>,
    /// Where its `After` lines start. Any before that are from an ending that was cut short.
    afters_from: u64,
}

impl Run {
    pub(crate) fn read(summary: Summary, file: File, kept: &Path) -> io::Result<Self> {
        let mut lines = Lines::of(&file)?;
        let mut run = Self {
            summary,
            left_out: Vec::new(),
            hard_links: HashMap::new(),
            refs: Vec::new(),
            underlay: Underlay::default(),
            is_damaged: false,
            kept: kept.into(),
            file,
            foreign: HashSet::new(),
            afters_from: 0,
        };
        while let Some(line) = lines.next() {
            match line? {
                Line::Before(path, state) if state.has_other_names() => {
                    run.hard_links.entry(state.inode.id).or_default().push(path.0);
                }
                Line::Foreign(path) => drop(run.foreign.insert(path.0)),

                Line::LeftOut(folder) => run.left_out.push(folder.0),
                Line::Refs(git_dir, changes) => run.refs.push((git_dir.0, changes)),
                Line::Break => {
                    run.afters_from = lines.offset;
                    run.refs.clear();
                }
                Line::Damaged => run.is_damaged = true,
                Line::End(_) => break,
                other => run.underlay.read(other),
            }
        }
        Ok(run)
    }

    /// Its first line.
    pub fn header(&self) -> &Header {
        &self.summary.header
    }

    /// What it changed, in the order in which it first touched each path. Nothing until it has ended.
    pub fn changes(&self) -> io::Result<impl Iterator<Item = io::Result<Change>> + '_> {
        let from = if self.summary.ending.is_some() { self.afters_from } else { u64::MAX };
        let mut befores = Lines::of(&self.file)?.befores();
        let mut change_in = move |line: io::Result<Line>| {
            let Line::After(Text(path), after, old) = line? else { return Ok(None) };
            let Some(before) = next_before(&mut befores, &path)? else {
                // Its `Before` line is among the damaged ones. The next is still to be found.
                befores = Lines::of(&self.file)?.befores();
                return Ok(None);
            };
            let before = State { digest: old.digest, ..before };
            let moved_to = old.moved_to.map(|to| to.0);
            Ok(Some(self.complete(Change { path, before, after, moved_to, ..Change::default() })))
        };
        Ok(Lines::from_offset(&self.file, from)?
            .filter_map(move |line| change_in(line).transpose()))
    }

    /// Adds to `change` what follows from the rest of the journal.
    fn complete(&self, mut change: Change) -> Change {
        change.foreign = self.foreign.contains(&change.path);
        change.in_git = self.header().is_in_git(&change.path);
        change.kept_in = Some(self.kept.clone());
        if self.header().version == 1 {
            self.upgrade(&mut change);
        }
        change
    }

    /// Version 1 has no attributes, no inodes of what a run left, and no digests of old content.
    fn upgrade(&self, change: &mut Change) {
        change.lacks_attributes = true;
        let Some(file) = change.kept_file().and_then(|kept| open_kept(&kept).ok()) else { return };
        let Ok(kept) = file.metadata() else { return };
        let before = &mut change.before;
        if before.kind == Kind::File && kept.len() == before.size && before.digest.is_none() {
            let is_index = self.header().is_index(&change.path);
            before.digest = Digest::of_file(&file, before.size, is_index).ok();
            // Content that is kept as a link changes with the live file.
            let is_link = (kept.dev(), kept.ino()) == before.inode.id;
            change.foreign |= is_link && (kept.mtime(), kept.mtime_nsec()) != before.inode.modified;
        }
    }
}

fn next_before(
    befores: &mut impl Iterator<Item = io::Result<(Text, State)>>,
    path: &Path,
) -> io::Result<Option<State>> {
    for before in befores {
        let (Text(other), state) = before?;
        if other.as_os_str() == path.as_os_str() {
            return Ok(Some(state));
        }
    }
    Ok(None)
}

/// Shows `visit` what `runs`, oldest first, have changed between them: each path once, from its
/// state before the first to its state after the last.
pub fn visit_changes(
    runs: &[Run],
    mut visit: impl FnMut(Change) -> io::Result<()>,
) -> io::Result<()> {
    let has_changes = |run: &&Run| run.summary.ending.as_ref().is_some_and(Ending::has_changes);
    if runs.iter().filter(has_changes).count() <= 1 {
        for run in runs {
            run.changes()?.try_for_each(|change| visit(change?))?;
        }
        return Ok(());
    }
    let mut merged: BTreeMap<PathBuf, Change> = BTreeMap::new();
    for run in runs {
        for later in run.changes()? {
            let later = later?;
            match merged.get_mut(&later.path) {
                None => drop(merged.insert(later.path.clone(), later)),
                Some(change) => {
                    change.foreign |= later.foreign || !change.after.is_same(&later.before);
                    change.after = later.after;
                }
            }
        }
    }
    merged.into_values().try_for_each(visit)
}
