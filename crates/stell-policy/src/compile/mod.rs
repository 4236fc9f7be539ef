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

/// The baseline that accepts the project as it is now.
pub(crate) fn fresh_baseline(
    policy: &Policy,
    target: &Target,
) -> Result<Option<serde_json::Value>> {
    Ok(Compiler::new(policy, target, Baseline::fresh()).finish()?.state.baseline)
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
        self.baseline.settle();
        let hides_secrets = self.policy.manifest.switches.hide_secrets && !self.plan.carves();
        if hides_secrets && (stored.is_fresh() || self.baseline != stored) {
            self.plan.state.baseline = Some(serde_json::json!(self.baseline));
        }
        Ok(self.plan)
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
