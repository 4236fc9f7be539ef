//! The command line's grammar.

macro_rules! examples {
    ($($words:literal),+) => { concat!("Examples:", $("\n  stell ", $words),+) };
}

mod policy;
mod tool;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub(super) use policy::PolicyArgs;
pub(super) use tool::ToolAction;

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
    /// Stage the run; apply its changes if CMD passes on them, and keep them as rejected if not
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
