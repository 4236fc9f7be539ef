//! `stell log`, `show` and `gc`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stell_base::Result;
use stell_base::text::{count, shell_word, shown, some_of};
use stell_changes::{Change, Run, Stage, Status, Store, Summary};
use stell_ledger::{Event, Ledger};
use stell_plan::{Guarantee, Level};
use stell_policy::Flags;

use super::place::History;
use super::print::{self, Table, time};
use super::{FINE, Shared, summary};
use crate::Error;

impl History {
    /// The run that `wanted` names. For a staged run that has been applied, it is that apply.
    pub(super) fn find(&self, wanted: &str) -> Result<Summary> {
        let named = self.store.find(wanted)?;
        let mut later =
            self.store.list().flatten().take_while(|other| other.header.id != named.header.id);
        let apply = later.find(|other| other.header.applies.as_ref() == Some(&named.header.id));
        Ok(apply.filter(|_| !self.store.is_staged(&named.header.id)).unwrap_or(named))
    }

    /// The run of `summary`, with the changes that it has staged among its own.
    pub(super) fn load(&self, summary: Summary) -> Result<(Run, Option<Stage>)> {
        let stage = if summary.status == Status::Running {
            None
        } else {
            self.store.stage(&summary.header)?
        };
        let mut run = self.store.load(summary)?;
        run.changes.extend(stage.iter().flat_map(|stage| stage.changes.clone()));
        run.changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((run, stage))
    }

    /// `path` for display: relative if it is in the project.
    pub(super) fn name(&self, path: &Path) -> String {
        let relative = path.strip_prefix(&self.root).unwrap_or(path);
        shown(if relative.as_os_str().is_empty() { ".".as_ref() } else { relative })
    }

    /// The line that says what a run's journal leaves out.
    pub(super) fn left_out(&self, run: &Run) -> Option<String> {
        let names = run.left_out.iter().map(|folder| self.name(folder));
        (!run.left_out.is_empty()).then(|| format!("build output was left out: {}", some_of(names)))
    }
}

/// The changes that a person would list: each file, and each folder with no change in it.
pub(super) fn listed(run: &Run) -> impl Iterator<Item = &Change> {
    let parents: HashSet<_> = run
        .changes
        .iter()
        .filter_map(|change| change.path.parent())
        .chain(run.left_out.iter().map(PathBuf::as_path))
        .map(Path::as_os_str)
        .collect();
    let own = run.changes.iter().filter(|change| !change.in_git);
    own.filter(move |change| !change.is_of_folder() || !parents.contains(change.path.as_os_str()))
}

/// Git's own changes in a few words.
pub(super) fn git_summary(run: &Run) -> Option<String> {
    let files: Vec<_> =
        run.changes.iter().filter(|change| change.in_git && !change.is_of_folder()).collect();
    let ref_name = |change: &&Change| {
        let path = shown(&change.path);
        path.split_once("/refs/")
            .filter(|(before, _)| !before.ends_with("/logs"))
            .map(|(_, name)| format!("refs/{name}"))
    };
    let refs: Vec<String> = files.iter().filter_map(ref_name).collect();
    let refs =
        if refs.is_empty() { String::new() } else { format!(", among them {}", some_of(refs)) };
    (!files.is_empty())
        .then(|| format!("{} of git's own changed{refs}", count(files.len(), "file")))
}

pub(super) fn is_watched(summary: &Summary) -> bool {
    summary.header.undoes.is_some()
        || summary.header.applies.is_some()
        || summary.header.guarantees.level(Guarantee::Undo) != Level::None
}

fn status(summary: &Summary) -> &'static str {
    match summary.status {
        Status::Running => "running",
        Status::Finished => "finished",
        // Under `--exec` nothing stays to record the end.
        Status::Killed if !is_watched(summary) => "unknown",
        Status::Killed => "aborted",
    }
}

fn outcome(summary: &Summary) -> String {
    summary
        .ending
        .as_ref()
        .and_then(|ending| ending.exit_code)
        .map_or_else(|| status(summary).into(), |code| format!("exit {code}"))
}

fn command(summary: &Summary) -> String {
    summary.header.command.iter().map(shell_word).collect::<Vec<_>>().join(" ")
}

