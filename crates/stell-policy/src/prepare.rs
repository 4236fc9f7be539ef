//! What a plan needs written to the state folder, before its run and after.

use stell_base::os::OpenOptionsExt;
use stell_base::{Context, Host, Result, state};
use stell_plan::{Plan, StateFiles};

use crate::baseline::Baseline;

/// Writes what the run needs into the state folder. Nothing else here writes anything.
pub fn prepare(plan: &Plan, host: &Host) -> Result<()> {
    let StateFiles { folder, generated, baseline, .. } = &plan.state;
    state::create(host, folder)?;
    // A config folder that did not exist could be made by the command.
    if plan.holds.contains_key(&host.config.real) && host.config.metadata.is_none() {
        state::make_private(&host.config.real)?;
    }
    plan.agent.mount_points.iter().try_for_each(|folder| state::make_private(folder))?;
    for (path, is_folder) in plan.agent.shared.iter().filter(|(path, _)| !path.exists()) {
        state::make_private(if *is_folder { path } else { path.parent().unwrap_or(path) })?;
        if !is_folder {
            std::fs::File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)
                .on("create", path)?;
        }
    }
    for (path, content) in generated.iter().filter(|(path, _)| !path.exists()) {
        state::make_private(path.parent().unwrap_or(folder))?;
        state::create_once(path, content)?;
    }
    baseline.as_ref().map_or(Ok(()), |baseline| crate::baseline::store(folder, baseline))
}

/// StateFiles what the next run needs to know about this one, once it has ended.
pub fn conclude(plan: &Plan) -> Result<()> {
    match &plan.state.provisional[..] {
        [] => Ok(()),
        files => Baseline::note_seen(&plan.state.folder, &plan.root, files),
    }
}
