//! Begins the journal of a command's run.

use stell_base::Result;
use stell_changes::{Header, RunKind, Scope, Text};
use stell_ledger::Redactor;

use crate::invocation::Purpose;
use crate::prepared::Prepared;
use crate::recording::Reserved;

/// Makes what the plan expects to find in the state folder, and begins the journal there.
pub(crate) fn reserve(run: &Prepared, redactor: &Redactor) -> Result<Reserved> {
    let Prepared { plan, policy, .. } = run;
    let kind = match &run.invocation.purpose {
        Purpose::Live | Purpose::ReadOnly => RunKind::Live,
        Purpose::Staged | Purpose::Transaction => RunKind::Staged,
        Purpose::CheckOf(staged) => RunKind::CheckOf(staged.clone()),
    };
    let command = redactor.mask_command(&run.command());
    let mut header = Header::new(run.target.run.clone(), kind, &plan.root, command);
    header.covers = plan.kept.iter().cloned().map(Text).collect();
    header.guarantees = plan.guarantees.clone();
    header.dropped_variables = plan.dropped_variables;
    header.git_dirs = plan.seen.repos.iter().map(|repo| Text(repo.common_dir.clone())).collect();
    let max_size = policy.manifest.retention.max_size;
    let scope = Scope::within(max_size, plan.seen.repos.clone(), plan.seen.user_excludes.clone());
    stell_policy::prepare(plan, &policy.host)?;
    Reserved::new(&run.project, header, scope)
}