fn to_json(summary: &Summary) -> Value {
    let (header, ending) = (&summary.header, summary.ending.as_ref());
    json!({
        "id": header.id,
        "started": time(header.started_ms),
        "ended": ending.map(|ending| time(ending.ended_ms)),
        "status": status(summary),
        "exit_code": ending.and_then(|ending| ending.exit_code),
        "command": header.command,
        "undoes": header.undoes,
    "applies": header.applies,
        "files_changed": ending.map(|ending| ending.files_changed),
        "git_files_changed": ending.map(|ending| ending.git_files_changed),
        "kept_bytes": ending.map(|ending| ending.kept_bytes),
    })
}

pub(super) fn log(shared: &Shared) -> Result<u8> {
    let store = History::open(shared)?.store.clone();
    let runs = store.list().collect::<Result<Vec<_>>>()?;
    if shared.json {
        let with_stage = |run: &Summary| {
            let mut it = to_json(run);
            it["staged"] = store.is_staged(&run.header.id).into();
            it
        };
        print::json(&json!({"runs": runs.iter().map(with_stage).collect::<Value>()}));
        return Ok(FINE);
    }
    let mut table = Table::default();
    for run in &runs {
        let files = run
            .ending
            .as_ref()
            .filter(|_| is_watched(run))
            .map_or("-".into(), |ending| count(ending.files_changed, "file"));
        let files = if store.is_staged(&run.header.id) { "staged".into() } else { files };
        let command: String = command(run).chars().take(60).collect();
        table.line(format_args!(
            "{}  {}  {:<8}  {files:>11}  {command}",
            run.header.id,
            time(run.header.started_ms),
            outcome(run)
        ));
    }
    table.print();
    if runs.is_empty() {
        print::note("no run is recorded for this project");
    }
    Ok(FINE)
}

pub(super) fn show(shared: &Shared, wanted: &str) -> Result<u8> {
    let history = History::open(shared)?;
    let (run, stage) = history.load(history.store.find(wanted)?)?;
    let (header, ending) = (&run.summary.header, run.summary.ending.clone().unwrap_or_default());
    let events = Ledger::new(&history.folder).events(&header.id);
    if shared.json {
        let change =
            |change: &Change| json!({"path": history.name(&change.path), "change": change.verb()});
        let mut report = to_json(&run.summary);
        report["root"] = shown(&header.root.0).into();
        report["guarantees"] = json!(header.guarantees);
        report["dropped_variables"] = header.dropped_variables.into();
        report["changes"] = listed(&run).map(change).collect();
        report["left_out"] = run.left_out.iter().map(|folder| history.name(folder)).collect();
        report["denials"] = json!(ending.denials);
        report["private_home"] = ending.private_home.into();
        report["findings"] = ending.findings.into();
        report["events"] = events.into();
        report["staged"] = stage.is_some().into();
        print::json(&report);
        return Ok(FINE);
    }
    let mut table = Table::default();
    table.row("run", &header.id);
    table.row("command", command(&run.summary));
    table.row("started", time(header.started_ms));
    table.row("outcome", outcome(&run.summary));
    if events.iter().any(|event| event["type"] == "sandbox.waived") {
        table.row("warning", "it ran with NO SANDBOX (--allow-unenforced-sandbox)");
    }
    stage.iter().for_each(|_| table.row("staged", "these changes wait for `stell apply`"));
    for level in [Level::Watched, Level::None] {
        let names = header
            .guarantees
            .iter()
            .filter(|(_, own)| *own == level)
            .map(|(guarantee, _)| guarantee.to_string());
        names
            .reduce(|a, b| format!("{a}, {b}"))
            .into_iter()
            .for_each(|names| table.row(&level.to_string(), names));
    }
    table.line("");
    listed(&run).for_each(|change| table.row(change.verb(), history.name(&change.path)));
    git_summary(&run).into_iter().chain(history.left_out(&run)).for_each(|line| table.line(line));
    connections(&events).iter().for_each(|(label, text)| table.row(label, text));
    ending.denials.iter().for_each(|denied| table.line(summary::denial(denied)));
    ending.private_home.iter().for_each(|path| table.row("private", path));
    ending.findings.iter().for_each(|finding| table.row("warning", finding));
    table.print();
    Ok(FINE)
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
    policy.require_trust().map_err(Error::refused)?;
    let collected = Store::new(policy.state_folder())
        .collect(policy.manifest.retention)
        .map_err(Error::failed)?;
    match shared.json {
        true => {
            print::json(&json!({"runs_removed": collected.runs, "bytes_freed": collected.bytes}))
        }
        false => print::out(format!(
            "removed {}, freeing {} KiB\n",
            count(collected.runs, "run"),
            collected.bytes.div_ceil(1024)
        )),
    }
    Ok(FINE)
}
