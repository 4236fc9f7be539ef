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
}

/// What [`trust()`] would accept. Changes nothing on disk.
pub fn untrusted(policy: &Policy) -> Result<Untrusted> {
    let grants = if policy.trusted { Vec::new() } else { policy.grants.clone() };
    let plan = file_rules(policy, Baseline::load(policy)?)?;
    Ok(Untrusted { grants, withheld: plan.withheld })
}

/// Records that the user accepts the policy files, and the project, as they are now.
pub fn trust(policy: &Policy) -> Result<()> {
    let plan = file_rules(policy, Baseline::fresh())?;
    let folder = &plan.state.folder;
    state::create(&policy.host, folder)?;
    crate::trust::record(folder, &policy.file_digest)?;
    if let Some(accepted) = &plan.state.baseline {
        baseline::store(folder, accepted)?;
    }
    Ok(())
}
