//! One run, from policy to outcome. The library and the command line both go through here.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use stell_policy::text::hex;
use stell_policy::{Backend, Context, Flags, Host, Plan, Policy, RunId, Target, compile};
use stell_sandbox::{FailureKind, Foreground, Launch, Outcome, Running, probe_namespaces};

use crate::{Error, Report};

/// Reads the policy of the project around `dir`, for a caller that works in `cwd`.
pub(crate) fn load_policy(
    cwd: Option<&Path>,
    dir: Option<&Path>,
    flags: &Flags,
) -> Result<Policy, Error> {
    let load = || {
        let cwd = std::path::absolute(cwd.unwrap_or(".".as_ref())).step("find the working folder");
        let cwd = cwd.map_err(|error| error.with_hint("change to a folder that exists"))?;
        Policy::load(Host::new(&cwd, std::env::vars_os())?, dir.unwrap_or(".".as_ref()), flags)
    };
    load().map_err(Error::policy)
}

/// How a run is to be carried out.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub backend: Backend,
    pub argv: Vec<OsString>,
    pub supervised: bool,
}

impl Request {
    /// An ordinary run of no command in particular.
    pub(crate) fn any(backend: Backend) -> Self {
        Self { backend, argv: Vec::new(), supervised: true }
    }
}

/// A policy compiled for this host.
#[derive(Debug)]
pub(crate) struct Run {
    pub policy: Policy,
    pub request: Request,
    pub target: Target,
    pub plan: Plan,
}

impl Run {
    /// Compiles on the assumption that namespaces work, which [`Run::spawn`] then finds out.
    pub(crate) fn new(policy: Policy, request: Request) -> Result<Self, Error> {
        let backend =
            if request.backend == Backend::Auto { Backend::Mount } else { request.backend };
        let program = request.argv.first().map(Into::into);
        let target =
            stell_sandbox::target(&policy, backend, new_id()?, program, request.supervised);
        let plan = compile(&policy, &target).map_err(Error::refused)?;
        Ok(Self { policy, request, target, plan })
    }

    /// Makes sure that the backend works here, or falls back to one that does.
    pub(crate) fn checked(mut self) -> Result<Self, Error> {
        self.fall_back()?;
        Ok(self)
    }

    /// Says whether the plan changed.
    fn fall_back(&mut self) -> Result<bool, Error> {
        let Some(cause) = self.plan.mounts().then(probe_namespaces).and_then(Result::err) else {
            return Ok(false);
        };
        let refuse = |detail: String, hint: &str| {
            let message = format!("this host does not allow the mount backend ({cause}){detail}");
            Error::refused(stell_policy::Error::new(message).with_hint(hint))
        };
        if self.request.backend != Backend::Auto {
            return Err(refuse(
                String::new(),
                "allow unprivileged user namespaces, or use --backend landlock",
            ));
        }
        self.target.backend = Backend::Landlock;
        self.plan = compile(&self.policy, &self.target).map_err(|error| {
            refuse(format!(", and {error}"), "allow unprivileged user namespaces")
        })?;
        self.plan.warnings.insert(0, format!("falling back to the landlock backend: {cause}"));
        Ok(true)
    }

    pub(crate) fn launch<'a>(&'a self, stdio: &'a [Option<OwnedFd>; 3]) -> Launch<'a> {
        Launch {
            plan: &self.plan,
            target: &self.target,
            host: &self.policy.host,
            argv: &self.request.argv,
            stdio,
        }
    }

    /// Starts the command. `announce` sees each plan just before it is tried.
    pub(crate) fn spawn(
        &mut self,
        stdio: &[Option<OwnedFd>; 3],
        foreground: Option<&Foreground>,
        mut announce: impl FnMut(&Plan),
    ) -> Result<Running, Error> {
        loop {
            announce(&self.plan);
            match self.launch(stdio).spawn(foreground) {
                Ok(running) => return Ok(running),
                Err(failure) if failure.kind == FailureKind::SetUp && self.fall_back()? => {}
                Err(failure) => return Err(Error::launch(failure)),
            }
        }
    }

    /// Closes the run's books. Returns what went wrong in doing so.
    pub(crate) fn conclude(&self) -> Option<String> {
        self.plan.conclude().err().map(|error| error.to_string())
    }

    pub(crate) fn report(&self, outcome: Outcome) -> Report {
        Report {
            status: outcome.status,
            timed_out: outcome.timed_out,
            run_id: self.target.run.to_string(),
            manifest_digest: self.policy.describe().1,
            backend: self.plan.backend,
            guarantees: self.plan.guarantees.clone(),
            dropped_variables: self.plan.dropped_variables,
            warnings: self.plan.warnings.iter().cloned().chain(self.conclude()).collect(),
        }
    }
}

fn new_id() -> Result<RunId, Error> {
    let mut random = [0; 6];
    let drawn = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty());
    drawn.step("draw a run id").and_then(|_| hex(&random).parse()).map_err(Error::failed)
}
