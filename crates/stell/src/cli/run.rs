//! `stell run`.

use stell_policy::{Backend, Flags, Plan, Watch};
use stell_sandbox::Foreground;

use super::args::RunArgs;
use super::{FINE, NEGATIVE, NOT_RUN, Shared, plan, print, summary};
use crate::run::{Request, Run};
use crate::supervision::exit_code;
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
        ..args.policy.request()
    };
    let run = Run::new(shared.policy(&flags)?, request)?;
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
    let mut supervised = run.spawn(&INHERITED, Some(&foreground), announce)?;
    let outcome = foreground.wait(&mut supervised.running);
    if outcome.timed_out {
        print::note(format_args!(
            "timed out after {:?}",
            supervised.run.plan.wall.unwrap_or_default()
        ));
    }
    // The command has run, so its code stands even if the books cannot be closed.
    if let Ok(review) = supervised.finish(outcome).inspect_err(print::error) {
        summary::print(&review, args.quiet);
        review.unrecorded.iter().cloned().map(Error::failed).for_each(|error| print::error(&error));
        match args.explain.then(|| review.suggestions.to_yaml()).as_deref() {
            None => {}
            Some("") => print::note("there is nothing to add to stell.yaml"),
            Some(yaml) => print::err(&format!(
                "stell: these lines in stell.yaml would have let the command through:\n{yaml}"
            )),
        }
    }
    Ok(exit_code(outcome))
}
