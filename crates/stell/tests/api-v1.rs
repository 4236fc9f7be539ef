//! The public API of stell 0.1.0, frozen. It compiles against that release, so if it stops
//! compiling, a program that uses the library stops too.
//!
//! Never edit this file. A release that adds to the API adds a file of its own beside it.
//!
//! Most functions here are never called: that they compile is the check. A generic parameter is
//! given a type that has only the bounds of that release, so a tighter bound fails too.
#![allow(dead_code, deprecated, clippy::all)]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stell::{
    Backend, Error, ErrorKind, Guarantee, Guarantees, Level, Network, Preset, Refusal, Syscalls,
    UnknownName,
};

/// Compiles only if the type has all of the traits, and borrows nothing.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: 'static + $($bounds)+>() {}
            check::<$type>();
        };
    };
}

/// Compiles only if the field is public and has this type. A reference would let `Deref` hide a change.
macro_rules! field {
    ($place:expr, $type:ty) => {
        let _: *mut $type = &raw mut $place;
    };
}

implements!(Error: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Display + Clone + std::error::Error);
implements!(ErrorKind: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Copy + Eq);
implements!(UnknownName: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Display + Clone + std::error::Error);
implements!(Refusal: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Display + Clone + Eq + Serialize + std::error::Error);
implements!(Guarantees: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Clone + Default + Eq + Serialize + DeserializeOwned);

/// Hidden from the documentation, but the `stell` program is built on it.
const MAIN: fn() -> std::process::ExitCode = stell::cli::main;

fn error() {
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> Option<&str> = Error::hint;
}

fn refusal(mut refusal: Refusal) {
    field!(refusal.tool, String);
    field!(refusal.gate, &'static str);
    field!(refusal.reason, String);
    field!(refusal.details, Value);
    // A field can be moved out only of a type that has no `Drop`.
    let Refusal { tool: _moved, .. } = refusal;
}

fn guarantees(guarantees: &Guarantees) {
    fn yields_levels(
        _: impl Iterator<Item = (Guarantee, Level)> + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
    ) {
    }
    let _: fn(&Guarantees, Guarantee) -> Level = Guarantees::level;
    yields_levels(guarantees.iter());
}

#[test]
fn error_kinds_keep_their_numbers() {
    use ErrorKind::{Failed, NotExecutable, NotFound, Policy, Refused};
    let kinds = [Policy, Refused, Failed, NotFound, NotExecutable];
    assert_eq!(kinds.map(|kind| kind as isize), [0, 1, 2, 3, 4]);
}

#[test]
fn guarantees_keep_their_json() {
    let form = json!({"network": "kernel", "undo": "watched"});
    let guarantees: Guarantees = serde_json::from_value(form.clone()).unwrap();
    assert_eq!(guarantees.level(Guarantee::Undo), Level::Watched);
    assert_eq!(guarantees.level(Guarantee::Signals), Level::None);
    assert_eq!(json!(guarantees), form);
}

/// Checks each value's spelling, and that they are in this order. Others may come between.
fn assert_keywords<T>(names: &'static [&'static str], values: &[(T, &str)])
where
    T: 'static + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
    T: Debug
        + Display
        + Copy
        + Ord
        + Hash
        + FromStr<Err = UnknownName>
        + Serialize
        + DeserializeOwned,
{
    for &(value, word) in values {
        assert!(names.contains(&word), "{word}");
        assert_eq!(value.to_string(), word);
        assert_eq!(word.parse::<T>().unwrap(), value);
        assert_eq!(json!(value), word);
        assert_eq!(serde_json::from_value::<T>(json!(word)).unwrap(), value);
    }
    assert!(values.is_sorted_by_key(|(value, _)| *value));
}

