//! A run from the start of its command to the closing of its journal.

use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

use stell_base::Context;
use stell_base::text::shown;
use stell_changes::{Ending, Header, Journal, Scope, Store, Text};
use stell_ledger::{Event, Redactor};
use stell_plan::Plan;
use stell_sandbox::{Doors, Failure, FailureKind, Foreground, Launch, Outcome, Running, Starting};

use crate::Error;
use crate::evidence::Evidence;
use crate::run::agent::{Courier, remove_planted_links};
use crate::run::network::{Network, raise_descriptor_limit};
use crate::run::watcher::{Review, Watcher};
use crate::run::{NOT_RUN, Run};

/// What `stell run` exits with after `outcome`.
pub(crate) fn exit_code(outcome: Outcome) -> u8 {
    crate::run::exit_code(outcome.status, outcome.timed_out)
}

enum Watching {
    /// There is no listener, and only the start and the end are recorded.
    Idle(Box<Watcher>),
    Serving(JoinHandle<Watcher>),
}

/// A run whose command has started.
pub(crate) struct Supervised {
    pub run: Run,
    pub running: Running,
    watching: Option<Watching>,
    network: Option<Network>,
    courier: Option<Courier>,
    evidence: Option<Evidence>,
    /// What the protected branches pointed at.
    tips: Vec<Option<String>>,
}

impl Run {
    fn store(&self) -> Store {
        Store::new(self.policy.state_folder())
    }

    /// The first line of its journal, in which its command is `command`.
    pub(crate) fn header(&self, command: Vec<String>) -> Header {
        let (plan, mut header) =
            (&self.plan, Header::new(self.target.run.clone(), &self.plan.root, command));
        header.guarantees = plan.guarantees.clone();
        header.dropped_variables = plan.dropped_variables;
        header.git_dirs =
            plan.seen.repos.iter().map(|repo| Text(repo.common_dir.clone())).collect();
        header
    }

    pub(crate) fn begin_journal(&self, redactor: &Redactor) -> Result<Journal, Error> {
        let plan = &self.plan;
        let header = self.header(
            redactor.mask_command(&self.request.argv.iter().map(shown).collect::<Vec<_>>()),
        );
        let scope = Scope {
            roots: plan.kept.clone(),
            repos: plan.seen.repos.clone(),
            user_excludes: plan.seen.user_excludes.clone(),
            max_size: self.policy.manifest.retention.max_size,
        };
        stell_policy::prepare(plan, &self.policy.host)
            .and_then(|()| self.store().begin(header, scope))
            .map_err(Error::failed)
    }

    /// Starts both of the run's records. `more` is as for [`Run::begin_evidence`].
    fn begin_records(&self, more: Event) -> Result<(Journal, Evidence), Error> {
        let redactor = self.redactor();
        let journal = self.begin_journal(&redactor)?;
        let evidence = self
            .begin_evidence(redactor, Some(more))
            .inspect_err(|_| self.store().discard(&self.target.run));
        Ok((journal, evidence.map_err(Error::failed)?))
    }

