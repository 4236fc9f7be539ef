//! A running command, and what is known once it ends.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::{ChildStderr, ChildStdin, ChildStdout, ExitStatus};

use stell_base::Context;
use stell_sandbox::Outcome;

use crate::run::supervision::Supervised;
use crate::{Backend, Error, Guarantees};

/// A command running in a sandbox. Unlike [`std::process::Child`], dropping it kills the command
/// and everything that the command started.
#[derive(Debug)]
#[non_exhaustive]
pub struct Child {
    /// The command's input, if it is piped.
    pub stdin: Option<ChildStdin>,
    /// Its output, if it is piped.
    pub stdout: Option<ChildStdout>,
    /// Its error output, if it is piped.
    pub stderr: Option<ChildStderr>,
    supervised: Supervised,
    report: Option<Result<Report, Error>>,
}

/// How a run ended, and what held while it ran.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The command's own status.
    pub status: ExitStatus,
    /// Whether it was ended for running out of time.
    pub timed_out: bool,
    /// The run's id, which the command saw as `STELL_RUN_ID`.
    pub run_id: String,
    /// The SHA-256 of the resolved policy, in hexadecimal.
    pub manifest_digest: String,
    /// The backend that was used. Never [`Backend::Auto`].
    pub backend: Backend,
    /// How firmly each guarantee held.
    pub guarantees: Guarantees,
    /// How many of the caller's variables were kept from the command.
    pub dropped_variables: usize,
    /// How many files it changed. `stell show`, `diff` and `undo` take the run's id.
    pub files_changed: usize,
    /// What the checks at its end found, and rules and guarantees that were weaker than they look, in words for the user.
    pub warnings: Vec<String>,
}

/// A [`Report`], with what the command printed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// How the run ended.
    pub report: Report,
    /// The command's output.
    pub stdout: Vec<u8>,
    /// Its error output.
    pub stderr: Vec<u8>,
}

impl Child {
    pub(crate) fn new(
        supervised: Supervised,
        [stdin, stdout, stderr]: [Option<OwnedFd>; 3],
    ) -> Self {
        let (stdin, stdout, stderr) =
            (stdin.map(Into::into), stdout.map(Into::into), stderr.map(Into::into));
        Self { stdin, stdout, stderr, supervised, report: None }
    }

    /// How firmly each guarantee holds.
    pub fn guarantees(&self) -> &Guarantees {
        &self.supervised.run.plan.guarantees
    }

    /// Kills the command and everything that it started.
    pub fn kill(&mut self) -> Result<(), Error> {
        self.supervised.running.kill();
        Ok(())
    }

    /// Closes the command's input, and waits until it and everything that it started have ended.
    pub fn wait(&mut self) -> Result<Report, Error> {
        self.stdin = None;
        let outcome = self.supervised.running.wait();
        self.report(outcome)
    }

    /// The report, if the run has ended.
    pub fn try_wait(&mut self) -> Result<Option<Report>, Error> {
        self.supervised.running.try_wait().map(|outcome| self.report(outcome)).transpose()
    }

    /// [`Child::wait`], collecting the output that is piped.
    pub fn wait_with_output(mut self) -> Result<Output, Error> {
        fn drain(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
            let mut bytes = Vec::new();
            pipe.map_or(Ok(0), |mut pipe| pipe.read_to_end(&mut bytes)).map(|_| bytes)
        }
        self.stdin = None;
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        let drained = std::thread::scope(|scope| {
            let stderr = std::thread::Builder::new().spawn_scoped(scope, || drain(stderr))?;
            io::Result::Ok((drain(stdout)?, stderr.join().expect("reading a pipe does not panic")?))
        });
        let (stdout, stderr) = drained.step("read the command's output").map_err(Error::failed)?;
        Ok(Output { report: self.wait()?, stdout, stderr })
    }

    fn report(&mut self, outcome: Outcome) -> Result<Report, Error> {
        let finish = || {
            let review = self.supervised.finish(outcome)?;
            let (mut ending, unrecorded) = (review.finished.ending, review.unrecorded);
            ending.findings.extend(unrecorded.map(|error| error.to_string()));
            let run = &self.supervised.run;
            Ok(Report {
                status: outcome.status,
                timed_out: outcome.timed_out,
                run_id: run.target.run.to_string(),
                manifest_digest: run.policy.manifest_digest(),
                backend: run.plan.backend,
                guarantees: run.plan.guarantees.clone(),
                dropped_variables: run.plan.dropped_variables,
                files_changed: ending.files_changed,
                warnings: run.plan.warnings.iter().cloned().chain(ending.findings).collect(),
            })
        };
        self.report.get_or_insert_with(finish).clone()
    }
}
