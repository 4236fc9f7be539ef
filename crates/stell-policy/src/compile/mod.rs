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

use crate::Policy;
use crate::baseline::Baseline;
use stell_base::Result;
use stell_base::text::sha256;
use stell_git::{Repo, UserConfig};
use stell_plan::{Backend, Plan, Sockets};
use stell_plan::{StateFiles, Target};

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

/// Compiles only what `policy` says about files, as the mount backend with its watcher would hold
/// them: the areas, the holds, the protected branches and what the scan saw. It needs no key, limit
/// or port, and asks nothing of the kernel. The plan answers questions, and cannot be run.
pub fn compile_file_rules(policy: &Policy) -> Result<Plan> {
    policy.require_trust()?;
    file_rules(policy, Baseline::load(policy)?)
}

/// [`compile_file_rules`] by this `baseline`, whether the policy is trusted or not.
pub(crate) fn file_rules(policy: &Policy, baseline: Baseline) -> Result<Plan> {
    let target = Target::new(&policy.host, Backend::Mount, "none".parse()?);
    let mut compiler = Compiler::new(policy, &target, baseline.clone());
    compiler.lay_out_areas()?;
    compiler.place_holds()?;
    compiler.protect_branches()?;
    Ok(compiler.with_baseline(&baseline))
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
            state: StateFiles { folder: policy.state_folder(), ..StateFiles::default() },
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
        Ok(self.with_baseline(&stored))
    }

    fn with_baseline(mut self, stored: &Baseline) -> Plan {
        self.baseline.settle();
        let hides_secrets = self.policy.manifest.switches.hide_secrets && !self.plan.carves();
        if hides_secrets && (stored.is_fresh() || self.baseline != *stored) {
            self.plan.state.baseline = Some(serde_json::json!(self.baseline));
        }
        self.plan
    }

    /// The path in the state folder at which the run will find `content`.
    fn generate(&mut self, content: Vec<u8>) -> PathBuf {
        let path = self.plan.state.folder.join("generated").join(&sha256(&content)[..32]);
        self.plan.state.generated.push((path.clone(), content));
        path
    }

    fn warn(&mut self, warning: String) {
        if !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
    }
}
