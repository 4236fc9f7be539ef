//! `stell step` and `stell approvals`.

use std::path::Path;

use serde_json::json;
use stell_base::text::shown;
use stell_base::{Result, RunId};
use stell_tools::{Approvals, Standing};

use super::args::{PolicyArgs, Settle};
use super::place::History;
use super::print::time;
use super::{FINE, Shared, print};
use crate::Error;
use crate::run::Request;
use crate::session::{Outcome, StepsReport, run_steps};

/// Each line of `text`, safe for a terminal.
fn lines(text: &str) -> String {
    text.lines().map(shown).collect::<Vec<_>>().join("\n  ")
}

pub(super) fn step(shared: &Shared, file: &Path, args: &PolicyArgs) -> Result<u8, Error> {
    let flags = args.flags();
    let policy = shared.recovered_policy(&flags)?;
    let show: fn(&str) = match shared.json {
        true => |text| print::err(&print::plain(text)),
        false => |text| print::out(print::plain(text)),
    };
    let request = Request { keeps_stdout: shared.json, show, ..args.request() };
    let report = run_steps(file, policy, flags, request, |step| {
        let runs = step
            .applied
            .iter()
            .map(RunId::as_str)
            .take(1)
            .map(|run| format!(", applied as run {run}"));
        let commit = step.commit.iter().map(|commit| format!(", commit {}", &commit[..12]));
        let details: String = runs
            .chain(commit)
            .chain(step.reason.iter().map(|reason| format!(": {}", lines(reason))))
            .collect();
        let word = match step.status {
            Outcome::Complete => "passed",
            Outcome::Failed => "failed",
            Outcome::Blocked => "is blocked",
            Outcome::NotRun => "was not run",
        };
        print::note(format_args!("step {} ({}) {word}{details}", shown(&step.id), step.tier));
    });
    let report @ StepsReport { exit_code, .. } = report?;
    report.aftermath.iter().for_each(print::note);
    if shared.json {
        print::json(&json!(report));
    }
    Ok(exit_code)
}

pub(super) fn approvals(shared: &Shared, settle: Option<Settle>) -> Result<u8> {
    let history = History::open(shared)?;
    let approvals = Approvals::new(&history.folder);
    let listed = match &settle {
        // The state folder is out of a sandbox's reach. This only says why nothing is found there.
        Some(_) if history.host.enclosing_run().is_some() => {
            let error = stell_base::Error::new("a request cannot be settled from inside a sandbox");
            return Err(error.with_hint("a person does that in another terminal"));
        }
        Some(Settle::Approve { id }) => vec![approvals.settle(id, true)?],
        Some(Settle::Deny { id }) => vec![approvals.settle(id, false)?],
        None => approvals.list()?.into_iter().filter(|it| it.status != Standing::Expired).collect(),
    };
    if shared.json {
        print::json(&json!({"approvals": listed}));
        return Ok(FINE);
    }
    for approval in &listed {
        print::out(format!(
            "{}  {}, until {}\n",
            approval.id,
            approval.status,
            time(approval.expires_ms)
        ));
        let fields = approval.request.as_object().into_iter().flatten();
        let said = fields
            .filter(|(_, value)| !value.is_null() && **value != json!([]) && **value != json!({}));
        print::out(
            said.map(|(key, value)| format!("  {key}: {}\n", shown(value.to_string())))
                .collect::<String>(),
        );
    }
    if listed.is_empty() {
        print::note("nothing waits for an approval");
    }
    Ok(FINE)
}
