//! `stell run`.

use stell_policy::{Backend, Flags, Plan, Staging, Watch};
use stell_sandbox::Foreground;

use super::args::RunArgs;
use super::{FINE, NEGATIVE, NOT_RUN, Shared, plan, print, stage, summary};
use crate::run::{Request, Run};
use crate::supervision::{Supervised, exit_code};
use crate::{Error, ErrorKind};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const INHERITED: [Option<std::os::fd::OwnedFd>; 3] = [None, None, None];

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
        let error = stell_policy::Error::new(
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
    if args.exec {
        // Once this process has entered a namespace there is no falling back.
        let run = if run.request.backend == Backend::Auto { run.checked()? } else { run };
        announce(&run.plan);
        return Err(run.exec());
    }

    let foreground = Foreground::take().map_err(Error::failed)?;
    let (code, ended) = execute(run, &foreground, announce, args.quiet)?;
    if ended.run.plan.overlays.is_empty() {
        return Ok(code);
    }
    let check = |checking| execute(checking, &foreground, |_| (), args.quiet).map(|(code, _)| code);
    stage::conclude(&ended.run, code, &args.check, args.quiet, check)
}

/// Runs it to its end, and sums it up.
fn execute(
    run: Run,
    foreground: &Foreground,
    announce: impl FnMut(&Plan),
    quiet: bool,
) -> Result<(u8, Supervised), Error> {
    let explains = run.request.watch == Watch::Everything;
    let mut supervised = run.spawn(&INHERITED, Some(foreground), announce)?;
    let outcome = foreground.wait(&mut supervised.running);
    if outcome.timed_out {
        print::note(format_args!(
            "timed out after {:?}",
            supervised.run.plan.wall.unwrap_or_default()
        ));
    }
    // The command has run, so its code stands even if the books cannot be closed.
    if let Ok(review) = supervised.finish(outcome).inspect_err(print::error) {
        summary::print(&review, quiet);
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
