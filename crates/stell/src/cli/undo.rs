//! `stell undo`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stell_base::paths::{lexical, resolve};
use stell_base::text::{count, shown, some_of};
use stell_base::{Error, Result};
use stell_changes::{Run, Status, Undo};

use super::history::is_watched;
use super::place::History;
use super::print::Progress;
use super::{FINE, NEGATIVE, Shared, print, summary};

/// Fewer paths than this are back before a bar could be read.
const LONG: usize = 1000;

pub(super) fn undo(shared: &Shared, wanted: &str, paths: &[PathBuf], force: bool) -> Result<u8> {
    let history = History::open(shared)?;
    if history.was_recovered && wanted == "last" {
        print::note("nothing else was undone; `stell log` lists the runs");
        return Ok(FINE);
    }
    let run = target(&history, wanted)?;
    let id = &run.summary.header.id;
    let only = paths.iter().map(|path| chosen(&history, &run, path)).collect::<Result<Vec<_>>>()?;
    let undo = Undo::plan(&history.store, &run, &only)?;

    let conflicts =
        undo.conflicts.iter().map(|conflict| (history.name(&conflict.path), conflict.reason));
    let conflicts: Vec<_> = conflicts.collect();
    let spared: Vec<String> = undo.spared.iter().map(|path| history.name(path)).collect();
    let blocked = !conflicts.is_empty() && !force;
    let done = (!blocked && !undo.is_empty()).then(|| {
        let mut bar = Progress::new("undoing", if undo.len() < LONG { 0 } else { undo.len() });
        let (header, finished, recorded) = history.undo(&run, undo, || bar.advance())?;
        recorded.err().into_iter().for_each(|error| print::error(&crate::Error::failed(error)));
        Ok::<_, Error>((header, finished))
    });
    let done = done.transpose()?;

    if shared.json {
        print::json(&json!({
            "undoes": id,
            "id": done.as_ref().map(|(header, _)| &header.id),
            "files_changed": done.as_ref().map_or(0, |(_, finished)| finished.ending.files_changed),
            "conflicts": conflicts.iter().map(|(path, reason)| json!({"path": path, "reason": reason})).collect::<Value>(),
            "spared": spared,
            "left_out": run.left_out.iter().map(|folder| history.name(folder)).collect::<Value>(),
        }));
    } else if blocked {
        print::out(
            conflicts
                .iter()
                .map(|(path, reason)| format!("conflict   {path} ({reason})\n"))
                .collect::<String>(),
        );
        print::err(&format!(
            "error: {} would lose someone else's work, so nothing was undone\n\
             hint: undo the rest with `stell undo {id} -- PATH...`, or all with --force, which can be undone in turn\n",
            count(conflicts.len(), "path")
        ));
    } else {
        let said = done.map(|(header, finished)| {
            let changed =
                summary::changed(&finished.ending).unwrap_or_else(|| "nothing changed".into());
            format!("undid run {id}: {changed} (redo with `stell undo {}`)", header.id)
        });
        let said = said.unwrap_or_else(|| {
            format!("nothing to undo in run {id} (`stell log` lists the others)")
        });
        let spared = (!spared.is_empty())
            .then(|| format!("kept, as someone else has used it since: {}", some_of(spared)));
        print::out(
            [said]
                .into_iter()
                .chain(spared)
                .chain(history.left_out(&run))
                .map(|line| line + "\n")
                .collect::<String>(),
        );
    }
    Ok(if blocked { NEGATIVE } else { FINE })
}

/// The run to undo. Naming an undo that was killed means finishing it.
fn target(history: &History, wanted: &str) -> Result<Run> {
    let store = &history.store;
    let mut summary = store.await_end(history.find(wanted)?)?;
    if let Some(original) = summary.header.undoes.as_ref().filter(|_| summary.ending.is_none()) {
        summary = store.find(original.as_str())?;
    }
    let id = &summary.header.id;
    if summary.status == Status::Running {
        return Err(Error::new(format!("run {id} is still going"))
            .with_hint("end it first, or name another from `stell log`"));
    }
    if store.is_staged(id) && summary.ending.as_ref().is_none_or(|ending| ending.files_changed == 0)
    {
        return Err(Error::new(format!("the changes of run {id} are only staged"))
            .with_hint("drop them with `stell discard`"));
    }
    if !is_watched(&summary) {
        return Err(Error::new(format!(
            "run {id} had no watcher, so its changes are not on record"
        ))
        .with_hint("--no-watch, --exec and --allow-unenforced-sandbox go without one, as does a run inside another sandbox"));
    }
    store.load(summary)
}

/// The path as the journal has it. A link at its end is meant itself.
fn chosen(history: &History, run: &Run, path: &Path) -> Result<PathBuf> {
    let written = lexical(&history.base, path);
    let real = written
        .parent()
        .zip(written.file_name())
        .map(|(folder, name)| resolve("/".as_ref(), folder).real.join(name));
    let changed = |path: &PathBuf| run.changes.iter().any(|change| change.path.starts_with(path));
    [Some(written), real].into_iter().flatten().find(changed).ok_or_else(|| {
        let id = &run.summary.header.id;
        Error::new(format!("run {id} did not change {}", shown(path)))
            .with_hint(format!("`stell show {id}` lists what it changed"))
    })
}
