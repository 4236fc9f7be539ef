//! Shows a run what waits from the runs before it.

use std::io;
use std::path::{Path, PathBuf};

use stell_base::RunId;

use super::{Copies, beneath};
use crate::change::Change;
use crate::journal::Journal;
use crate::stage::{Stage, Standing, runs_with_layers};
use crate::state::Kind;
use crate::store::Store;
use crate::tree::{Tree, entries_beneath, is_empty};

/// A change that waits from an earlier run.
#[derive(Debug, Clone)]
pub(super) struct Earlier {
    /// That run.
    pub run: RunId,
    /// Where its copy is.
    pub source: PathBuf,
}

/// The changes that wait for review, the newest run's first. One that cannot be read is left out:
/// naming its run gives the error.
fn unreviewed(store: &Store) -> Vec<Stage> {
    let open = |run: RunId| {
        Stage::standing_of(store, &run).ok()?.filter(|it| *it == Standing::Unreviewed)?;
        let summary = store.find(&run).ok().filter(|it| it.status != crate::Status::Running)?;
        Stage::open(store, &store.load(summary).ok()?).ok()?
    };
    let mut stages: Vec<Stage> = runs_with_layers(store).into_iter().filter_map(open).collect();
    stages.sort_by_key(|stage| std::cmp::Reverse(stage.header.started_ms));
    stages
}

fn is_stand_in_for(tree: &mut Tree, path: &Path, kind: Kind) -> io::Result<bool> {
    Ok(is_empty(tree, path)? && (tree.look(path)?.kind == Kind::Folder) == (kind == Kind::Folder))
}

impl Copies {
    /// Takes on each earlier copy that `may_show` allows, unless the host's file has changed since.
    /// They are [`Copies::shown`] from then on, and it is for the caller to mount them.
    pub fn take_on_earlier(
        &mut self,
        journal: &mut Journal,
        may_show: impl Fn(&Path, Kind) -> bool,
    ) -> io::Result<()> {
        for stage in unreviewed(&self.store) {
            for Change { path, before, after, .. } in &stage.changes {
                let overlaps = self.top_of(path).is_some()
                    || self.shown.keys().any(|other| other.starts_with(path));
                if overlaps
                    || after.kind == Kind::Missing
                    || stage.is_superseded(path)
                    || !may_show(path, after.kind)
                {
                    continue;
                }
                let tree = &mut Tree::default();
                let changes_kind = before.kind != Kind::Missing
                    && (before.kind == Kind::Folder) != (after.kind == Kind::Folder);
                let has_folder = tree.look(path.parent().unwrap_or(path))?.kind == Kind::Folder;
                // Another run that is going has its own stand-in there.
                let is_as_it_was = tree.read_as(path, false)?.is_same(before)
                    || (before.kind == Kind::Missing && is_stand_in_for(tree, path, after.kind)?);
                if changes_kind || !has_folder || !is_as_it_was {
                    continue;
                }
                let source = stage.source(path);
                self.show_from(journal, source.clone(), path)?;
                self.earlier.insert(path.clone(), Earlier { run: stage.header.id.clone(), source });
            }
        }
        Ok(())
    }

    /// The runs whose changes were shown, and still wait.
    pub fn earlier_runs(&self) -> Vec<RunId> {
        let mut runs: Vec<RunId> =
            self.earlier.values().map(|earlier| earlier.run.clone()).collect();
        runs.sort();
        runs.dedup();
        runs.retain(|run| Stage::exists(&self.store, run));
        runs
    }

    /// Has later runs no longer shown those earlier copies that this one has changed or removed. `judged`
    /// are copies of which that has been seen to.
    pub(super) fn supersede_earlier(&mut self, judged: &[PathBuf]) -> io::Result<()> {
        for path in
            self.earlier.keys().filter(|path| !judged.contains(path)).cloned().collect::<Vec<_>>()
        {
            let source = self.source_of(&path);
            let is_own = source == self.own_source(&path);
            if source != self.earlier[&path].source && !(is_own && self.is_as_earlier(&path)?) {
                self.supersede(&path)?;
            }
        }
        Ok(())
    }

    /// Has later runs no longer shown the earlier copy at `path`. It can still be applied.
    pub fn supersede(&mut self, path: &Path) -> io::Result<()> {
        let Some(earlier) = self.earlier.get(path) else { return Ok(()) };
        Stage::supersede(&self.store, &earlier.run, path).map_err(io::Error::other)
    }

    /// Whether this run's copy at `top` is just what waits from an earlier run.
    pub(super) fn is_as_earlier(&self, top: &Path) -> io::Result<bool> {
        let Some(earlier) = self.earlier.get(top) else { return Ok(false) };
        let own = self.own_source(top);
        let mut entries = entries_beneath(&own)?;
        if entries.len() != entries_beneath(&earlier.source)?.len() {
            return Ok(false);
        }
        entries.push(PathBuf::new());
        let tree = &mut Tree::default();
        for entry in entries {
            let theirs = tree.read_as(&beneath(&earlier.source, &entry), false)?;
            if !tree.read_as(&beneath(&own, &entry), false)?.is_same(&theirs) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
