//! Finds out what this host can enforce.

use std::path::PathBuf;

use stell_policy::{Backend, Context, Error, Policy, Result, RunId, Target, Watch};

use crate::channel::{Channel, Message};
use crate::steps::{Step, execute, map_user};
use crate::sys::{self, SignalSet};
use crate::{cgroup, leftovers, mounts};

/// Describes one run of `policy` on this host with `backend`, which is not `auto`.
pub fn target(
    policy: &Policy,
    backend: Backend,
    run: RunId,
    program: Option<PathBuf>,
    supervised: bool,
    watch: Watch,
) -> Target {
    let limits = policy.manifest.limits;
    Target {
        backend,
        landlock_abi: sys::landlock_abi(),
        pids_cgroup: limits.processes.is_some() && cgroup::parent_for("pids").is_some(),
        memory_cgroup: limits.memory.is_some() && cgroup::parent_for("memory").is_some(),
        supervised,
        watch,
        temp: policy.host.state.real.join("tmp").join(leftovers::name(&run)),
        run,
        secret: String::new(),
        route_ports: Vec::new(),
        staging: <_>::default(),
        asks: false,
        program,
    }
}

/// Whether the `mount` backend works here, found by doing: some hosts grant the namespaces and
/// refuse the next step.
pub fn probe_namespaces() -> Result<()> {
    let user = map_user(rustix::process::geteuid().as_raw());
    let steps: Vec<Step> = user
        .into_iter()
        .chain(mounts::trial().into_iter().map(Step::Mount))
        .chain([Step::Network])
        .collect();
    let (ours, theirs) = Channel::pair().step("make a socket pair")?;
    let mask = SignalSet::all().block();
    let child = sys::fork(libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID, || {
        theirs.send(
            execute(steps.iter().enumerate(), &mut <_>::default(), None)
                .err()
                .unwrap_or(Message::Started),
        );
        0
    });
    mask.install();
    drop(theirs);
    let child = child.step("make a user namespace")?;
    let answer = ours.receive();
    child.reap();
    match answer {
        Some(Message::Started) => Ok(()),
        Some(Message::StepFailed(at, errno)) => Err(errno).step(&steps[at].to_string()),
        _ => Err(Error::new("a trial process died in its new namespaces")),
    }
}
