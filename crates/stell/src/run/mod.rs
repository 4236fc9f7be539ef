//! One run, from its policy to a plan that this host can enforce. The library and the command line both go through here.
//!
//! The plan is then carried out by `supervision` with its `watcher` on Linux, and by `plain` elsewhere.

#[cfg(unix)]
pub(crate) mod agent;
#[cfg(unix)]
pub(crate) mod asking;
pub(crate) mod authorship;
#[cfg(unix)]
pub(crate) mod network;
pub(crate) mod plain;
#[cfg(target_os = "linux")]
pub(crate) mod staging;
#[cfg(target_os = "linux")]
pub(crate) mod supervision;
#[cfg(target_os = "linux")]
pub(crate) mod watcher;

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use stell_base::text::hex;
use stell_base::{Context, Host, RunId};
use stell_ledger::{Author, Event};
use stell_plan::{ABI_ALONE, Backend, Network, Plan, Staging, Target, Watch};
use stell_policy::{Flags, Policy, compile};

use crate::Error;
use crate::evidence::prompt_digest;

const TIMED_OUT: u8 = 124;
/// What `run` exits with when stell refuses or fails, so as not to pass for the command's own code.
pub(crate) const NOT_RUN: u8 = 125;

/// What `stell run` exits with after its command has ended so.
pub(crate) fn exit_code(status: ExitStatus, timed_out: bool) -> u8 {
    let own = status.code().unwrap_or_else(|| 128 + signal_of(status).unwrap_or_default());
    // Windows has wider codes, and a failure must not turn into 0.
    if timed_out { TIMED_OUT } else { u8::try_from(own).unwrap_or(u8::MAX) }
}

pub(crate) fn signal_of(_status: ExitStatus) -> Option<i32> {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::signal(&_status);
    #[cfg(not(unix))]
    None
}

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
    /// Whether it may go ahead with no sandbox, on a host that has no backend.
    pub allows_unenforced: bool,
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
            allows_unenforced: false,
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
    /// Where the gateway's doors listen, if the command has no network of its own.
    pub host_doors: Vec<TcpListener>,
    /// Why the host does not allow the best backend, with the remedy as its hint.
    pub obstacle: Option<stell_base::Error>,
    /// The digest of the prompt file.
    pub prompt: Option<String>,
    /// Why the plan is not the one that was asked for.
    concessions: Vec<String>,
}

impl Run {
    /// Compiles on the assumption that the best backend works, which [`Run::checked`] or the launch then finds out.
    pub(crate) fn new(policy: Policy, request: Request) -> Result<Self, Error> {
        let backend = match request.backend {
            Backend::Auto if cfg!(target_os = "macos") => Backend::Seatbelt,
            Backend::Auto => Backend::Mount,
            Backend::None => {
                return Err(Error::refused(stell_base::Error::new(
                    "`none` is not a backend that can be chosen",
                )));
            }
            chosen => chosen,
        };
        let mut target = Target::new(&policy.host, backend, new_id().map_err(Error::failed)?);
        #[cfg(target_os = "linux")]
        stell_sandbox::measure(&mut target, policy.manifest.limits);
        (target.supervised, target.program) =
            (request.supervised, request.argv.first().map(Into::into));
        target.watch = if backend == Backend::Seatbelt { Watch::Off } else { request.watch };
        (target.staging, target.asks) = (request.staging.clone(), request.asks);
        if !policy.manifest.routes.is_empty() {
            target.secret =
                random_text::<16>().step("draw a stand-in key").map_err(Error::failed)?;
        }
        let (plan, host_doors) =
            compile_with_doors(&policy, &mut target).map_err(Error::refused)?;
        let prompt =
            request.prompt_file.as_ref().map(|file| prompt_digest(&policy.host.cwd.join(file)));
        let prompt = prompt.transpose().map_err(Error::policy)?;
        Ok(Self {
            policy,
            request,
            target,
            plan: plan.into(),
            prompt,
            host_doors,
            obstacle: None,
            concessions: Vec::new(),
        })
    }