    fn launch<'a>(
        &'a self,
        stdio: &'a [Option<OwnedFd>; 3],
        journal: Option<&'a OwnedFd>,
    ) -> Launch<'a> {
        let obituary = journal.map(|file| (std::os::fd::AsFd::as_fd(file), Journal::STOPPED));
        Launch {
            plan: &self.plan,
            target: &self.target,
            host: &self.policy.host,
            argv: &self.request.argv,
            stdio,
            obituary,
        }
    }

    /// Fails, and records that, if the command may not be started at all.
    pub(crate) fn admit(&self) -> Result<(), Error> {
        let Err(refusal) = self.admission() else { return Ok(()) };
        let (agent, reason) = (self.policy.manifest.agent.as_ref(), refusal.to_string());
        let event = Event::AdmissionRefused {
            agent: agent.map(|it| it.name.clone()).unwrap_or_default(),
            reason: reason.clone(),
        };
        let ending =
            Ending { exit_code: Some(NOT_RUN), findings: vec![reason], ..Ending::default() };
        let (journal, evidence) = self.begin_records(event)?;
        journal
            .finish(ending, |_| None)
            .step("end the run's journal")
            .and_then(|_| evidence.enter())
            .map_err(Error::failed)?;
        Err(refusal)
    }

    /// Records the start of the run, and replaces this process with the command.
    pub(crate) fn exec(&self) -> Error {
        let begun = self.admit().and_then(|()| self.begin_records(Event::Detached));
        let entered = begun.and_then(|(_, evidence)| evidence.enter().map_err(Error::failed));
        if let Err(error) = entered {
            return error;
        }
        Error::launch(match stell_policy::furnish_private_folders(&self.plan, &self.policy.host) {
            Ok(()) => self.launch(&[None, None, None], None).exec(),
            Err(error) => error.into(),
        })
    }

    /// Starts the command. `announce` sees each plan just before it is tried.
    pub(crate) fn spawn(
        mut self,
        stdio: &[Option<OwnedFd>; 3],
        foreground: Option<&Foreground>,
        mut announce: impl FnMut(&Plan),
    ) -> Result<Supervised, Error> {
        self.admit()?;
        self.store().recover_apply().map_err(Error::failed)?;
        loop {
            announce(&self.plan);
            let redactor = self.redactor();
            let (journal, tips, mut evidence) =
                (self.begin_journal(&redactor)?, self.plan.branches.tips(), None);
            let attempt = || {
                let obituary = journal
                    .descriptor()
                    .try_clone_to_owned()
                    .step("share the journal with init")?;
                if !self.plan.overlays.is_empty() {
                    self.begin_stage()?;
                }
                let courier = Courier::start(&self.plan)?;
                stell_policy::furnish_private_folders(&self.plan, &self.policy.host)?;
                let starting = self.launch(stdio, Some(&obituary)).start(foreground)?;
                // All this is done while init makes the mounts.
                let recorder =
                    evidence.insert(self.begin_evidence(redactor, None)?).recorder.clone();
                let mut network = Network::prepare(&self, recorder)?;
                let traffic = network.as_ref().map(|network| network.traffic.clone());
                let watcher = Watcher::new(self.plan.clone(), journal, traffic, self.authorship());
                let (running, doors, watching) = release(starting, watcher)?;
                if let Some(network) = &mut network {
                    // A library's caller keeps its own limits.
                    foreground.into_iter().for_each(|_| raise_descriptor_limit());
                    let Doors { open, inside } = doors;
                    network.start(&self, open, move |six| inside.socket(six))?;
                }
                Ok::<_, Failure>((running, watching, network, courier))
            };
            let failure = match attempt() {
                Ok((running, watching, network, courier)) => {
                    return Ok(Supervised {
                        run: self,
                        running,
                        watching,
                        network,
                        courier,
                        evidence,
                        tips,
                    });
                }
                Err(failure) => failure,
            };
            self.store().discard(&self.target.run);
            evidence.into_iter().for_each(Evidence::discard);
            match failure.kind {
                FailureKind::NoListener => self.go_unwatched(&failure.error)?,
                FailureKind::SetUp if self.fall_back()? => self.check_watcher()?,
                _ => return Err(Error::launch(failure)),
            }
        }
    }
}

fn release(
    starting: Starting,
    watcher: Watcher,
) -> Result<(Running, Doors, Option<Watching>), Failure> {
    let mut watching = Some(Watching::Idle(Box::new(watcher)));
    let (running, doors) = starting.release(|listener, remounter| {
        if let Some(Watching::Idle(mut watcher)) = watching.take() {
            watcher.remount_with(remounter);
            let serve = move || {
                listener.serve(&mut *watcher);
                *watcher
            };
            watching = Some(Watching::Serving(
                std::thread::Builder::new().spawn(serve).step("start the watcher")?,
            ));
        }
        Ok(())
    })?;
    Ok((running, doors, watching))
}

impl Supervised {
    /// Closes the run's books, once. What goes wrong after the journal is closed joins the findings.
    pub(crate) fn finish(&mut self, outcome: Outcome) -> Result<Review, Error> {
        let watcher = match self.watching.take() {
            Some(Watching::Idle(watcher)) => Some(*watcher),
            Some(Watching::Serving(thread)) => thread.join().ok(),
            None => None,
        };
        let lost = || {
            stell_base::Error::new("the watcher failed")
                .with_hint("`stell undo` still has what it recorded")
        };
        let network = self.network.take().map(Network::finish).unwrap_or_default();
        let mut findings = network.findings;
        findings.extend(self.courier.take().into_iter().flat_map(Courier::finish));
        findings.extend(remove_planted_links(&self.run.plan));
        let ending = Ending {
            exit_code: Some(exit_code(outcome)),
            denials: network.denials,
            findings,
            ..Ending::default()
        };
        let (watcher, mut evidence) =
            watcher.zip(self.evidence.take()).ok_or_else(lost).map_err(Error::failed)?;
        let reaped = evidence.note_reaped(outcome.status, outcome.timed_out, outcome.killed);
        let review = watcher.finish(&self.run.policy, ending, &self.tips, &mut evidence);
        let mut review = review.map_err(Error::failed)?;
        review.suggestions.hosts.extend(network.hosts);
        review.unrecorded = evidence.conclude(&review.finished).and(reaped).err();

        // A run that kept nothing adds next to nothing, so those look only now and then.
        let ending = &mut review.finished.ending;
        let collect = ending.files_changed + ending.git_files_changed > 0
            || self.run.store().take_turn_to_collect();
        let collected =
            collect.then(|| self.run.store().collect(self.run.policy.manifest.retention));
        let problems =
            [stell_policy::conclude(&self.run.plan).err(), collected.and_then(Result::err)];
        ending.findings.extend(problems.iter().flatten().map(ToString::to_string));
        Ok(review)
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        if self.watching.is_some() {
            self.running.kill();
            let outcome = self.running.wait();
            let _ = self.finish(outcome);
        }
    }
}

impl std::fmt::Debug for Supervised {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Supervised").field("run", &self.run.target.run).finish_non_exhaustive()
    }
}
