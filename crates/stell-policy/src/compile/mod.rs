//! Compiles a policy, the host as it is now, and what its kernel can do, to a [`Plan`].

mod agent;
mod areas;
mod credentials;
mod env;
mod fence;
mod holds;
mod implied;
mod levels;
mod network;
mod project;
mod spread;
mod stage;

use std::path::PathBuf;

pub use fence::HARMLESS_DEVICES;
pub use levels::{ABI_ALONE, ABI_SCOPES, ABI_TRUNCATE};

use crate::baseline::Baseline;
use crate::plan::Records;
use crate::{Backend, Plan, Policy, Sockets, Watch};
use stell_base::text::sha256;
use stell_base::{Result, RunId};
use stell_git::{Repo, UserConfig};

/// The run that a plan is for, and what this host can enforce it with.
#[derive(Debug, Clone)]
pub struct Target {
    /// Never `auto`.
    pub backend: Backend,
    /// The kernel's version of Landlock, or 0.
    pub landlock_abi: u32,
    /// Whether a control group can bound the number of processes.
    pub pids_cgroup: bool,
    /// Whether a control group can bound memory.
    pub memory_cgroup: bool,
    /// Whether stell stays to supervise the command.
    pub supervised: bool,
    /// Which calls the watcher sees.
    pub watch: Watch,
    /// Where its changes go.
    pub staging: Staging,
    /// Whether a connection to a host in `widen` may wait for an approval.
    pub asks: bool,
    /// The run's id.
    pub run: RunId,
    /// Random text that no record shows, from which stand-in keys are made.
    pub secret: String,
    /// Ports of the host's loopback for the gateway's doors, where the command has no network of its own.
    pub door_ports: Vec<u16>,
    /// The command's first word.
    pub program: Option<PathBuf>,
    /// The run's temp folder, for a backend that cannot make `/tmp` private.
    pub temp: PathBuf,
}

impl Target {
    /// A supervised, watched run on a host that has neither Landlock nor control groups.
    pub fn new(host: &stell_base::Host, backend: Backend, run: RunId) -> Self {
        Self {
            backend,
            landlock_abi: 0,
            pids_cgroup: false,
            memory_cgroup: false,
            supervised: true,
            watch: Watch::Changes,
            staging: Staging::Live,
            asks: false,
            temp: host.state.real.join("tmp").join(stell_base::leftovers::name(&run)),
            run,
            secret: String::new(),
            door_ports: Vec::new(),
            program: None,
        }
    }
}

/// Where a run's changes to the project go.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Staging {
    /// Into the real tree.
    #[default]
    Live,
    /// Nowhere: the project, and all that is granted, is read-only.
    ReadOnly,
    /// Into an overlay.
    Overlay {
        /// The staged run whose changes it starts from.
        over: Option<RunId>,
    },
}

/// A plan under construction, and what it is made from.
struct Compiler<'a> {
    policy: &'a Policy,
    target: &'a Target,
    /// The repository that the project is in.
    repo: Option<Repo>,
    user_git: UserConfig,
    baseline: Baseline,
    plan: Plan,
}

/// Compiles `policy`, or says why it cannot be enforced. Changes nothing on disk.
pub fn compile(policy: &Policy, target: &Target) -> Result<Plan> {
    policy.require_trust()?;
    Compiler::new(policy, target, Baseline::load(policy)?).finish()
}

/// The baseline that accepts the project as it is now.
pub(crate) fn fresh_baseline(policy: &Policy, target: &Target) -> Result<Option<Baseline>> {
    Ok(Compiler::new(policy, target, Baseline::fresh()).finish()?.records.baseline)
}

impl<'a> Compiler<'a> {
    fn new(policy: &'a Policy, target: &'a Target, baseline: Baseline) -> Self {
        let (manifest, repo) = (&policy.manifest, Repo::around(&policy.root));
        let plan = Plan {
            root: policy.root.clone(),
            cwd: policy.host.cwd.clone(),
            backend: target.backend,
            areas: <_>::default(),
            holds: <_>::default(),
            reserved: <_>::default(),
            patterns: <_>::default(),
            pins: <_>::default(),
            fence: <_>::default(),
            network: manifest.network,
            gateway: <_>::default(),
            overlays: Vec::new(),
            agent: <_>::default(),
            first_args: None,
            sockets: Sockets::Open,
            syscalls: manifest.syscalls,
            env: <_>::default(),
            dropped_variables: 0,
            wall: manifest.limits.wall,
            processes: None,
            memory: None,
            guarantees: <_>::default(),
            unenforced: Vec::new(),
            warnings: policy.warnings.clone(),
            notes: Vec::new(),
            withheld: Vec::new(),
            watch: target.watch,
            kept: vec![policy.root.clone()],
            branches: <_>::default(),
            seen: <_>::default(),
            records: Records { folder: policy.state_folder(), ..Records::default() },
        };
        let user_git = UserConfig::load(&policy.host, repo.as_ref());
        Self { policy, target, repo, user_git, baseline, plan }
    }

    fn finish(mut self) -> Result<Plan> {
        let stored = self.baseline.clone();
        self.admit()?;
        if self.target.backend == Backend::None {
            self.go_unenforced();
            return Ok(self.plan);
        }
        self.lay_out_areas()?;
        self.build_env();
        self.build_gateway()?;
        self.place_holds()?;
        self.protect_branches()?;
        self.build_fence()?;
        self.assign_levels();
        self.baseline.settle();
        let hides_secrets = self.policy.manifest.switches.hide_secrets && !self.plan.carves();
        if hides_secrets && (stored.is_fresh() || self.baseline != stored) {
            self.plan.records.baseline = Some(self.baseline);
        }
        Ok(self.plan)
    }

    /// The path in the state folder at which the run will find `content`.
    fn generate(&mut self, content: Vec<u8>) -> PathBuf {
        let path = self.plan.records.folder.join("generated").join(&sha256(&content)[..32]);
        self.plan.records.generated.push((path.clone(), content));
        path
    }

    fn warn(&mut self, warning: String) {
        if !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
    }
}
