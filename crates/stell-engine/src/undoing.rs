//! Takes a run back, as a run of its own.

use std::path::{Path, PathBuf};

use serde_json::json;
use stell_base::paths::resolve;
use stell_base::{Context, Result, RunId};
use stell_changes::{Conflict, Ended, Ending, Run, RunKind, Stage, Turn, Undo, visit_changes};
use stell_ledger::Author;

use crate::error::RunError;
use crate::history::History;
use crate::opening::Opening;
use crate::recording::{Committed, Recording};

/// What undo does if it would lose someone else's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    /// Nothing at all.
    Stop,
    /// It goes ahead, and keeps what it overwrites.
    Overwrite,
}

/// What came of an undo.
#[derive(Debug)]
pub struct Undone {
    /// The run that it was of.
    pub of: RunId,
    /// Its own journal. `None` if there was nothing to do, or it was stopped.
    pub journal: Option<Ended>,
    /// Why its receipt or its entry in the ledger could not be written.
    pub unrecorded: Option<stell_base::Error>,
    /// What stood in the way.
    pub conflicts: Vec<Conflict>,
    /// Whether it changed nothing because of them.
    pub was_stopped: bool,
    /// What the run made and stays, since someone else has used it.
    pub spared: Vec<PathBuf>,
    /// The build folders whose changes the run did not keep.
    pub left_out: Vec<PathBuf>,
    /// Whether the run has changes that are still staged.
    pub is_still_staged: bool,
}

impl Undone {
    /// The paths that could not be given back what they had, even by force.
    pub fn unrestored(&self) -> impl Iterator<Item = &Conflict> {
        self.conflicts.iter().filter(|conflict| !conflict.reason.can_be_forced())
    }
}

/// Undoes what `wanted` stands for, at and beneath `paths` if there are any. `progress` is told how
/// many of how many paths are done.
pub fn undo(
    history: &History,
    wanted: &str,
    paths: &[PathBuf],
    on_conflict: OnConflict,
    mut progress: impl FnMut(usize, usize),
) -> Result<Undone> {
    let project = &history.project;
    let store = &project.store;
    let has_used_the_reserve = store.free_room_if_full();
    let runs = runs_to_undo(history, wanted)?;
    let of = runs[0].header().id.clone();
    let only = paths_in_journal(history, &runs, paths)?;
    let (turn, recovered) = Turn::take(store)?;
    project.report(recovered);

    let mut undo = Undo::plan(store, &runs, &only)?;
    let undone = Undone {
        journal: None,
        unrecorded: None,
        was_stopped: !undo.conflicts.is_empty() && on_conflict == OnConflict::Stop,
        conflicts: std::mem::take(&mut undo.conflicts),
        spared: std::mem::take(&mut undo.spared),
        left_out: runs.iter().flat_map(|run| run.left_out.clone()).collect(),
        is_still_staged: Stage::exists(store, &of),
        of,
    };
    if undone.was_stopped || undo.is_empty() {
        return Ok(undone);
    }

    let manifest = json!({"version": 1, "undoes": undone.of});
    let opening =
        Opening::own(project, &["undo", undone.of.as_str()], &Author::default(), manifest)?;
    let journal =
        undo.open_journal(store, undo.header(opening.id.clone(), opening.command.clone()))?;
    let mut recording = Recording::begin_undo(project, journal, opening);
    let total = undo.len();
    let mut halves_done = 0;
    let advance = || {
        progress(halves_done / 2, total);
        halves_done += 1;
    };
    turn.undo(undo, recording.journal(), advance).map_err(|error| {
        error.with_hint(
            "nothing is lost, but the undo may be half done; once the cause is mended, repeat it",
        )
    })?;
    let ending = Ending { was_forced: !undone.conflicts.is_empty(), ..Ending::with_code(0) };
    let Committed { journal, unrecorded } = recording.commit(ending, |_| None)?;
    turn.release()?;
    if has_used_the_reserve {
        store.set_room_aside();
    }
    Ok(Undone { journal: Some(journal), unrecorded, ..undone })
}

/// Naming an undo that was killed means finishing it.
fn runs_to_undo(history: &History, wanted: &str) -> Result<Vec<Run>> {
    let store = &history.project.store;
    let ended = |family: Vec<_>| {
        family.into_iter().map(|run| store.await_end(run)).collect::<Result<Vec<_>>>()
    };
    let mut family = ended(history.family(wanted)?)?;
    if let RunKind::UndoOf(original) = &family[0].header.kind
        && family[0].ending.is_none()
    {
        family = ended(history.family(original.as_str())?)?;
    }
    let runs = family.into_iter().map(|run| store.load(run)).collect::<Result<Vec<_>>>()?;
    let first = runs[0].header();
    let has_changes =
        runs.iter().any(|run| run.summary.ending.as_ref().is_some_and(Ending::has_changes));
    if has_changes {
        Ok(runs)
    } else if Stage::exists(store, &first.id) {
        Err(RunError::OnlyStaged(first.id.clone()).into())
    } else if !first.is_watched() {
        Err(RunError::Unwatched(first.id.clone()).into())
    } else {
        Ok(runs)
    }
}

/// Each of `paths` as the journal has it. A link at its end is meant itself.
fn paths_in_journal(history: &History, runs: &[Run], paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let spellings = |path: &PathBuf| {
        let written = history.absolute(path);
        let real = match written.parent().zip(written.file_name()) {
            Some((folder, name)) => resolve(Path::new("/"), folder).real.join(name),
            None => written.clone(),
        };
        [written, real]
    };
    let spellings: Vec<[PathBuf; 2]> = paths.iter().map(spellings).collect();
    let mut found: Vec<Option<&PathBuf>> = vec![None; paths.len()];
    let read = visit_changes(runs, |change| {
        for (found, spellings) in found.iter_mut().zip(&spellings) {
            *found = found.or_else(|| spellings.iter().find(|path| change.path.starts_with(path)));
        }
        Ok(())
    });
    read.step("read the run's journal")?;
    let missing = |path: &PathBuf| RunError::DidNotChange {
        run: runs[0].header().id.clone(),
        path: path.clone(),
    };
    found
        .into_iter()
        .zip(paths)
        .map(|(found, path)| Ok(found.ok_or_else(|| missing(path))?.clone()))
        .collect()
}
