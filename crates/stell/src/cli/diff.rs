//! `stell diff`.

use std::io::IsTerminal;

use serde_json::json;
use stell_base::text::{count, shown};
use stell_base::{Context, Result};

use super::history::git_summary;
use super::place::Place;
use super::print::{self, Table};
use super::shared::{FINE, Shared};

pub(super) fn diff(shared: &Shared, wanted: &str, stat: bool) -> Result<u8> {
    let history = Place::open(shared)?.history();
    let project = &history.project;
    let work = history.work(wanted)?;
    let mut patches = work.patches(project);
    let mut files = Vec::new();
    let mut table = Table::default();
    let [mut total_files, mut total_added, mut total_removed] = [0; 3];
    let on_terminal = std::io::stdout().is_terminal();
    for change in work.listed() {
        let name = project.name(&change.path);
        let relative = change.path.strip_prefix(&project.root).ok();
        let patch =
            patches.of(change, relative.unwrap_or(&change.path)).on("compare", &change.path)?;
        if patch.outdated {
            print::warning(format_args!(
                "{name} has changed since the run, and is shown as it is now"
            ));
        }
        let (added, removed) = patch.lines.unwrap_or_default();
        total_files += 1;
        total_added += added;
        total_removed += removed;
        let leave_out = |reason| {
            print::note(format_args!("not in the patch: {} {name}, which {reason}", change.verb()))
        };
        if shared.json {
            let text = if stat { None } else { Some(String::from_utf8_lossy(&patch.text)) };
            files.push(json!({"path": name, "change": change.verb(), "binary": patch.lines.is_none(), "added": added, "removed": removed, "patch": text}));
        } else if stat {
            let lines = patch.lines.map_or("binary".into(), |_| format!("+{added} -{removed}"));
            table.row(change.verb(), format_args!("{name} | {lines}"));
        } else if relative.is_none() {
            leave_out("is outside the project");
        } else if patch.text.is_empty() {
            leave_out("is a change that git does not record");
        } else if on_terminal {
            print::out(for_terminal(&patch.text));
        } else {
            print::out(&patch.text);
        }
    }
    let summary = work.summary();
    let git = git_summary(&work.changes);
    if shared.json {
        print::json(&json!({"id": summary.header.id, "files": files, "git": git}));
    } else if stat {
        table.line(format_args!(
            "{} changed, +{total_added} -{total_removed}",
            count(total_files, "file")
        ));
        if let Some(line) = git {
            table.line(line);
        }
        table.print();
    } else if let Some(line) = git {
        print::note(line);
    }
    if summary.ending.is_none() || (!summary.header.is_watched() && work.changes.is_empty()) {
        print::note("this run has not ended, or had no watcher, so its changes are not on record");
    }
    Ok(FINE)
}

/// With colour, and with whatever in the files would act on the terminal made visible.
fn for_terminal(patch: &[u8]) -> String {
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut in_hunks = false;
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
