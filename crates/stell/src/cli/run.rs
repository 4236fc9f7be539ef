//! `stell run`.

use stell_plan::{Backend, Plan, Staging, Watch};
use stell_policy::Flags;
#[cfg(target_os = "linux")]
use stell_sandbox::Foreground;

use super::args::RunArgs;
use super::{FINE, NEGATIVE, NOT_RUN, Shared, plan, print, summary};
#[cfg(target_os = "linux")]
use crate::run::supervision::{Supervised, exit_code};
use crate::run::{Request, Run};
use crate::{Error, ErrorKind};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub(super) fn run(shared: &Shared, args: RunArgs) -> u8 {
    let dry_run = args.dry_run;
    attempt(shared, args).inspect_err(print::error).unwrap_or_else(|error| match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        ErrorKind::NotExecutable => NOT_EXECUTABLE,
        ErrorKind::Refused if dry_run => NEGATIVE,
        _ => NOT_RUN,
    })
}

fn attempt(shared: &Shared, args: RunArgs) -> Result<u8, Error> {
    if shared.json && !args.dry_run {
        let error = stell_base::Error::new(
            "--json needs --dry-run: during a run the output is the command's",
        );
        return Err(Error::policy(
            error.with_hint("drop --json, or put it after `--` if it is for the command"),
        ));
    }
    let watch = match (args.exec || args.no_watch, args.explain) {
        (true, _) => Watch::Off,
        (false, true) => Watch::Everything,
        (false, false) => Watch::Changes,
    };
    let flags = Flags { program: args.command.first().map(Into::into), ..args.policy.flags() };
    let request = Request {
        argv: args.command,
        supervised: !args.exec,
        watch,
        allows_unenforced: args.allow_unenforced_sandbox,
        prompt_file: args.prompt_file,
        staging: if args.staged || !args.check.is_empty() {
            Staging::Overlay { over: None }
        } else {
            Staging::Live
        },
        ..args.policy.request()
    };
    let policy = if args.dry_run { shared.policy(&flags) } else { shared.recovered_policy(&flags) };
    let run = Run::new(policy?, request)?;
    let mut said = std::collections::HashSet::new();
    let mut announce = |plan: &Plan| {
        plan.warnings.iter().filter(|text| said.insert(text.to_string())).for_each(print::warning);
        plan.notes
            .iter()
            .filter(|text| !args.quiet && said.insert(text.to_string()))
            .for_each(print::note);
    };

    if args.dry_run {
        run.admission()?;
        let run = run.checked()?;
        announce(&run.plan);
        plan::dry_run(&run, shared.json);
        return Ok(FINE);
    }
    // A supervised launch on Linux finds out by doing, but warnings must be about the plan that runs.
    // Once `--exec` has entered a namespace there is no falling back.
    let must_know = match args.exec {
        true => run.request.backend == Backend::Auto,
        false => !run.plan.warnings.is_empty(),
    };
    let may_change = must_know || run.request.allows_unenforced;
    let run = if may_change || run.is_plain() || !cfg!(target_os = "linux") {
        run.checked()?
    } else {
        run
    };
    #[cfg(target_os = "linux")]
    if !run.is_plain() {
        return confined(run, announce, &args.check, args.quiet);
    }
    announce(&run.plan);
    let ended = run.run_plain()?;
    if ended.timed_out {
        note_timeout(&run);
    }
    summary::print_denials(if args.quiet { &[] } else { &ended.denials });
    ended.findings.iter().for_each(print::warning);
    Ok(ended.exit_code)
}

fn note_timeout(run: &Run) {
    print::note(format_args!("timed out after {:?}", run.plan.wall.unwrap_or_default()));
}

/// Runs it under one of Linux's backends, and then its `checks`.
#[cfg(target_os = "linux")]
fn confined(
    run: Run,
    mut announce: impl FnMut(&Plan),
    checks: &[String],
    quiet: bool,
) -> Result<u8, Error> {
    if !run.request.supervised {
        announce(&run.plan);
        return Err(run.exec());
    }
    let foreground = Foreground::take().map_err(Error::failed)?;
    let (code, ended) = execute(run, &foreground, announce, quiet)?;
    if ended.run.plan.overlays.is_empty() {
        return Ok(code);
    }
    let check = |checking| execute(checking, &foreground, |_| (), quiet).map(|(code, _)| code);
    super::stage::conclude(&ended.run, code, checks, quiet, check)
}

/// Runs it to its end, and sums it up.
#[cfg(target_os = "linux")]
fn execute(
    run: Run,
    foreground: &Foreground,
    announce: impl FnMut(&Plan),
    quiet: bool,
) -> Result<(u8, Supervised), Error> {
    let explains = run.request.watch == Watch::Everything;
    let mut supervised = run.spawn(&[None, None, None], Some(foreground), announce)?;
    let outcome = foreground.wait(&mut supervised.running);
    if outcome.timed_out {
        note_timeout(&supervised.run);
    }
    // The command has run, so its code stands even if the books cannot be closed.
    if let Ok(review) = supervised.finish(outcome).inspect_err(print::error) {
        summary::print(&review.finished.ending, quiet);
        review.unrecorded.iter().cloned().map(Error::failed).for_each(|error| print::error(&error));
        match explains.then(|| review.suggestions.to_yaml()).as_deref() {
            None => {}
            Some("") => print::note("there is nothing to add to stell.yaml"),
            Some(yaml) => print::err(&format!(
                "stell: these lines in stell.yaml would have let the command through:\n{yaml}"
            )),
        }
    }
    Ok((exit_code(outcome), supervised))
}
