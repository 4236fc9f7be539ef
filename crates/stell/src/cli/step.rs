//! `stell step` and `stell approvals`.

use std::path::Path;

use serde_json::json;
use stell_base::Result;
use stell_base::text::shown;
use stell_engine::{ApprovalStatus, Approvals, Error, Invocation};
use stell_tools::{Caller, Outcome, Output, StepReport, run_steps};

use super::args::{PolicyArgs, Settle};
use super::place::Place;
use super::print;
use super::print::time;
use super::shared::{FINE, Shared};
use super::terminal::Terminal;

/// Each line of `text`, safe for a terminal.
fn lines(text: &str) -> String {
    text.lines().map(shown).collect::<Vec<_>>().join("\n  ")
}

/// What the user brings to a session of steps or tool calls.
pub(super) fn caller(args: &PolicyArgs, keeps_stdout: bool) -> Caller {
    let Invocation { backend, actor, .. } = args.invocation();
    let mut terminal = Terminal::new();
    terminal.keeps_stdout = keeps_stdout;
    let output = if keeps_stdout { Output::ToStderr } else { Output::Inherited };
    Caller { flags: args.flags(), backend, actor, output, frontend: terminal.shared() }
}

pub(super) fn step(shared: &Shared, file: &Path, args: &PolicyArgs) -> Result<u8, Error> {
    let caller = caller(args, shared.json);
    let policy = shared.recovered_policy(&caller.flags)?;
    let report = run_steps(file, policy, caller, |step| print::note(describe(step)))?;
    for line in &report.aftermath {
        print::note(line);
    }
    if shared.json {
        print::json(&json!(report));
    }
    Ok(report.exit_code)
}

fn describe(step: &StepReport) -> String {
    let word = match step.status {
        Outcome::Complete => "passed",
        Outcome::Failed => "failed",
        Outcome::Blocked => "is blocked",
        Outcome::NotRun => "was not run",
    };
    let mut line = format!("step {} ({}) {word}", shown(&step.id), step.tier);
    if let Some(run) = step.applied.first() {
        line += &format!(", applied as run {run}");
    }
    if let Some(commit) = &step.commit {
        line += &format!(", commit {}", &commit[..12]);
    }
    if let Some(reason) = &step.reason {
        line += &format!(": {}", lines(reason));
    }
    line
}

pub(super) fn approvals(shared: &Shared, settle: Option<Settle>) -> Result<u8> {
    let project = Place::open(shared)?.project;
    let approvals = Approvals::new(&project.folder);
    let listed = match &settle {
        // The state folder is out of a sandbox's reach. This only says why nothing is found there.
        Some(_) if project.host.enclosing_run().is_some() => {
            let error = stell_base::Error::new("a request cannot be settled from inside a sandbox");
            return Err(error.with_hint("a person does that in another terminal"));
        }
        Some(Settle::Approve { id }) => vec![approvals.settle(id, true)?],
        Some(Settle::Deny { id }) => vec![approvals.settle(id, false)?],
        None => approvals
            .list()?
            .into_iter()
            .filter(|it| it.status != ApprovalStatus::Expired)
            .collect(),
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
