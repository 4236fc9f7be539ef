//! `stell diff`.

use std::io::IsTerminal;

use serde_json::json;
use stell_base::text::{count, shown};
use stell_base::{Context, Result};
use stell_changes::Patches;

use super::history::{git_summary, is_watched, listed};
use super::place::History;
use super::print::{self, Table};
use super::{FINE, Shared};

pub(super) fn diff(shared: &Shared, wanted: &str, stat: bool) -> Result<u8> {
    let history = History::open(shared)?;
    let (run, stage) = history.load(history.find(wanted)?)?;
    let mut patches = Patches::new(&history.store, &run);
    let (mut files, mut table, mut total) = (Vec::new(), Table::default(), (0, 0, 0));
    let on_terminal = std::io::stdout().is_terminal();
    for change in listed(&run) {
        let (name, relative) =
            (history.name(&change.path), change.path.strip_prefix(&history.root));
        let label = relative.as_ref().map_or(&*change.path, |path| path);
        let patch = match stage.as_ref().filter(|stage| stage.change(&change.path).is_some()) {
            Some(stage) => stage.patch(change, label),
            None => patches.of(change, label),
        };
        let patch = patch.on("compare", &change.path)?;
        if patch.outdated {
            print::warning(format_args!(
                "{name} has changed since the run, and is shown as it is now"
            ));
        }
        let (added, removed) = patch.lines.unwrap_or_default();
        total = (total.0 + 1, total.1 + added, total.2 + removed);
        if shared.json {
            let text = (!stat).then(|| String::from_utf8_lossy(&patch.text));
            files.push(json!({"path": name, "change": change.verb(), "binary": patch.lines.is_none(), "added": added, "removed": removed, "patch": text}));
        } else if stat {
            let lines = patch.lines.map_or("binary".into(), |_| format!("+{added} -{removed}"));
            table.row(change.verb(), format_args!("{name} | {lines}"));
        } else if relative.is_err() || patch.text.is_empty() {
            let reason = if relative.is_err() {
                "is outside the project"
            } else {
                "is a change that git does not record"
            };
            print::note(format_args!("not in the patch: {} {name}, which {reason}", change.verb()));
        } else if on_terminal {
            print::out(for_terminal(&patch.text));
        } else {
            print::out(&patch.text);
        }
    }
    let git = git_summary(&run);
    if shared.json {
        print::json(&json!({"id": run.summary.header.id, "files": files, "git": git}));
    } else if stat {
        table.line(format_args!("{} changed, +{} -{}", count(total.0, "file"), total.1, total.2));
        git.into_iter().for_each(|line| table.line(line));
        table.print();
    } else {
        git.into_iter().for_each(print::note);
    }
    if run.summary.ending.is_none() || !is_watched(&run.summary) {
        print::note("this run has not ended, or had no watcher, so its changes are not on record");
    }
    Ok(FINE)
}

/// With colour, and with whatever in the files would act on the terminal made visible.
fn for_terminal(patch: &[u8]) -> String {
    let (colour, mut in_hunks) =
        (std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()), false);
    let mut out = String::new();
    for line in patch.strip_suffix(b"\n").unwrap_or(patch).split(|byte| *byte == b'\n') {
        if line == b"GIT binary patch" {
            return out + "Binary files differ\n";
        }
        in_hunks = line.starts_with(b"@@") || in_hunks && !line.starts_with(b"diff ");
        let parts = line
            .split(|byte| *byte == b'\t')
            .map(|part| shown(stell_base::paths::from_bytes(part)));
        let text = parts.collect::<Vec<_>>().join("\t");
        let style = match line.first() {
            _ if !in_hunks => Some(1),
            Some(b'+') => Some(32),
            Some(b'-') => Some(31),
            Some(b'@') => Some(36),
            _ => None,
        };
        out += &style
            .filter(|_| colour)
            .map_or(format!("{text}\n"), |style| format!("\x1b[{style}m{text}\x1b[m\n"));
    }
    out
}
