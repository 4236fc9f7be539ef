//! The command line. It is public only so that `main.rs` can call it, and is no part of the API.

mod args;
mod ask;
#[cfg(target_os = "linux")]
mod confined;
#[cfg(target_os = "linux")]
mod diff;
mod generate;
#[cfg(target_os = "linux")]
mod history;
mod place;
mod plan;
mod print;
#[cfg(unix)]
mod prove;
mod run;
#[cfg(target_os = "linux")]
mod serve;
mod setup;
mod shared;
#[cfg(target_os = "linux")]
mod stage;
#[cfg(target_os = "linux")]
mod step;
mod summary;
mod terminal;
#[cfg(target_os = "linux")]
mod tool;
#[cfg(target_os = "linux")]
mod undo;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use stell_engine::{Error, NOT_RUN};

use args::{Action, Cli};
use shared::{BAD_INPUT, FINE, Shared};

/// Runs the `stell` program.
pub fn main() -> ExitCode {
    let Cli { dir, json, action } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage(&error).into(),
    };
    let shared = Shared { dir, json };
    let failed = if matches!(action, Action::Run(_)) { NOT_RUN } else { BAD_INPUT };
    let result = match action {
        Action::Run(args) => Ok(run::run(&shared, args)),
        Action::Init => setup::init(&shared),
        Action::Trust { yes } => setup::trust(&shared, yes),
        Action::Check { paths, policy } => ask::check(&shared, &paths, &policy),
        Action::Why { question, thing, policy } => ask::why(&shared, question, &thing, &policy),
        Action::Status { policy } => plan::status(&shared, &policy),
        #[cfg(unix)]
        Action::Prove(args) => prove::prove(&shared, &args),
        Action::Verify(args) => verify::verify(&shared, &args).map_err(Error::Failed),
        Action::Receipt(which) => verify::receipt(&shared, &which.run).map_err(Error::Failed),
        Action::Generate { what } => generate::generate(what).map_err(Error::Failed),
        other => on_linux(&shared, other),
    };
    let code = result.inspect_err(print::error).unwrap_or(failed);
    match print::deferred_failure() {
        Some(error) => {
            print::error(error);
            failed.into()
        }
        None => code.into(),
    }
}

/// The commands that rest on the journal, or on namespaces.
#[cfg(target_os = "linux")]
fn on_linux(shared: &Shared, action: Action) -> Result<u8, Error> {
    match action {
        Action::Log => history::log(shared).map_err(Error::Failed),
        Action::Show(which) => history::show(shared, &which.run).map_err(Error::Failed),
        Action::Diff { which, stat } => diff::diff(shared, &which.run, stat).map_err(Error::Failed),
        Action::Undo { which, force, paths } => {
            undo::undo(shared, &which.run, &paths, force).map_err(Error::Failed)
        }
        Action::Apply { which, force_overwrite, paths } => {
            stage::apply(shared, &which.run, &paths, &force_overwrite)
        }
        Action::Discard(which) => stage::discard(shared, &which.run),
        Action::Step { file, policy } => step::step(shared, &file, &policy),
        Action::Approvals { settle } => step::approvals(shared, settle).map_err(Error::Failed),
        Action::Serve { policy } => serve::serve(shared, &policy),
        Action::Tool { action } => Ok(tool::tool(shared, action)),
        Action::Gc => history::gc(shared),
        _ => unreachable!("`main` has the others"),
    }
}

#[cfg(not(target_os = "linux"))]
fn on_linux(_: &Shared, _: Action) -> Result<u8, Error> {
    let hint = if cfg!(windows) {
        "run stell inside WSL 2"
    } else {
        "run stell in a Linux virtual machine"
    };
    Err(Error::Refused(
        stell_base::Error::new("this command is blocked here: it needs Linux").with_hint(hint),
    ))
}

fn usage(error: &clap::Error) -> u8 {
    let _ = error.print();
    let matches = || Cli::command().ignore_errors(true).try_get_matches();
    if !error.use_stderr() {
        FINE
    } else if matches().is_ok_and(|matches| matches.subcommand_name() == Some("run")) {
        NOT_RUN
    } else {
        BAD_INPUT
    }
}