#[test]
fn keywords_keep_their_spelling_and_order() {
    assert_keywords(
        const { Level::NAMES },
        &[(Level::None, "none"), (Level::Watched, "watched"), (Level::Kernel, "kernel")],
    );
    assert_keywords(
        const { Guarantee::NAMES },
        &[
            (Guarantee::WriteContainment, "write_containment"),
            (Guarantee::ProtectedPaths, "protected_paths"),
            (Guarantee::MissingPaths, "missing_paths"),
            (Guarantee::Metadata, "metadata"),
            (Guarantee::HostRunFiles, "host_run_files"),
            (Guarantee::ReadConfinement, "read_confinement"),
            (Guarantee::OwnState, "own_state"),
            (Guarantee::HiddenPaths, "hidden_paths"),
            (Guarantee::ProjectSecrets, "project_secrets"),
            (Guarantee::PrivateTemp, "private_temp"),
            (Guarantee::Devices, "devices"),
            (Guarantee::Network, "network"),
            (Guarantee::HostSockets, "host_sockets"),
            (Guarantee::Environment, "environment"),
            (Guarantee::Privileges, "privileges"),
            (Guarantee::Signals, "signals"),
            (Guarantee::TreeKill, "tree_kill"),
            (Guarantee::Undo, "undo"),
            (Guarantee::ProtectedBranches, "protected_branches"),
            (Guarantee::Authorship, "authorship"),
        ],
    );
    assert_keywords(
        const { Preset::NAMES },
        &[(Preset::Lock, "lock"), (Preset::Writes, "writes"), (Preset::Standard, "standard")],
    );
    assert_keywords(
        const { Backend::NAMES },
        &[
            (Backend::Auto, "auto"),
            (Backend::Mount, "mount"),
            (Backend::Landlock, "landlock"),
            (Backend::Both, "both"),
            (Backend::Seatbelt, "seatbelt"),
            (Backend::None, "none"),
        ],
    );
    assert_keywords(
        const { Network::NAMES },
        &[(Network::Open, "open"), (Network::Allowlist, "allowlist"), (Network::None, "none")],
    );
    assert_keywords(
        const { Syscalls::NAMES },
        &[(Syscalls::Nested, "nested"), (Syscalls::Strict, "strict")],
    );
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsStr;
    use std::fs::File;
    use std::os::fd::OwnedFd;
    use std::path::Path;
    use std::process::{ChildStderr, ChildStdin, ChildStdout, ExitStatus};
    use std::time::Duration;

    use stell::{Child, Command, Gate, Output, Reply, Report, Stdio};

    use super::*;

    implements!(Child: Send + Sync + Unpin + Debug);
    implements!(Command: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug);
    implements!(Gate: Send + Unpin + UnwindSafe + Debug);
    implements!(Output: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Clone);
    implements!(Reply: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Clone);
    implements!(Report: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + Clone);
    implements!(Stdio: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + From<File> + From<OwnedFd>);

    const STREAMS: [Stdio; 3] = [Stdio::inherit(), Stdio::null(), Stdio::piped()];

    fn command<Word, Words, Place, Text, Stream>()
    where
        Word: AsRef<OsStr>,
        Words: IntoIterator<Item = Word>,
        Place: AsRef<Path>,
        Text: Into<String>,
        Stream: Into<Stdio>,
    {
        let _: fn(Word) -> Command = Command::new;
        let _: fn(&mut Command, Word) -> &mut Command = Command::arg;
        let _: fn(&mut Command, Words) -> &mut Command = Command::args;
        let _: fn(&mut Command, Place) -> &mut Command = Command::current_dir;
        let _: fn(&mut Command, Place) -> &mut Command = Command::project;
        let _: fn(&mut Command, Text, Word) -> &mut Command = Command::env;
        let _: fn(&mut Command, Text) -> &mut Command = Command::pass_env;
        let _: fn(&mut Command, Stream) -> &mut Command = Command::stdin;
        let _: fn(&mut Command, Stream) -> &mut Command = Command::stdout;
        let _: fn(&mut Command, Stream) -> &mut Command = Command::stderr;
        let _: fn(&mut Command, Preset) -> &mut Command = Command::preset;
        let _: fn(&mut Command, Backend) -> &mut Command = Command::backend;
        let _: fn(&mut Command, Place) -> &mut Command = Command::read;
        let _: fn(&mut Command, Place) -> &mut Command = Command::write;
        let _: fn(&mut Command, Place) -> &mut Command = Command::socket;
        let _: fn(&mut Command, Text) -> &mut Command = Command::protect;
        let _: fn(&mut Command, Text) -> &mut Command = Command::hide;
        let _: fn(&mut Command, Network) -> &mut Command = Command::network;
        let _: fn(&mut Command, Text) -> &mut Command = Command::allow_host;
        let _: fn(&mut Command, u16) -> &mut Command = Command::publish;
        let _: fn(&mut Command, u16) -> &mut Command = Command::host_port;
        let _: fn(&mut Command, Text) -> &mut Command = Command::agent;
        let _: fn(&mut Command, Syscalls) -> &mut Command = Command::syscalls;
        let _: fn(&mut Command, Duration) -> &mut Command = Command::timeout;
        let _: fn(&mut Command, bool) -> &mut Command = Command::watch;
        let _: fn(&mut Command, Text) -> &mut Command = Command::author;
        let _: fn(&mut Command, Place) -> &mut Command = Command::force_overwrite;
        let _: fn(&mut Command, Place) -> &mut Command = Command::prompt_file;
        let _: fn(&mut Command) -> Result<Child, Error> = Command::spawn;
        let _: fn(&mut Command) -> Result<Report, Error> = Command::status;
        let _: fn(&mut Command) -> Result<Output, Error> = Command::output;
    }

    fn child(mut child: Child) {
        let _: fn(&Child) -> &Guarantees = Child::guarantees;
        let _: fn(&mut Child) -> Result<(), Error> = Child::kill;
        let _: fn(&mut Child) -> Result<Report, Error> = Child::wait;
        let _: fn(&mut Child) -> Result<Option<Report>, Error> = Child::try_wait;
        let _: fn(Child) -> Result<Output, Error> = Child::wait_with_output;
        field!(child.stdin, Option<ChildStdin>);
        field!(child.stdout, Option<ChildStdout>);
        field!(child.stderr, Option<ChildStderr>);
        let Child { stdout: _moved, .. } = child;
    }

    fn report(mut report: Report) {
        field!(report.status, ExitStatus);
        field!(report.timed_out, bool);
        field!(report.run_id, String);
        field!(report.manifest_digest, String);
        field!(report.backend, Backend);
        field!(report.guarantees, Guarantees);
        field!(report.dropped_variables, usize);
        field!(report.files_changed, usize);
        field!(report.warnings, Vec<String>);
        let Report { warnings: _moved, .. } = report;
    }

    fn output(mut output: Output) {
        field!(output.report, Report);
        field!(output.stdout, Vec<u8>);
        field!(output.stderr, Vec<u8>);
        let Output { stdout: _moved, .. } = output;
    }

    fn gate<Place: AsRef<Path>>() {
        let _: fn(Place) -> Result<Gate, Error> = Gate::open;
        let _: fn(&Gate) -> Vec<Value> = Gate::tools;
        let _: fn(&mut Gate, &str, &Value) -> Result<Reply, Refusal> = Gate::call;
        let _: fn(&mut Gate) = Gate::begin_step;
    }

    fn reply(mut reply: Reply) {
        field!(reply.ok, bool);
        field!(reply.text, String);
        let Reply { text: _moved, .. } = reply;
    }
}
