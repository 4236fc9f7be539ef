//! What the target can enforce: refuses what it cannot, and gives the rest a level.

use super::{Compiler, Staging, Target};
use crate::git::Branches;
use crate::{
    Backend, Bound, Error, Guarantee, Guarantees, Level, Network, Result, Sockets, Syscalls, Watch,
};

/// The first version of Landlock that covers truncation.
const ABI_ALONE: u32 = 3;
/// The first that scopes signals and abstract sockets.
pub const ABI_SCOPES: u32 = 6;

impl Compiler<'_> {
    /// What the user asked for is enforced, or the command does not start.
    pub(super) fn admit(&mut self) -> Result<()> {
        let (target, limits) = (self.target, self.policy.manifest.limits);
        let refuse = |message: String, hint: &str| Err(Error::new(message).with_hint(hint));
        if target.backend != Backend::Mount {
            let backend = target.backend;
            if self.plan.syscalls == Syscalls::Nested {
                return refuse(
                    format!(
                        "the {backend} backend cannot allow `syscalls: nested`: Landlock forbids mounting"
                    ),
                    "use --backend mount, or --syscalls strict",
                );
            }
            if target.landlock_abi < ABI_ALONE {
                return refuse(
                    format!(
                        "the {backend} backend needs Landlock {ABI_ALONE}, and this kernel has {}",
                        target.landlock_abi
                    ),
                    "use --backend mount, or Linux 6.2 or later with Landlock enabled",
                );
            }
        }
        if !target.supervised && limits != <_>::default() {
            return refuse(
                "--exec leaves no supervisor to enforce limits".into(),
                "drop --exec, or the limits",
            );
        }
        self.plan.processes = match limits.processes {
            None => None,
            // In a user namespace the kernel counts only that namespace's processes, but never root's.
            Some(most) if self.plan.mounts() && self.policy.host.uid != 0 => {
                Some(Bound::Rlimit(most))
            }
            Some(most) if target.pids_cgroup => Some(Bound::Cgroup(most)),
            Some(_) => {
                return refuse(
                    "cannot enforce limits.processes: no control group can be made here".into(),
                    "run as an ordinary user with --backend mount, or drop the limit",
                );
            }
        };
        self.plan.memory =
            limits.memory.map(if target.memory_cgroup { Bound::Cgroup } else { Bound::Rlimit });
        if matches!(self.plan.memory, Some(Bound::Rlimit(_))) {
            self.warn("limits.memory holds per process, as address space: no control group can be made here".into());
        }
        Ok(())
    }

    pub(super) fn protect_branches(&mut self) -> Result<()> {
        let names: Vec<String> = self.policy.manifest.branches.iter().cloned().collect();
        let refuse = |cause: &str, hint| {
            Err(Error::new(format!("cannot enforce git.protected_branches: {cause}"))
                .with_hint(hint))
        };
        match &self.repo {
            _ if names.is_empty() => {}
            None => self.warn(
                "git.protected_branches has no effect: the project is in no repository".into(),
            ),
            Some(_) if self.plan.watch == Watch::Off && self.target.staging == Staging::Live => {
                return refuse(
                    "there is no watcher",
                    "run without --no-watch and --exec, and outside other sandboxes",
                );
            }
            Some(repo) if repo.common_dir.join("reftable").exists() => {
                return refuse(
                    "the repository keeps its refs in a reftable",
                    "run `git refs migrate --ref-format=files`",
                );
            }
            Some(repo) => {
                self.plan.branches = Branches { common_dir: repo.common_dir.clone(), names }
            }
        }
        Ok(())
    }

    pub(super) fn assign_levels(&mut self) {
        let best = Target {
            backend: Backend::Mount,
            landlock_abi: ABI_SCOPES,
            watch: Watch::Changes,
            ..self.target.clone()
        };
        self.plan.guarantees = self.levels(self.target);
        let best = self.levels(&best);
        let weaker =
            self.plan.guarantees.iter().filter(|(which, level)| *level < best.level(*which));
        self.plan.unenforced = weaker.map(|(which, _)| which).collect();
        if let Some(gaps) = self.plan.guarantees.shortfall(&best) {
            let losses = self.losses();
            let unwatched = if self.plan.watch == Watch::Off { " with no watcher" } else { "" };
            self.warn(format!("{} backend{unwatched}, {gaps}{losses}", self.plan.backend));
        }
        let manifest = &self.policy.manifest;
        if self.plan.syscalls == Syscalls::Nested {
            let root = if self.policy.host.uid == 0 {
                "; as root, a new /proc cannot be mounted"
            } else {
                ""
            };
            self.warn(format!("syscalls: nested allows namespaces and mounts, and goes without the Landlock layer{root}"));
        } else if self.target.landlock_abi < 2 && manifest.contains_writes() {
            self.warn("this kernel lacks Landlock 2, so the mounts have no second layer".into());
        }
        if !manifest.contains_writes() && manifest.preset != crate::Preset::Lock {
            self.warn("config.yaml turns containment off: files and sockets outside this project are as on the host".into());
        }
    }

    /// The ordinary things that do not work without namespaces.
    fn losses(&self) -> String {
        let plan = &self.plan;
        let lost = [
            (plan.network == Network::None, "loopback"),
            (plan.sockets == Sockets::Listed(Vec::new()), "Unix sockets"),
            (self.policy.manifest.contains_writes(), "/tmp, /dev/shm, new terminals"),
            (
                plan.fence.sealed.contains(&plan.root),
                "new entries in the folders above a protected path",
            ),
        ];
        let lost: Vec<_> = lost
            .iter()
            .filter(|(lost, _)| *lost && !plan.mounts())
            .map(|(_, what)| *what)
            .collect();
        if lost.is_empty() { String::new() } else { format!(". Unavailable: {}", lost.join(", ")) }
    }

    fn levels(&self, target: &Target) -> Guarantees {
        use Guarantee as G;
        let (manifest, plan) = (&self.policy.manifest, &self.plan);
        let (switches, contained) = (manifest.switches, manifest.contains_writes());
        let (mounts, scopes) =
            (target.backend != Backend::Landlock, target.landlock_abi >= ABI_SCOPES);
        let offline = plan.network != Network::Open;
        let sockets = match &plan.sockets {
            Sockets::Open => false,
            Sockets::Listed(_) if mounts => offline || scopes,
            // Seccomp can refuse Unix sockets, but cannot tell one from another.
            Sockets::Listed(listed) => listed.is_empty(),
        };
        let kernel = |holds: bool| if holds { Level::Kernel } else { Level::None };
        let watched = |holds: bool| {
            if holds && target.watch != Watch::Off { Level::Watched } else { Level::None }
        };
        // Nothing reaches the project until an apply has judged it. A granted path is written as ever.
        let is_held_back = target.staging != Staging::Live;
        let judged = |holds: bool| kernel(holds && is_held_back).max(watched(holds));
        let everywhere = kernel(is_held_back && plan.kept.is_empty()).max(watched(true));
        Guarantees::new([
            (G::WriteContainment, kernel(contained)),
            (G::ProtectedPaths, Level::Kernel),
            (G::MissingPaths, judged(true)),
            (G::Metadata, kernel(mounts).max(watched(true))),
            (
                G::HostRunFiles,
                kernel(mounts && switches.protect_host_run).max(watched(switches.protect_host_run)),
            ),
            (G::Undo, everywhere),
            (G::Authorship, everywhere),
            (G::ProtectedBranches, judged(!plan.branches.names.is_empty())),
            (G::ReadConfinement, kernel(self.has_private_home())),
            (G::OwnState, Level::Kernel),
            (G::HiddenPaths, Level::Kernel),
            (G::ProjectSecrets, kernel(mounts && switches.hide_secrets)),
            (G::PrivateTemp, kernel(contained)),
            (G::Devices, kernel(mounts || contained)),
            (G::Network, kernel(offline)),
            (G::HostSockets, kernel(sockets)),
            (G::Environment, kernel(switches.filter_env)),
            (G::Privileges, Level::Kernel),
            (G::Signals, kernel(scopes || mounts && target.supervised)),
            (G::TreeKill, kernel(target.supervised && (mounts || scopes))),
        ])
    }
}
