//! `stell log`, `show` and `gc`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stell_base::Result;
use stell_base::text::{count, shell_word, shown, some_of};
use stell_changes::{Change, Dropped, RunKind, Stage, Standing, Status, Summary};
use stell_engine::{Error, Project, Work};
use stell_ledger::{Event, Ledger};
use stell_plan::Level;
use stell_policy::Flags;

use super::place::Place;
use super::print::{self, Table, time};
use super::shared::{FINE, Shared};
use super::summary;
use super::terminal::Terminal;

/// Git's own changes in a few words.
pub(super) fn git_summary(changes: &[Change]) -> Option<String> {
    let files: Vec<_> =
        changes.iter().filter(|change| change.in_git && !change.is_of_folder()).collect();
    if files.is_empty() {
        return None;
    }
    let ref_name = |change: &&Change| {
        let path = shown(&change.path);
        let (_, name) =
            path.split_once("/refs/").filter(|(before, _)| !before.ends_with("/logs"))?;
        Some(format!("refs/{name}"))
    };
    let refs: Vec<String> = files.iter().filter_map(ref_name).collect();
    let refs =
        if refs.is_empty() { String::new() } else { format!(", among them {}", some_of(refs)) };
    Some(format!("{} of git's own changed{refs}", count(files.len(), "file")))
}

fn status(summary: &Summary) -> &'static str {
    match summary.status {
        Status::Running => "running",
        Status::Finished => "finished",
        // Under `--exec` nothing stays to record the end.
        Status::Killed if !summary.header.is_watched() => "unknown",
        Status::Killed => "aborted",
    }
}

fn outcome(summary: &Summary) -> String {
    match summary.ending.as_ref().and_then(|ending| ending.exit_code) {
        Some(code) => format!("exit {code}"),
        None => status(summary).into(),
    }
}

fn command(summary: &Summary) -> String {
    summary.header.command.iter().map(shell_word).collect::<Vec<_>>().join(" ")
}

/// That of what `run` has staged, if anything. Until it has ended, nothing is rejected.
fn standing(project: &Project, run: &Summary) -> Option<Standing> {
    match Stage::standing_of(&project.store, &run.header.id) {
        Ok(None) => None,
        Ok(standing @ Some(Standing::Unreviewed)) => standing,
        Ok(standing) if run.status != Status::Running => standing,
        // One record that cannot be read must not hide the list.
        _ => Some(Standing::Waiting),
    }
}

fn to_json(project: &Project, summary: &Summary) -> Value {
    let header = &summary.header;
    let ending = summary.ending.as_ref();
    let (kind, link) = match &header.kind {
        RunKind::Live => ("live", None),
        RunKind::Staged => ("staged", None),
        RunKind::Session => ("session", None),
        RunKind::CheckOf(run) => ("check", Some(("checks", run))),
        RunKind::ApplyOf(run) => ("apply", Some(("applies", run))),
        RunKind::UndoOf(run) => ("undo", Some(("undoes", run))),
    };
    let standing = standing(project, summary);
    let mut json = json!({
        "id": header.id,
        "kind": kind,
        "started": time(header.started_ms),
        "ended": ending.map(|ending| time(ending.ended_ms)),
        "status": status(summary),
        "exit_code": ending.and_then(|ending| ending.exit_code),
        "command": header.command,
        "checks": null,
        "applies": null,
        "undoes": null,
        "files_changed": ending.map(|ending| ending.files_changed),
        "git_files_changed": ending.map(|ending| ending.git_files_changed),
        "kept_bytes": ending.map(|ending| ending.kept_bytes),
        "staged": standing.is_some(),
        "rejected": null,
    });
    if let Some((key, run)) = link {
        json[key] = json!(run);
    }
    if let Some(Standing::Rejected(reason)) = standing {
        json["rejected"] = reason.into();
    }
    json
}

pub(super) fn log(shared: &Shared) -> Result<u8> {
    let history = Place::open(shared)?.history();
    let project = &history.project;
    let runs = project.store.list().collect::<Result<Vec<_>>>()?;
    if shared.json {
        print::json(
            &json!({"runs": runs.iter().map(|run| to_json(project, run)).collect::<Value>()}),
        );
    } else {
        let mut table = Table::default();
        for run in &runs {
            let files = match (standing(project, run), &run.ending) {
                (Some(Standing::Waiting), _) => "staged".into(),
                (Some(Standing::Unreviewed), _) => "to review".into(),
                (Some(Standing::Rejected(_)), _) => "rejected".into(),
                (None, Some(ending)) if run.header.is_watched() => {
                    count(ending.files_changed, "file")
                }
                (None, _) => "-".into(),
            };
            let command: String = command(run).chars().take(60).collect();
            let started = time(run.header.started_ms);
            table.line(format_args!(
                "{}  {started}  {:<8}  {files:>11}  {command}",
                run.header.id,
                outcome(run)
            ));
        }
        table.print();
        if runs.is_empty() {
            print::note("no run is recorded for this project");
        }
    }
    if let Some(whereabouts) = history.whereabouts() {
        print::note(whereabouts);
    }
    Ok(FINE)
}

pub(super) fn show(shared: &Shared, wanted: &str) -> Result<u8> {
    let history = Place::open(shared)?.history();
    let work = history.run(wanted)?;
    let events = Ledger::new(&history.project.folder).events(&work.summary().header.id);
    if shared.json {
        print::json(&work_to_json(&history.project, &work, events));
    } else {
        describe(&history.project, &work, &events).print();
    }
    Ok(FINE)
}

