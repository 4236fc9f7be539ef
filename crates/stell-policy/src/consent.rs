//! `stell trust`: what waits for the user's consent, and the record of it.

use std::path::PathBuf;

use stell_base::{Result, state};

use crate::Policy;
use crate::baseline::{self, Baseline};
use crate::compile::file_rules;

/// What commands in a project would gain if the user trusted it.
#[derive(Debug)]
pub struct Untrusted {
    /// What `stell.yaml` grants beyond the user's own policy, in words.
    pub grants: Vec<String>,
    /// The files with a secret's name that would become readable.
    pub withheld: Vec<PathBuf>,
    /// Whether the record of what is the user's own is damaged, so that the project as it is now
    /// would take its place.
    pub renews_baseline: bool,
}

/// What [`trust()`] would accept. Changes nothing on disk.
pub fn untrusted(policy: &Policy) -> Result<Untrusted> {
    let grants = if policy.trusted { Vec::new() } else { policy.grants.clone() };
    let baseline = Baseline::load(&policy.host, &policy.root)?;
    // A preset that hides no secret has no use for the baseline, and writes none.
    let renews_baseline = baseline.is_damaged() && policy.manifest.switches.hide_secrets;
    let plan = file_rules(policy, baseline)?;
    Ok(Untrusted { grants, withheld: plan.withheld, renews_baseline })
}

/// Records that the user accepts the policy files, and the project, as they are now.
pub fn trust(policy: &Policy) -> Result<()> {
    let plan = file_rules(policy, Baseline::fresh(&policy.root))?;
    let folder = &plan.state.folder;
    state::create(&policy.host, folder)?;
    crate::trust::record(folder, &policy.file_digest)?;
    if let Some(accepted) = &plan.state.baseline {
        baseline::store(folder, accepted)?;
    }
    Ok(())
}
