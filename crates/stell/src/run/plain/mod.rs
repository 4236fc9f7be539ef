//! A run whose command is an ordinary child process: under Seatbelt, or with no sandbox at all.
//! It has a record, a deadline and a gateway, but no watcher, and nothing kills its tree.

pub(crate) mod seatbelt;

use std::io::ErrorKind as Io;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use stell_base::leftovers::TempFolder;
use stell_base::text::shown;
use stell_base::{Context, Result};
use stell_plan::{Backend, Denied};

use crate::run::{Run, exit_code};
use crate::{Error, ErrorKind};

/// How such a run ended.
#[derive(Default)]
pub(crate) struct Ended {
    pub exit_code: u8,
    pub timed_out: bool,
    pub denials: Vec<Denied>,
    pub findings: Vec<String>,
}

impl Run {
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.plan.backend, Backend::Seatbelt | Backend::None)
    }

    /// Runs the command to its end, with this process's streams and signals.
    pub(crate) fn run_plain(&self) -> Result<Ended, Error> {
        self.admission()?;
        let (plan, redactor) = (&self.plan, self.redactor());
        let _temp = self.furnish().map_err(Error::failed)?;
        let mut argv = plan.command(&self.request.argv);
        let mut command = match plan.backend {
            Backend::Seatbelt => seatbelt::proven_command(self).map_err(Error::refused)?,
            _ => Command::new(argv.next().expect("a command has a first word")),
        };
        command.args(argv).env_clear().envs(&plan.env).current_dir(&plan.cwd);
        // So that `stell undo` does not take an earlier run for the last.
        #[cfg(target_os = "linux")]
        let journal = self.begin_journal(&redactor)?;
        let evidence = self.begin_evidence(redactor, None).map_err(Error::failed)?;
        let ended = self.attend(command, &evidence);
        let code = ended.as_ref().map_or(crate::run::NOT_RUN, |ended| ended.exit_code);
        #[cfg(target_os = "linux")]
        let _ = journal
            .finish(stell_changes::Ending { exit_code: Some(code), ..<_>::default() }, |_| None);
        let problems = [evidence.close(code).err(), stell_policy::conclude(plan).err()];
        ended.map(|mut ended| {
            ended.findings.extend(problems.iter().flatten().map(ToString::to_string));
            ended
        })
    }

    /// Makes what the plan expects to find on disk.
    fn furnish(&self) -> Result<TempFolder> {
        stell_policy::prepare(&self.plan, &self.policy.host)?;
        #[cfg(unix)]
        stell_policy::furnish_private_folders(&self.plan, &self.policy.host)?;
        TempFolder::create(&self.target.temp)
    }

    /// Runs `command`, and meanwhile serves its network and its agent's files.
    fn attend(
        &self,
        command: Command,
        evidence: &crate::evidence::Evidence,
    ) -> Result<Ended, Error> {
        #[cfg(unix)]
        let (courier, network) = {
            let mut network =
                crate::run::network::Network::prepare(self, evidence.recorder.clone())
                    .map_err(Error::failed)?;
            let start = |it: &mut crate::run::network::Network| {
                it.start(self, Vec::new(), |_| Err(Io::Unsupported.into()))
            };
            network.iter_mut().try_for_each(start).map_err(Error::failed)?;
            (crate::run::agent::Courier::start(&self.plan).map_err(Error::failed)?, network)
        };
        let (status, timed_out) = self.wait_for(command)?;
        let mut ended =
            Ended { exit_code: exit_code(status, timed_out), timed_out, ..Ended::default() };
        #[cfg(unix)]
        {
            let report = network.map(crate::run::network::Network::finish).unwrap_or_default();
            (ended.denials, ended.findings) = (report.denials, report.findings);
            ended.findings.extend(courier.into_iter().flat_map(crate::run::agent::Courier::finish));
            ended.findings.extend(crate::run::agent::remove_planted_links(&self.plan));
        }
        ended.findings.extend(
            evidence.note_reaped(status, timed_out, 0).err().map(|error| error.to_string()),
        );
        Ok(ended)
    }

    /// The command's status, and whether it ran out of time.
    fn wait_for(&self, mut command: Command) -> Result<(ExitStatus, bool), Error> {
        let arrived = take_signals().step("take over signals").map_err(Error::failed)?;
        let mut child = command.spawn().map_err(|error| {
            let kind = if error.kind() == Io::NotFound {
                ErrorKind::NotFound
            } else {
                ErrorKind::NotExecutable
            };
            let error = Err::<(), _>(error)
                .step(&format!("execute {}", shown(&self.request.argv[0])))
                .unwrap_err();
            Error::new(kind, error.with_hint("check its spelling, and PATH"))
        })?;
        let (start, mut timed_out, mut pause) = (Instant::now(), false, Duration::from_micros(200));
        loop {
            if let Some(status) =
                child.try_wait().step("wait for the command").map_err(Error::failed)?
            {
                return Ok((status, timed_out));
            }
            match self.plan.wall.and_then(|wall| start.elapsed().checked_sub(wall)) {
                Some(late) if late > stell_plan::Limits::GRACE => drop(child.kill()),
                Some(_) if !std::mem::replace(&mut timed_out, true) => {
                    send(&mut child, signal_hook::consts::SIGTERM)
                }
                _ => {}
            }
            match arrived.swap(0, Ordering::Relaxed) {
                0 => std::thread::sleep(pause),
                signal => send(&mut child, signal as i32),
            }
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    }
}

/// Keeps stell alive to close the record, and keeps its other descriptors from the command. The
/// result holds the last signal to pass on. Those of the terminal reach the command by themselves.
fn take_signals() -> std::io::Result<Arc<AtomicUsize>> {
    use signal_hook::consts::*;
    let (arrived, unheeded) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
    #[cfg(unix)]
    let (passed, ignored) = {
        close_fds::set_fds_cloexec(3, &[]);
        ([SIGTERM, SIGHUP], [SIGINT, SIGQUIT])
    };
    #[cfg(not(unix))]
    let (passed, ignored) = ([SIGTERM], [SIGINT]);
    for (signals, flag) in [(passed, &arrived), (ignored, &unheeded)] {
        for signal in signals {
            signal_hook::flag::register_usize(signal, flag.clone(), signal as usize)?;
        }
    }
    Ok(arrived)
}

/// The child has not been reaped, so its id is still its own.
fn send(child: &mut Child, _signal: i32) {
    #[cfg(unix)]
    let _ = rustix::process::Signal::from_named_raw(_signal)
        .map(|it| rustix::process::kill_process(rustix::process::Pid::from_child(child), it));
    #[cfg(not(unix))]
    let _ = child.kill();
}
