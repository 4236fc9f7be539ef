//! The command line's grammar.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use stell_ledger::Author;
use stell_policy::{Backend, Flags, Limits, Network, Preset, Syscalls, parse_duration};

use crate::run::Request;

macro_rules! examples {
    ($($words:literal),+) => { concat!("Examples:", $("\n  stell ", $words),+) };
}

/// A sandbox for AI coding agents: the kernel decides what a command can touch.
#[derive(Parser)]
#[command(name = "stell", version, after_help = examples!("run -- claude", "diff", "undo"), max_term_width = 100)]
pub(super) struct Cli {
    /// Select the project from DIR; the command's working folder stays as it is
    #[arg(short = 'C', long, global = true, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Action {
    /// Run a command in the sandbox
    #[command(after_help = examples!("run -- claude", "run --protect 'migrations/**' --allow-host example.com -- make", "run --check 'cargo test' -- codex"))]
    Run(RunArgs),
    /// Write a starting stell.yaml
    #[command(after_help = examples!("init"))]
    Init,
    /// Say whether paths are locked, writable or outside; with none, list what is locked
    #[command(after_help = examples!("check src/auth.rs"))]
    Check {
        /// Paths, relative to DIR
        paths: Vec<PathBuf>,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Explain whether an action would be allowed, and by which rule
    #[command(after_help = examples!("why write .git/config", "why connect example.com:443"))]
    Why {
        /// The action
        question: Question,
        /// A path; a host or a socket; or a variable's name
        thing: OsString,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Show the policy, and how firmly this host can hold each guarantee
    #[command(after_help = examples!("status --preset writes"))]
    Status {
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Attack each guarantee on scratch files, and say which hold on this host
    #[command(after_help = examples!("prove", "prove --backend landlock --json"))]
    Prove(ProveArgs),
    /// Accept what the project's stell.yaml grants
    #[command(after_help = examples!("trust --yes"))]
    Trust {
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// List the project's runs, newest first
    #[command(after_help = examples!("log --json"))]
    Log,
    /// Show what a run changed, and what it was refused
    #[command(after_help = examples!("show 3f9c"))]
    Show(RunChoice),
    /// Print a run's changes as a patch
    #[command(after_help = examples!("diff --stat"))]
    Diff {
        #[command(flatten)]
        which: RunChoice,
        /// List the files with their line counts instead
        #[arg(long)]
        stat: bool,
    },
    /// Take back what a run changed
    #[command(after_help = examples!("undo", "undo 3f9c -- src/auth.rs"))]
    Undo {
        #[command(flatten)]
        which: RunChoice,
        /// Undo even what someone else has changed too
        #[arg(long)]
        force: bool,
        /// Only these paths, and what is beneath them
        #[arg(last = true)]
        paths: Vec<PathBuf>,
    },
    /// Write a staged run's changes into the project
    #[command(after_help = examples!("apply -- src"))]
    Apply {
        #[command(flatten)]
        which: RunChoice,
        /// Allow changing PATH though another author wrote it
        #[arg(long, value_name = "PATH")]
        force_overwrite: Vec<PathBuf>,
        /// Only these paths, and what is beneath them
        #[arg(last = true)]
        paths: Vec<PathBuf>,
    },
    /// Throw a staged run's changes away
    #[command(after_help = examples!("discard 3f9c"))]
    Discard(RunChoice),
    /// Run a file of steps, each as a checked transaction
    #[command(after_help = examples!("step steps.yaml"))]
    Step {
        /// A YAML or JSON list of steps
        file: PathBuf,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// List what waits for a person, or settle it
    #[command(after_help = examples!("approvals approve 81d0"))]
    Approvals {
        #[command(subcommand)]
        settle: Option<Settle>,
    },
    /// Offer confined tools over MCP, on standard input and output
    #[command(after_help = examples!("serve --timeout 5m"))]
    Serve {
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Review, approve and run sealed tools
    #[command(after_help = examples!("tool review json-format", "tool approve json-format", "tool activate json-format", "tool run json-format --input in.json --output out.json"))]
    Tool {
        #[command(subcommand)]
        action: ToolAction,
    },
    /// Check the ledger, a file against it, or an exported receipt
    #[command(after_help = examples!("verify src/auth.rs", "verify --receipt receipt.json --key alice.pub"))]
    Verify(VerifyArgs),
    /// Print a run's signed receipt
    #[command(after_help = examples!("receipt 3f9c"))]
    Receipt(RunChoice),
    /// Remove the runs that are past undo.keep or undo.max_size
    #[command(after_help = examples!("gc"))]
    Gc,
    /// Print a file that goes with an installed stell
    #[command(after_help = examples!("generate completions bash", "generate man man1"))]
    Generate {
        #[command(subcommand)]
        what: Generated,
    },
}

#[derive(Subcommand)]
pub(super) enum Generated {
    /// The AppArmor profile that lets this program use namespaces on Ubuntu
    Apparmor,
    /// Completions for a shell
    Completions { shell: clap_complete::Shell },
    /// The man page, or with DIR one for each command, written there
    Man {
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// The JSON Schema of stell.yaml
    Schema,
    /// Every command's help, as Markdown
    Reference,
}

#[derive(Args)]
pub(super) struct ProveArgs {
    #[command(flatten)]
    pub policy: PolicyArgs,
    /// Prove what `run --no-watch` promises
    #[arg(long)]
    pub no_watch: bool,
    /// How an attack makes the calls that a shell cannot
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    pub attempt: Vec<OsString>,
}

#[derive(Subcommand)]
pub(super) enum ToolAction {
    /// Copy a package, build its runtime, and show what approving it would allow
    Review {
        /// `json-format`, a reviewed package, or a package's folder
        #[arg(value_name = "NAME|DIR")]
        package: PathBuf,
    },
    /// Accept the digests that were reviewed
    Approve {
        #[command(flatten)]
        which: PackageChoice,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Let an approved or paused package run
    Activate(PackageChoice),
    /// Run a package on one input, as a job
    Run {
        #[command(flatten)]
        which: PackageChoice,
        /// The JSON to read, or - for standard input
        #[arg(long, value_name = "FILE")]
        input: PathBuf,
        /// Where the result goes, or - for standard output
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        /// Make this another request than an earlier one with the same input
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
    /// List the project's jobs, newest first, or show one with its output
    Jobs {
        /// An id, a unique prefix of one, or `last`
        job: Option<String>,
    },
    /// Stop a running job
    Cancel {
        /// An id, a unique prefix of one, or `last`
        job: String,
    },
    /// Settle the jobs whose stell died; nothing is run again
    Recover,
    /// Stop a package until it is activated again
    Pause(PackageChoice),
    /// Stop a package's digest for good
    Revoke(PackageChoice),
    /// Stop a package until it is reviewed and approved again
    Quarantine(PackageChoice),
    /// Stop a package and delete its files; its jobs stay
    Remove(PackageChoice),
    /// List the packages and their states
    List,
}

#[derive(Args)]
pub(super) struct PackageChoice {
    /// A package's name, with @VERSION or @DIGEST to insist on that one
    pub name: String,
}

#[derive(Subcommand)]
pub(super) enum Settle {
    /// Let the request go ahead, once
    Approve { id: String },
    /// Refuse it
    Deny { id: String },
}

#[derive(Args)]
pub(super) struct RunChoice {
    /// An id, a unique prefix of one, or `last`
    #[arg(default_value = "last")]
    pub run: String,
}

#[derive(Args)]
pub(super) struct VerifyArgs {
    /// Say which run last wrote this file, and whether it still matches
    pub path: Option<PathBuf>,
    /// Print the head of the verified ledger, to keep elsewhere
    #[arg(long, conflicts_with_all = ["receipt", "path"])]
    pub head: bool,
    /// Require that the ledger has this head, or has grown from it
    #[arg(long, value_name = "HEAD", conflicts_with = "receipt")]
    pub expect_head: Option<String>,
    /// Check this receipt instead of the ledger; needs no state
    #[arg(long, value_name = "FILE", requires = "key")]
    pub receipt: Option<PathBuf>,
    /// A public key, or its file, that must have signed the receipt
    #[arg(long, value_name = "PUB", requires = "receipt")]
    pub key: Vec<OsString>,
    /// Refuse any record with a lower schema version
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub min_schema: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Question {
    Read,
    Write,
    Connect,
    Env,
}

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    pub policy: PolicyArgs,
    /// Hold the changes back until `stell apply`
    #[arg(long, conflicts_with = "exec")]
    pub staged: bool,
    /// Stage the run; apply its changes if CMD passes on them, and discard them if not
    #[arg(long, value_name = "CMD", conflicts_with = "exec")]
    pub check: Vec<String>,
    /// Put this file's digest in the receipt, in place of the command line's
    #[arg(long, value_name = "FILE")]
    pub prompt_file: Option<PathBuf>,
    /// Go without the watcher: no undo, no denial report, no watched guarantees
    #[arg(long)]
    pub no_watch: bool,
    /// Also watch reads and connections, and print the policy that would have allowed them
    #[arg(long, conflicts_with_all = ["no_watch", "exec"])]
    pub explain: bool,
    /// Become the command: no watcher, no limits and no tree kill
    #[arg(long)]
    pub exec: bool,
    /// Where the host has no backend at all, run with no sandbox instead of refusing
    #[arg(long)]
    pub allow_unenforced_sandbox: bool,
    /// Print the plan, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print only errors and weakened guarantees
    #[arg(short, long)]
    pub quiet: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "dry_run")]
    pub command: Vec<OsString>,
}

macro_rules! one_of {
    ($keywords:ty) => {
        PossibleValuesParser::new(<$keywords>::NAMES).try_map(|word| word.parse::<$keywords>())
    };
}

fn backends() -> impl TypedValueParser<Value = Backend> {
    PossibleValuesParser::new(Backend::NAMES.iter().filter(|name| **name != "none"))
        .try_map(|word| word.parse::<Backend>())
}

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub(super) struct PolicyArgs {
    /// The starting policy [default: standard]
    #[arg(long, value_parser = one_of!(Preset))]
    preset: Option<Preset>,
    /// The kernel mechanisms to use
    #[arg(long, value_parser = backends(), default_value = "auto")]
    backend: Backend,
    /// Allow reading PATH
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Allow reading and writing PATH
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Make what GLOB matches in the project read-only
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// Make what GLOB matches in the project unreadable
    #[arg(long, value_name = "GLOB")]
    hide: Vec<String>,
    /// Allow connecting to the host's Unix socket at PATH
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// What the command can reach over the network
    #[arg(long, value_name = "MODE", value_parser = one_of!(Network))]
    net: Option<Network>,
    /// Allow a name, *.suffix, address or range, on ports 80 and 443 or on PORT
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<String>,
    /// Make a server inside reachable on the host's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Make a port of the host's loopback reachable inside
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    host_port: Vec<u16>,
    /// Use this agent's profile, or `none` [default: by the command's name]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Pass the variable NAME, or set it to VALUE
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// With `nested`, the command can start a sandbox of its own [default: strict]
    #[arg(long, value_name = "PROFILE", value_parser = one_of!(Syscalls))]
    syscalls: Option<Syscalls>,
    /// End the run after TIME, such as 90s or 30m
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text).map_err(hint))]
    timeout: Option<Duration>,
    /// Add the policy's `widen`; the sandbox stays on
    #[arg(long)]
    yolo: bool,
    /// Sign the receipt as NAME, who cannot change other authors' files [default: default]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| name.parse::<Author>().map_err(hint))]
    author: Option<Author>,
    /// Allow changing PATH though another author wrote it
    #[arg(long, value_name = "PATH")]
    force_overwrite: Vec<PathBuf>,
    #[command(flatten)]
    _end: EndOfHeading,
}

#[derive(Args)]
#[command(next_help_heading = None)]
struct EndOfHeading;

fn hint(error: stell_policy::Error) -> String {
    error.hint().unwrap_or_default().to_owned()
}

impl PolicyArgs {
    /// An ordinary run of no command in particular.
    pub(super) fn request(&self) -> Request {
        let (author, force_overwrite) =
            (self.author.clone().unwrap_or_default(), self.force_overwrite.clone());
        Request {
            author,
            force_overwrite,
            tell: |text| super::print::note(text),
            ..Request::any(self.backend)
        }
    }

    pub(super) fn flags(&self) -> Flags {
        let variable = |word: &OsString| {
            let mut parts = word.as_encoded_bytes().splitn(2, |byte| *byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
            (name, parts.next().map(|value| stell_policy::paths::from_bytes(value).into()))
        };
        Flags {
            preset: self.preset,
            read: self.read.clone(),
            write: self.write.clone(),
            sockets: self.socket.clone(),
            protect: self.protect.clone(),
            hide: self.hide.clone(),
            network: self.net,
            allow_hosts: self.allow_host.clone(),
            publish: self.publish.clone(),
            host_ports: self.host_port.clone(),
            agent: self.agent.clone(),

            env: self.env.iter().map(variable).collect(),
            syscalls: self.syscalls,
            limits: Limits { wall: self.timeout, ..Limits::default() },
            yolo: self.yolo,
            ..Flags::default()
        }
    }
}
