//! `stell apply` and `discard`, and the end of `stell run --staged`.

use std::path::PathBuf;

use serde_json::{Value, json};
use stell_base::text::{count, shown};
use stell_base::{Result, RunId};
use stell_changes::{Change, Stage, Status};
use stell_tools::Words;

use super::place::History;
use super::{FINE, NEGATIVE, Shared, print, summary};
use crate::Error;
use crate::evidence::name_in;
use crate::run::Run;
use crate::run::staging::{Applied, Objection};

/// `last` is the last run that has changes waiting.
fn waiting(history: &History, wanted: &str) -> Result<Stage> {
    let store = &history.store;
    let none = |what: String| {
        stell_base::Error::new(what).with_hint(
            "`stell run --staged` stages changes, and `stell log` marks the runs that have some",
        )
    };
    let summary = match wanted {
        "last" => store
            .list()
            .flatten()
            .find(|run| store.is_staged(&run.header.id))
            .ok_or_else(|| none("no run has staged changes".into()))?,
        _ => store.find(wanted)?,
    };
    let (summary, id) = (store.await_end(summary.clone())?, summary.header.id);
    if summary.status == Status::Running {
        return Err(stell_base::Error::new(format!("run {id} is still going"))
            .with_hint("wait for it to end"));
    }
    store.stage(&summary.header)?.ok_or_else(|| none(format!("run {id} has no staged changes")))
}

pub(super) fn apply(
    shared: &Shared,
    wanted: &str,
    paths: &[PathBuf],
    force: &[PathBuf],
) -> Result<u8, Error> {
    let history = History::open(shared).map_err(Error::failed)?;
    let mut stage = waiting(&history, wanted).map_err(Error::failed)?;
    let (id, run) = (stage.header.id.clone(), Run::for_applying(&history, &stage, force)?);
    let only: Vec<PathBuf> =
        paths.iter().map(|path| stell_base::paths::lexical(&history.base, path)).collect();
    if let Some(path) =
        only.iter().find(|path| !stage.changes.iter().any(|change| change.path.starts_with(path)))
    {
        let error = stell_base::Error::new(format!(
            "run {id} has staged no change to {}",
            history.name(path)
        ));
        return Err(Error::failed(
            error.with_hint(format!("`stell diff --stat {id}` lists its changes")),
        ));
    }
    let chosen =
        |change: &Change| only.is_empty() || only.iter().any(|path| change.path.starts_with(path));
    let result = run.apply(&mut stage, chosen, Vec::new()).map_err(Error::failed)?;
    if shared.json {
        let objection = |it: &Objection| json!({"kind": it.kind, "path": history.name(&it.path), "reason": it.reason});
        print::json(&json!({
            "applies": id,
            "id": result.as_ref().ok().map(|it| &it.header.id),
            "files_changed": result.as_ref().map_or(0, |it| it.finished.ending.files_changed),
            "objections": result.as_ref().err().into_iter().flatten().map(objection).collect::<Value>(),
            "still_staged": history.store.is_staged(&id),
        }));
    } else {
        print::out(describe(&run, &id, &result));
    }
    Ok(if result.is_ok() { FINE } else { NEGATIVE })
}

fn describe(
    run: &Run,
    id: &RunId,
    result: &std::result::Result<Applied, Vec<Objection>>,
) -> String {
    match result {
        Ok(Applied { header, finished }) => {
            finished.ending.findings.iter().for_each(print::warning);
            let changed =
                summary::changed(&finished.ending).unwrap_or_else(|| "nothing changed".into());
            let rest =
                if run.project().store.is_staged(id) { "; the rest is still staged" } else { "" };
            format!("applied run {id}: {changed} (stell undo {}){rest}\n", header.id)
        }
        Err(objections) => {
            let lines = objections.iter().map(|it| {
                format!("{:<10} {} ({})\n", it.kind, name_in(&run.plan.root, &it.path), it.reason)
            });
            let advice = format!(
                "apply the rest with `stell apply {id} -- PATH...`, or drop it all with `stell discard {id}`"
            );
            format!("{}nothing was applied; {advice}\n", lines.collect::<String>())
        }
    }
}

pub(super) fn discard(shared: &Shared, wanted: &str) -> Result<u8> {
    let history = History::open(shared)?;
    let id = waiting(&history, wanted)?.header.id;
    history.store.discard_stage(&id)?;
    match shared.json {
        true => print::json(&json!({"discarded": id})),
        false => print::out(format!("discarded run {id}\n")),
    }
    Ok(FINE)
}

/// Deals with the changes of the staged `run`, which ended with `code`, and returns the code to exit
/// with. `execute` runs a check to its end.
pub(super) fn conclude(
    run: &Run,
    code: u8,
    checks: &[String],
    quiet: bool,
    execute: impl Fn(Run) -> Result<u8, Error>,
) -> Result<u8, Error> {
    let (id, store) = (&run.target.run, run.project().store);
    let (stage, discard) =
        (run.stage().map_err(Error::failed)?, |id| store.discard_stage(id).map_err(Error::failed));
    let Some(mut stage) = stage else { return Ok(code) };
    let mut results = Vec::new();
    if code != 0 && !checks.is_empty() {
        print::note("the command failed, so its changes are discarded unchecked");
        return discard(id).map(|()| code);
    }
    for check in checks {
        let (words, checking) =
            (Words::shell(check), run.for_checking(Words::shell(check).argv())?);
        let own = checking.target.run.clone();
        let checked = execute(checking);
        store.discard_stage(&own).map_err(Error::failed)?;
        if let failed @ 1.. = checked? {
            print::note(format_args!(
                "the check `{}` exited with {failed}, so the changes are discarded",
                shown(check)
            ));
            return discard(id).map(|()| NEGATIVE);
        }
        results.push(json!({"command": run.redactor().command_for_event(&words.0), "run": own, "exit_code": 0}));
    }
    if stage.changes.is_empty() {
        return discard(id).map(|()| code);
    }
    if checks.is_empty() {
        let files = stage.changes.iter().filter(|it| !it.in_git && !it.is_of_folder()).count();
        let what = if files > 0 {
            count(files, "file")
        } else {
            "changes to folders or git's own files".into()
        };
        (!quiet).then(|| {
            print::note(format_args!(
                "{what} staged in run {id} (stell diff, stell apply, stell discard)"
            ))
        });
        return Ok(code);
    }
    let result = run.apply(&mut stage, |_| true, results).map_err(Error::failed)?;
    let said = describe(run, id, &result);
    said.lines().filter(|_| !quiet || result.is_err()).for_each(print::note);
    Ok(if result.is_ok() { code } else { NEGATIVE })
}