fn work_to_json(project: &Project, work: &Work, events: Vec<Value>) -> Value {
    let header = &work.summary().header;
    let ending = work.summary().ending.clone().unwrap_or_default();
    let change =
        |change: &Change| json!({"path": project.name(&change.path), "change": change.verb()});
    let mut report = to_json(project, work.summary());
    report["root"] = shown(&header.root.0).into();
    report["guarantees"] = json!(header.guarantees);
    report["dropped_variables"] = header.dropped_variables.into();
    report["changes"] = work.listed().map(change).collect();
    report["left_out"] = work.left_out().map(|folder| project.name(folder)).collect();
    report["deleted_from"] = ending.deleted_from.into();
    report["denials"] = json!(ending.denials);
    report["private_home"] = ending.private_home.into();
    report["waiting"] = ending.waiting.into();
    report["findings"] = ending.findings.into();
    report["events"] = events.into();
    report
}

fn describe(project: &Project, work: &Work, events: &[Value]) -> Table {
    let run = work.summary();
    let header = &run.header;
    let ending = run.ending.clone().unwrap_or_default();
    let mut table = Table::default();
    table.row("run", &header.id);
    table.row("command", command(run));
    table.row("started", time(header.started_ms));
    table.row("outcome", outcome(run));
    if let RunKind::CheckOf(staged) = &header.kind {
        table.row("check of", staged);
    }
    if events.iter().any(|event| event["type"] == "sandbox.waived") {
        table.row("warning", "it ran with NO SANDBOX (--allow-unenforced-sandbox)");
    }
    match work.stage.as_ref().map(Stage::standing) {
        Some(Standing::Waiting) => table.row("staged", "these changes wait for `stell apply`"),
        Some(Standing::Unreviewed) => {
            for what in &ending.waiting {
                table.row("to review", what);
            }
            table.row("", format_args!("`stell apply {}` takes what is marked so", header.id));
        }
        Some(Standing::Rejected(reason)) => {
            table.row(
                "rejected",
                format_args!("{reason}; `stell apply {}` takes them all the same", header.id),
            );
        }
        None => {}
    }
    for level in [Level::Watched, Level::None] {
        let held_so = header.guarantees.iter().filter(|(_, own)| *own == level);
        let names: Vec<String> = held_so.map(|(guarantee, _)| guarantee.to_string()).collect();
        if !names.is_empty() {
            table.row(&level.to_string(), names.join(", "));
        }
    }
    table.line("");
    for change in work.listed() {
        let waits = change.is_staged() && header.kind == RunKind::Live;
        let mark = if waits { " (to review)" } else { "" };
        table.row(change.verb(), project.name(&change.path) + mark);
    }
    let notes = [
        git_summary(&work.changes),
        summary::left_out(project, work.left_out()),
        summary::deleted_from(&ending),
    ];
    for line in notes.into_iter().flatten() {
        table.line(line);
    }
    for (label, text) in connections(events) {
        table.row(label, text);
    }
    for denied in &ending.denials {
        table.line(summary::denial(denied));
    }
    for path in &ending.private_home {
        table.row("private", path);
    }
    for finding in &ending.findings {
        table.row("warning", finding);
    }
    table
}

/// One row for the connections that were made to each place, and one for those that failed.
fn connections(events: &[Value]) -> Vec<(&'static str, String)> {
    let mut totals: BTreeMap<_, (usize, u64, u64)> = BTreeMap::new();
    for event in events.iter().filter_map(|line| serde_json::from_value(line.clone()).ok()) {
        if let Event::Connection {
            host: Some(host),
            port: Some(port),
            verdict,
            reason,
            bytes_sent,
            bytes_received,
            ..
        } = event
            && verdict != "denied"
        {
            let total = totals.entry((reason, host, port)).or_default();
            *total = (total.0 + 1, total.1 + bytes_sent, total.2 + bytes_received);
        }
    }
    let row =
        |((failure, host, port), (times, sent, received)): ((Option<String>, String, u16), _)| {
            let place = format!("{} port {port}, {}", shown(host), count(times, "time"));
            match failure {
                None => ("connected", format!("{place}: {sent} bytes sent, {received} received")),
                Some(cause) => ("unreached", format!("{place}: {}", shown(cause))),
            }
        };
    totals.into_iter().map(row).collect()
}

pub(super) fn gc(shared: &Shared) -> Result<u8, Error> {
    let policy = shared.policy(&Flags::default())?;
    policy.require_trust().map_err(Error::Refused)?;
    let project = Project::of(&policy, Terminal::new().shared());
    let dropped = stell_engine::collect(&project, policy.manifest.retention)?;
    let runs: usize = dropped.iter().map(|family| family.runs).sum();
    let of_runs: u64 = dropped.iter().map(|family| family.bytes).sum();
    let bytes = of_runs + stell_engine::collect_caches(&project, policy.manifest.retention)?;
    if shared.json {
        let ids: Value = dropped.iter().map(|Dropped { id, .. }| json!(id)).collect();
        print::json(&json!({"runs_removed": runs, "bytes_freed": bytes, "removed": ids}));
        return Ok(FINE);
    }
    let mut table = Table::default();
    for line in stell_engine::describe_dropped(&dropped) {
        table.line(line);
    }
    table.line(format_args!(
        "removed {}, freeing {} KiB",
        count(runs, "run"),
        bytes.div_ceil(1024)
    ));
    table.print();
    Ok(FINE)
}
