//! One run, from its policy to a plan that this host can enforce. The library and the command line both go through here.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_ledger::{Author, Event};
use stell_policy::text::hex;
use stell_policy::{
    Backend, Context, Flags, Host, Network, Plan, Policy, RunId, Staging, Target, Watch, compile,
};
use stell_sandbox::probe_namespaces;

use crate::Error;
use crate::evidence::prompt_digest;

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
    pub watch: Watch,
    pub author: Author,
    pub force_overwrite: Vec<PathBuf>,
    pub prompt_file: Option<PathBuf>,
    pub staging: Staging,
    /// Whether a connection may wait for an approval.
    pub asks: bool,
    /// What its events go on with, once its sandbox is on record.
    pub events: Vec<Event>,
    /// Where stell's own words go while it lasts, and a tool's output.
    pub tell: fn(&str),
    pub show: fn(&str),
    /// Whether standard output is stell's, so that the command's goes to standard error.
    pub keeps_stdout: bool,
}

impl Request {
    /// An ordinary run of no command in particular.
    pub(crate) fn any(backend: Backend) -> Self {
        Self {
            backend,
            argv: Vec::new(),
            supervised: true,
            watch: Watch::Changes,
            author: Author::default(),
            force_overwrite: Vec::new(),
            prompt_file: None,
            staging: Staging::Live,
            asks: true,
            events: Vec::new(),
            tell: |_| (),
            show: |_| (),
            keeps_stdout: false,
        }
    }
}

/// A policy compiled for this host.
#[derive(Debug)]
pub(crate) struct Run {
    pub policy: Policy,
    pub request: Request,
    pub target: Target,
    pub plan: Arc<Plan>,
    /// On an open network, where each credential route listens on the host.
    pub route_doors: Vec<TcpListener>,
    /// The digest of the prompt file.
    pub prompt: Option<String>,
    /// Why the plan is not the one that was asked for.
    concessions: Vec<String>,
}

impl Run {
    /// Compiles on the assumption that namespaces work, which [`Run::spawn`] then finds out.
    pub(crate) fn new(policy: Policy, request: Request) -> Result<Self, Error> {
        let backend =
            if request.backend == Backend::Auto { Backend::Mount } else { request.backend };
        let program = request.argv.first().map(Into::into);
        let id = new_id().map_err(Error::failed)?;
        let mut target =
            stell_sandbox::target(&policy, backend, id, program, request.supervised, request.watch);
        (target.staging, target.asks) = (request.staging.clone(), request.asks);
        let (routes, mut route_doors) = (&policy.manifest.routes, Vec::new());
        if !routes.is_empty() {
            target.secret =
                random_text::<16>().step("draw a stand-in key").map_err(Error::failed)?;
        }
        for _ in routes.iter().filter(|_| policy.manifest.network == Network::Open) {
            let door = stell_net::listen_on_host(0).map_err(Error::failed)?;
            let address = door.local_addr().step("listen on loopback").map_err(Error::failed)?;
            target.route_ports.push(address.port());
            route_doors.push(door);
        }
        let plan = compile(&policy, &target).map_err(Error::refused)?;
        route_doors.truncate(plan.gateway.routes.len());
        let prompt =
            request.prompt_file.as_ref().map(|file| prompt_digest(&policy.host.cwd.join(file)));
        let prompt = prompt.transpose().map_err(Error::policy)?;
        Ok(Self {
            policy,
            request,
            target,
            plan: plan.into(),
            prompt,
            route_doors,
            concessions: Vec::new(),
        })
    }

    /// Fails if the agent's profile says that it cannot be contained, and containment is on.
    pub(crate) fn admission(&self) -> Result<(), Error> {
        let manifest = &self.policy.manifest;
        let unfit = manifest.agent.as_ref().filter(|agent| !agent.supports_containment());
        let Some(agent) = unfit.filter(|_| !manifest.containment_is_off) else { return Ok(()) };
        let message = format!(
            "the agent {} is refused: its profile says supports_containment: false",
            agent.name
        );
        Err(Error::refused(stell_policy::Error::new(message).with_hint(
            "use another agent, or turn containment off for this project: `contain_writes: false` in your config.yaml",
        )))
    }

    /// Makes sure that the backend works here, or falls back to one that does.
    pub(crate) fn checked(mut self) -> Result<Self, Error> {
        self.fall_back()?;
        Ok(self)
    }

    /// Moves to `landlock` if namespaces do not work. Says whether the plan changed.
    pub(crate) fn fall_back(&mut self) -> Result<bool, Error> {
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
        self.concede(format!("falling back to the landlock backend: {cause}")).map_err(
            |error| refuse(format!(", and {error}"), "allow unprivileged user namespaces"),
        )?;
        Ok(true)
    }

    /// Goes on without the watcher, if the policy can do without it.
    pub(crate) fn go_unwatched(&mut self, cause: &stell_policy::Error) -> Result<(), Error> {
        if std::mem::replace(&mut self.target.watch, Watch::Off) == Watch::Everything {
            return Err(Error::refused(stell_policy::Error::new(format!(
                "--explain needs the watcher: {cause}"
            ))));
        }
        self.concede(format!("going without the watcher: {cause}")).map_err(Error::refused)
    }

    fn concede(&mut self, reason: String) -> stell_policy::Result<()> {
        let mut plan = compile(&self.policy, &self.target)?;
        self.concessions.push(reason);
        plan.warnings.splice(..0, self.concessions.iter().cloned());
        self.plan = plan.into();
        Ok(())
    }
}

pub(crate) fn new_id() -> stell_policy::Result<RunId> {
    random_text::<6>().step("draw a run id")?.parse()
}

/// `N` random bytes, in hexadecimal.
pub(crate) fn random_text<const N: usize>() -> std::io::Result<String> {
    let mut random = [0; N];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex(&random))
}
