//! What the target can enforce: refuses what it cannot, and gives the rest a level.

use stell_base::{Error, Result};
use stell_git::Branches;
use stell_plan::{
    ABI_ALONE, ABI_SCOPES, ABI_TCP, ABI_TRUNCATE, Backend, Bound, Guarantee, Guarantees, Level,
    Network, Sockets, Staging, Syscalls, Target, Watch,
};

use super::Compiler;

impl Compiler<'_> {
    /// What the user asked for is enforced, or the command does not start.
    pub(super) fn admit(&mut self) -> Result<()> {
        let (target, limits) = (self.target, self.policy.manifest.limits);
        let refuse = |message: String, hint: &str| Err(Error::new(message).with_hint(hint));
        let is_plain = matches!(target.backend, Backend::Seatbelt | Backend::None);
        if is_plain
            && (target.staging != Staging::Live
                || !target.supervised
                || limits.processes.or(limits.memory).is_some())
        {
            return refuse(
                "staged runs, --exec, and limits on processes and memory need a Linux backend"
                    .into(),
                "drop them on this host",
            );
        }
        if matches!(target.backend, Backend::Landlock | Backend::Both) {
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
                    "use --backend mount, or Linux 5.19 or later with Landlock enabled",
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
            Some(repo) => {
                self.plan.branches = Branches { common_dir: repo.common_dir.clone(), names }
            }
        }
        Ok(())
    }

    /// With no sandbox, all that is left of the policy is its environment.
    pub(super) fn go_unenforced(&mut self) {
        self.inherit_env();
        self.plan.areas.0.insert("/".into(), stell_plan::Area::Write);
        self.plan.network = Network::Open;
        self.plan.unenforced =
            Guarantee::NAMES.iter().filter_map(|name| name.parse().ok()).collect();
        self.plan.guarantees =
            Guarantees::new(self.plan.unenforced.iter().map(|it| (*it, Level::None)));
        self.warn(
            "THERE IS NO SANDBOX (--allow-unenforced-sandbox): the command can read, change and reach all that you can, \
             and nothing can be undone. Only its environment is filtered"
                .into(),
        );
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
        if self.plan.syscalls == Syscalls::Nested && self.plan.mounts() {
            let root = if self.policy.host.uid == 0 {
                "; as root, a new /proc cannot be mounted"
            } else {
                ""
            };
            self.warn(format!("syscalls: nested allows namespaces and mounts, and goes without the Landlock layer{root}"));
        } else if self.plan.mounts()
            && self.target.landlock_abi < ABI_ALONE
            && manifest.contains_writes()
        {
            self.warn("this kernel lacks Landlock 2, so the mounts have no second layer".into());
        }
        if !manifest.contains_writes() && manifest.preset != stell_plan::Preset::Lock {
            self.warn("config.yaml turns containment off: files and sockets outside this project are as on the host".into());
        }
    }

    /// The ordinary things that do not work without namespaces.
    fn losses(&self) -> String {
        let plan = &self.plan;
        let lost = [
            (plan.network != Network::Open, "loopback"),
            (plan.network == Network::Allowlist, "hosts for programs that ignore HTTPS_PROXY"),
            (plan.sockets == Sockets::Listed(Vec::new()), "Unix sockets"),
            (self.policy.manifest.contains_writes(), "/tmp"),
            (self.policy.manifest.contains_writes() && plan.carves(), "/dev/shm, new terminals"),
            (plan.fence.writes && plan.fence.abi < ABI_TRUNCATE, "truncate(2), openat2(2)"),
            (
                plan.fence.frozen.contains(&plan.root),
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
        let (mounts, seatbelt) = (target.backend.mounts(), target.backend == Backend::Seatbelt);
        // Both can refuse anything about one path, and leave the folder around it alone.
        let (exact, scopes) = (mounts || seatbelt, target.landlock_abi >= ABI_SCOPES);
        let offline = plan.network != Network::Open;
        let sockets = match &plan.sockets {
            Sockets::Open => false,
            Sockets::Listed(_) if mounts => offline || scopes,
            Sockets::Listed(_) if seatbelt => true,
            // Seccomp can refuse Unix sockets, but cannot tell one from another.
            Sockets::Listed(listed) => listed.is_empty(),
        };
        let kernel = |holds: bool| if holds { Level::Kernel } else { Level::None };
        let watched = |holds: bool| {
            if holds && target.watch != Watch::Off { Level::Watched } else { Level::None }
        };
        // The watcher leaves a `connect` to a Unix socket to the kernel, and its address can then be swapped.
        let is_racy =
            !exact && !plan.gateway.on_host.is_empty() && !sockets && target.landlock_abi < ABI_TCP;
        // Nothing reaches the project until an apply has judged it. A granted path is written as ever.
        let is_held_back = target.staging != Staging::Live;
        let judged = |holds: bool| kernel(holds && is_held_back).max(watched(holds));
        let everywhere = kernel(is_held_back && plan.kept.is_empty()).max(watched(true));
        Guarantees::new([
            (G::WriteContainment, kernel(contained)),
            (G::ProtectedPaths, Level::Kernel),
            (G::MissingPaths, judged(true)),
            (G::Metadata, kernel(exact).max(watched(true))),
            (
                G::HostRunFiles,
                kernel(exact && switches.protect_host_run).max(watched(switches.protect_host_run)),
            ),
            (G::Undo, everywhere),
            (G::Authorship, everywhere),
            (G::ProtectedBranches, judged(!plan.branches.names.is_empty())),
            (G::ReadConfinement, kernel(self.has_private_home())),
            (G::OwnState, Level::Kernel),
            (G::HiddenPaths, Level::Kernel),
            (G::ProjectSecrets, kernel(exact && switches.hide_secrets)),
            (G::PrivateTemp, kernel(contained)),
            (G::Devices, kernel(mounts || contained)),
            (G::Network, kernel(offline && !is_racy).max(watched(offline))),
            (G::HostSockets, kernel(sockets)),
            (G::Environment, kernel(switches.filter_env)),
            (G::Privileges, kernel(!seatbelt)),
            (G::Signals, kernel(seatbelt || scopes || mounts && target.supervised)),
            (G::TreeKill, kernel(target.supervised && !seatbelt && (mounts || scopes))),
        ])
    }
}
