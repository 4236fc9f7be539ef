//! Finds what waits from earlier runs, and is to be shown to the next.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use stell_base::RunId;

use crate::change::Change;
use crate::review::Earlier;
use crate::run::Status;
use crate::stage::{Stage, Standing, runs_with_layers};
use crate::state::Kind;
use crate::store::Store;
use crate::tree::{Tree, is_empty};

/// Each change that waits and that `may_show` allows, unless the host's file has changed since.
/// `may_show` is given the path, and what the change leaves there.
pub fn earlier_changes(
    store: &Store,
    may_show: impl Fn(&Path, Kind) -> bool,
) -> io::Result<BTreeMap<PathBuf, Earlier>> {
    let mut found = BTreeMap::new();
    for stage in unreviewed(store) {
        for change @ Change { path, after, .. } in &stage.changes {
            if overlaps(&found, change)
                || stage.is_superseded(path)
                || !may_show(path, after.kind)
                || !fits_the_host(change)?
            {
                continue;
            }
            let source = if after.kind == Kind::Missing { None } else { Some(stage.source(path)) };
            found.insert(path.clone(), Earlier { run: stage.header.id.clone(), source });
        }
    }
    keep_folders_in_use(&mut found)?;
    Ok(found)
}

/// The changes that wait for review, the newest run's first. One that cannot be read is left out:
/// naming its run gives the error.
fn unreviewed(store: &Store) -> Vec<Stage> {
    let open = |run: RunId| {
        Stage::standing_of(store, &run).ok()?.filter(|it| *it == Standing::Unreviewed)?;
        let summary = store.find(&run).ok().filter(|it| it.status != Status::Running)?;
        Stage::open(store, &store.load(summary).ok()?).ok()?
    };
    let mut stages: Vec<Stage> = runs_with_layers(store).into_iter().filter_map(open).collect();
    stages.sort_by_key(|stage| std::cmp::Reverse(stage.header.started_ms));
    stages
}

/// Whether what has been `found` decides the path of `change` already. A copy of a folder has all
/// that is in it, while a removal is of one entry.
fn overlaps(found: &BTreeMap<PathBuf, Earlier>, Change { path, after, .. }: &Change) -> bool {
    let is_copy = |path: &Path| found.get(path).is_some_and(|it| it.source.is_some());
    // In path order, what is beneath a folder comes right after it.
    let next = found.range(path.clone()..).next();
    found.contains_key(path)
        || path.ancestors().any(is_copy)
        || (after.kind != Kind::Missing && next.is_some_and(|(other, _)| other.starts_with(path)))
}

/// Whether the host has what `change` was made to, and a mount could go on that.
fn fits_the_host(Change { path, before, after, .. }: &Change) -> io::Result<bool> {
    let tree = &mut Tree::default();
    let now = tree.read_as(path, false)?;
    if after.kind == Kind::Missing {
        return Ok(now.is_same(before));
    }
    let is_folder = after.kind == Kind::Folder;
    if now.kind == Kind::Missing {
        let has_folder = tree.look(path.parent().unwrap_or(path))?.kind == Kind::Folder;
        return Ok(has_folder && before.kind == Kind::Missing);
    }
    // Another run that is going has its own stand-in there.
    let is_stand_in = before.kind == Kind::Missing && is_empty(tree, path)?;
    Ok((now.kind == Kind::Folder) == is_folder && (is_stand_in || now.is_same(before)))
}

/// Leaves out the removal of each folder that would still have something in it.
fn keep_folders_in_use(found: &mut BTreeMap<PathBuf, Earlier>) -> io::Result<()> {
    let tree = &mut Tree::default();
    for folder in found.keys().rev().cloned().collect::<Vec<_>>() {
        if found[&folder].source.is_some() || tree.look(&folder)?.kind != Kind::Folder {
            continue;
        }
        let has_copy =
            found.iter().any(|(path, it)| it.source.is_some() && path.starts_with(&folder));
        let names = tree.names_in(&folder)?;
        if has_copy || names.iter().any(|name| !found.contains_key(&folder.join(name))) {
            found.remove(&folder);
        }
    }
    Ok(())
}
