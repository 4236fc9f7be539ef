//! Chooses what enforces each limit.

use std::path::Path;

use stell_plan::{Bound, Limits, Target};

use super::error::CompileError;
use super::inputs::{Inputs, Remarks};
use super::lowering::Lowering;

/// The limits that the kernel enforces. The supervisor keeps the time.
pub(super) struct Bounds {
    pub processes: Option<Bound>,
    pub memory: Option<Bound>,
}

impl Bounds {
    /// The folders through which a command could lift them.
    pub(super) fn files(&self) -> Vec<&'static Path> {
        let is_cgroup = |bound| matches!(bound, Some(Bound::Cgroup(_)));
        if is_cgroup(self.processes) || is_cgroup(self.memory) {
            vec![Path::new("/sys/fs/cgroup")]
        } else {
            Vec::new()
        }
    }
}

/// What the user asked for is enforced, or the command does not start.
pub(super) fn enforce(
    inputs: &Inputs,
    target: &Target,
    backend: &dyn Lowering,
    remarks: &mut Remarks,
) -> Result<Bounds, CompileError> {
    let limits = inputs.manifest.limits;
    if !target.supervised && limits != Limits::default() {
        return Err(CompileError::UnsupervisedLimits);
    }
    let processes = match limits.processes {
        None => None,
        // In a user namespace the kernel counts only that namespace's processes, but never root's.
        Some(most) if backend.has_namespaces() && inputs.host.uid != 0 => Some(Bound::Rlimit(most)),
        Some(most) if target.pids_cgroup => Some(Bound::Cgroup(most)),
        Some(_) => return Err(CompileError::NoProcessCgroup),
    };
    let memory = match limits.memory {
        None => None,
        Some(most) if target.memory_cgroup => Some(Bound::Cgroup(most)),
        Some(most) => {
            remarks.warn("limits.memory holds per process, as address space: no control group can be made here");
            Some(Bound::Rlimit(most))
        }
    };
    Ok(Bounds { processes, memory })
}
