//! `stell tool`.

mod jobs;
mod packages;

use serde_json::json;
use stell_base::Error;
use stell_sealed::{Change, Failure, Outcome, Why};

use super::args::ToolAction;
use super::place::History;
use super::{BAD_INPUT, FINE, NEGATIVE, Shared, print};
use crate::sealed::Sealed;

struct Tools {
    sealed: Sealed,
    json: bool,
}

fn invalid(error: Error) -> Failure {
    Failure { why: Why::Invalid, error }
}

pub(super) fn tool(shared: &Shared, action: ToolAction) -> u8 {
    // No policy is read: a package must be stoppable from a project whose policy is wrecked.
    let open = || Sealed::open((*History::open(shared)?).clone(), <_>::default());
    open().and_then(|sealed| Tools { sealed, json: shared.json }.perform(action)).unwrap_or_else(|Failure { why, error }| {
        if shared.json {
            print::json(&json!({"error": {"kind": why, "message": error.to_string(), "retryable": why == Why::Busy}}));
        }
        print::error(&crate::Error::failed(error));
        if matches!(why, Why::Refused | Why::Busy) { NEGATIVE } else { BAD_INPUT }
    })
}

impl Tools {
    fn perform(&self, action: ToolAction) -> Outcome<u8> {
        let (store, root) = (&self.sealed.store, &self.sealed.project.root);
        match action {
            ToolAction::Review { package } => self.review(&package),
            ToolAction::Approve { which, yes } => self.change(&which.name, Change::Approve, !yes),
            ToolAction::Activate(which) => self.change(&which.name, Change::Activate, false),
            ToolAction::Pause(which) => self.change(&which.name, Change::Pause, false),
            ToolAction::Revoke(which) if store.package(&which.name).is_ok() => {
                self.change(&which.name, Change::Revoke, false)
            }
            ToolAction::Revoke(which) => match self.sealed.revoke_replaced(&which.name)?.last() {
                Some(record) => Ok(self.report(record)),
                None => self.change(&which.name, Change::Revoke, false),
            },
            ToolAction::Quarantine(which) => self.change(&which.name, Change::Quarantine, false),
            ToolAction::Remove(which) => self.change(&which.name, Change::Remove, false),
            ToolAction::List => self.list(),
            ToolAction::Run { which, input, output, label } => {
                self.run(&which.name, &input, &output, &label.unwrap_or_default())
            }
            ToolAction::Jobs { job: Some(job) } => Ok(self.show(&store.job(root, &job)?)),
            ToolAction::Jobs { job: None } => {
                Ok(self.tabulate(&store.jobs(root)?, "this project has no job"))
            }
            ToolAction::Cancel { job } => {
                Ok(self.show(&self.sealed.cancel(store.job(root, &job)?)?))
            }
            ToolAction::Recover => {
                let jobs = self.sealed.recover()?;
                self.tabulate(&jobs, "there is nothing to recover");
                Ok(if jobs.iter().all(|job| job.output.is_some()) { FINE } else { NEGATIVE })
            }
        }
    }
}
