//! `git.protected_branches`.

use stell_git::Branches;
use stell_plan::{Staging, Watch};

use super::error::CompileError;
use super::inputs::{Inputs, Remarks};

/// The branches that may not be moved. No mount can hold one, since git may pack it; it takes the
/// watcher, or an apply that judges the changes.
pub(super) fn protect(
    inputs: &Inputs,
    watch: Watch,
    staging: &Staging,
    remarks: &mut Remarks,
) -> Result<Branches, CompileError> {
    let names: Vec<String> = inputs.manifest.branches.iter().cloned().collect();
    if names.is_empty() {
        return Ok(Branches::default());
    }
    let Some(repo) = &inputs.repo else {
        remarks.warn("git.protected_branches has no effect: the project is in no repository");
        return Ok(Branches::default());
    };
    if watch == Watch::Off && *staging == Staging::Live {
        return Err(CompileError::UnwatchedBranches);
    }
    Ok(Branches { common_dir: repo.common_dir.clone(), names })
}