    /// One that starts no command, and so has only the policy's rules about files.
    pub(crate) fn for_file_rules(policy: Policy, request: Request) -> Result<Self, Error> {
        let plan = stell_policy::compile_file_rules(&policy).map_err(Error::refused)?;
        Ok(Self {
            target: Target::new(&policy.host, plan.backend, new_id().map_err(Error::failed)?),
            plan: plan.into(),
            policy,
            request,
            prompt: None,
            host_doors: Vec::new(),
            obstacle: None,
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
        Err(Error::refused(stell_base::Error::new(message).with_hint(
            "use another agent, or turn containment off for this project: `contain_writes: false` in your config.yaml",
        )))
    }

    /// Makes sure that the backend works here, or falls back to one that does.
    pub(crate) fn checked(mut self) -> Result<Self, Error> {
        self.fall_back()?;
        self.check_watcher().map(|()| self)
    }

    pub(crate) fn check_watcher(&mut self) -> Result<(), Error> {
        #[cfg(target_os = "linux")]
        if let Some(Err(cause)) =
            (self.plan.watch != Watch::Off).then(stell_sandbox::probe_listener)
        {
            self.go_unwatched(&cause)?;
        }
        Ok(())
    }

    /// Moves to the next backend if namespaces do not work. Says whether the plan changed.
    pub(crate) fn fall_back(&mut self) -> Result<bool, Error> {
        let Some(cause) = self.obstacle_to_backend() else { return Ok(false) };
        let (remedy, backend) = (cause.hint().unwrap_or_default().to_owned(), self.plan.backend);
        let refuse = |detail: String, more: &str| {
            let message =
                format!("this host does not allow the {backend} backend: {cause}{detail}");
            Error::refused(stell_base::Error::new(message).with_hint(format!("{remedy}{more}")))
        };
        self.obstacle = Some(cause.clone());
        let has_landlock = self.target.landlock_abi >= ABI_ALONE;
        let next = match self.request.backend {
            Backend::Auto if has_landlock => Backend::Landlock,
            Backend::Auto if self.request.allows_unenforced => Backend::None,
            Backend::Auto => {
                let detail = if cfg!(target_os = "linux") {
                    "; and this kernel lacks Landlock 2"
                } else {
                    ""
                };
                return Err(refuse(
                    detail.into(),
                    "\nhint: --allow-unenforced-sandbox runs the command with no sandbox at all",
                ));
            }
            _ => {
                return Err(refuse(
                    String::new(),
                    if has_landlock { "\nhint: or use --backend landlock" } else { "" },
                ));
            }
        };
        self.target.backend = next;
        let reason = if next == Backend::None {
            self.target.watch = Watch::Off;
            format!("this host has no backend: {cause}")
        } else {
            format!("falling back to the landlock backend: {cause}; `stell status` has the remedy")
        };
        self.concede(reason).map_err(|error| refuse(format!("; and {error}"), ""))?;
        Ok(true)
    }

    fn obstacle_to_backend(&self) -> Option<stell_base::Error> {
        let backend = self.plan.backend;
        match backend {
            Backend::None => None,
            Backend::Seatbelt => crate::run::plain::seatbelt::find().err(),
            #[cfg(target_os = "linux")]
            _ => self
                .plan
                .mounts()
                .then(|| stell_sandbox::probe_namespaces(&self.policy.host))?
                .err(),
            #[cfg(not(target_os = "linux"))]
            _ => Some(stell_base::Error::new("it needs Linux").with_hint(
                match std::env::consts::OS {
                    "windows" => "run stell inside WSL 2, which `wsl --install` sets up",
                    "macos" => "use --backend seatbelt",
                    _ => "run stell in a Linux virtual machine",
                },
            )),
        }
    }

    /// Goes on without the watcher, if the policy can do without it.
    pub(crate) fn go_unwatched(&mut self, cause: &stell_base::Error) -> Result<(), Error> {
        if std::mem::replace(&mut self.target.watch, Watch::Off) == Watch::Everything {
            return Err(Error::refused(stell_base::Error::new(format!(
                "--explain needs the watcher: {cause}"
            ))));
        }
        self.concede(format!("going without the watcher: {cause}")).map_err(Error::refused)
    }

    fn concede(&mut self, reason: String) -> stell_base::Result<()> {
        let mut plan;
        (plan, self.host_doors) = compile_with_doors(&self.policy, &mut self.target)?;
        self.concessions.push(reason);
        plan.warnings.splice(..0, self.concessions.iter().cloned());
        self.plan = plan.into();
        Ok(())
    }
}

/// A door on the host is opened first, so that the plan can have its port.
fn compile_with_doors(
    policy: &Policy,
    target: &mut Target,
) -> stell_base::Result<(Plan, Vec<TcpListener>)> {
    let (manifest, mut doors) = (&policy.manifest, Vec::new());
    let is_on_host = manifest.network == Network::Open
        || matches!(target.backend, Backend::Landlock | Backend::Seatbelt);
    let most = manifest.routes.len() + usize::from(manifest.network == Network::Allowlist);
    target.door_ports.clear();
    for _ in (0..most).filter(|_| is_on_host) {
        let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).step("listen on loopback")?;
        target.door_ports.push(door.local_addr().step("listen on loopback")?.port());
        doors.push(door);
    }
    let plan = compile(policy, target)?;
    doors.truncate(plan.gateway.doors.len());
    Ok((plan, doors))
}

pub(crate) fn new_id() -> stell_base::Result<RunId> {
    random_text::<6>().step("draw a run id")?.parse()
}

/// `N` random bytes, in hexadecimal.
pub(crate) fn random_text<const N: usize>() -> std::io::Result<String> {
    stell_base::state::random::<N>().map(|bytes| hex(&bytes))
}
