//! The rest of a run's life on Linux: [`Running`] from the start of its command, then [`Finished`].

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::thread::JoinHandle;

use stell_base::Context;
use stell_changes::{
    CacheLayers, Ended, Ending, Journal, NewStage, Stage, Standing, make_check_layers,
};
use stell_ledger::Event;
use stell_plan::Area;
use stell_sandbox::{Doors, Failure, FailureKind, Foreground, Launch, Outcome, Starting};

use crate::agent::{Courier, remove_planted_links};
use crate::authorship::Authorship;
use crate::collecting::collect_after;
use crate::error::{Error, RunError};
use crate::exit::{NOT_RUN, exit_code};
use crate::frontend::Notice;
use crate::invocation::{Attendance, Invocation, Purpose};
use crate::network::{Network, raise_descriptor_limit};
use crate::opening::{Opening, redactor_for};
use crate::prepared::Prepared;
use crate::recording::{Committed, Recording};
use crate::reserving::reserve;
use crate::reviewing::{Origins, Reviewing, note_unwatched};
use crate::terms::Terms;
use crate::watcher::{Suggestions, Watcher};

/// A run whose command has started. Dropping it kills the command, and finishes the run.
pub struct Running {
    /// The command's processes. Waiting for them is up to the caller, who knows what else to wait for.
    pub sandbox: stell_sandbox::Running,
    /// `None` once it has been finished.
    rest: Option<(Prepared, Services)>,
}

/// What works for a run while it lasts.
struct Services {
    watching: Watching,
    network: Option<Network>,
    courier: Option<Courier>,
    _caches: CacheLayers,
}

/// The watcher, which has the run's recording meanwhile.
enum Watching {
    /// There is no listener, and only the start and the end are recorded.
    Idle(Box<Watcher>),
    Serving(JoinHandle<Watcher>),
}

/// A run that is over. It is not collected while this lives.
#[derive(Debug)]
pub struct Finished {
    /// What was run.
    pub run: Prepared,
    /// How its command ended.
    pub outcome: Outcome,
    /// Its records. The command has run even if they could not be closed.
    pub books: Result<Books, Error>,
}

/// What is known of a run once its recording is committed.
#[derive(Debug)]
pub struct Books {
    /// Its journal.
    pub journal: Ended,
    /// Why its receipt or its entry in the ledger could not be written.
    pub unrecorded: Option<stell_base::Error>,
    /// The dotenv files that it was shown masked.
    pub masked: Vec<PathBuf>,
    suggestions: Suggestions,
}

impl Books {
    /// The lines of `stell.yaml` that would have allowed what was refused, secrets aside.
    pub fn suggested_policy(&self) -> String {
        self.suggestions.to_yaml()
    }
}

impl Finished {
    /// What `stell run` exits with for it.
    pub fn exit_code(&self) -> u8 {
        exit_code(self.outcome.status, self.outcome.timed_out)
    }
}

impl Running {
    /// Starts the command of `run`, falling back to a weaker plan where the policy allows it.
    pub fn start(
        mut run: Prepared,
        stdio: &[Option<OwnedFd>; 3],
        foreground: Option<&Foreground>,
    ) -> Result<Self, Error> {
        admit(&run)?;
        run.project.recover()?;
        loop {
            run.project.frontend.hear(Notice::Trying(&run.plan));
            let failure = match attempt(&run, stdio, foreground) {
                Ok((sandbox, services)) => {
                    return Ok(Self { sandbox, rest: Some((run, services)) });
                }
                Err(failure) => failure,
            };
            match failure.kind {
                FailureKind::NoListener => run.go_unwatched(failure.error)?,
                FailureKind::SetUp if run.fall_back()? => run.probe_watcher()?,
                _ => return Err(failure.into()),
            }
        }
    }

    /// What is being run.
    pub fn run(&self) -> &Prepared {
        &self.rest.as_ref().expect("finishing takes it whole").0
    }

    /// Waits for the command if it has not ended, and closes the run's books.
    pub fn finish(mut self) -> Finished {
        self.finish_once().expect("finishing takes it whole")
    }

    fn finish_once(&mut self) -> Option<Finished> {
        let (run, services) = self.rest.take()?;
        let outcome = self.sandbox.wait();
        let books = close_books(&run, services, outcome);
        Some(Finished { run, outcome, books })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.rest.is_some() {
            self.sandbox.kill();
            self.finish_once();
        }
    }
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Running").field("run", &self.run().target.run).finish_non_exhaustive()
    }
}

/// Records the start of `run`, and replaces this process with its command.
pub fn exec(run: &Prepared) -> Error {
    let prepare = || {
        admit(run)?;
        run.project.frontend.hear(Notice::Trying(&run.plan));
        let redactor = redactor_for(run);
        let reserved = reserve(run, &redactor)?;
        let mut opening = Opening::of(run, redactor);
        opening.events.push(Event::Detached);
        Recording::begin(&run.project, reserved, opening)?.detach()?;
        note_unwatched(&mut Origins::new(&run.project.host, &run.target.run), &run.plan)?;
        Ok(stell_policy::furnish_private_folders(&run.plan, &run.policy.host)?)
    };
    match prepare() {
        Ok(()) => {
            launch(run, &[None, None, None], None, &[], &CacheLayers::default()).exec().into()
        }
        Err(error) => error,
    }
}

/// Fails, and records that, if the command may not be started at all.
fn admit(run: &Prepared) -> Result<(), Error> {
    let Err(refusal) = run.admission() else { return Ok(()) };
    let redactor = redactor_for(run);
    let reserved = reserve(run, &redactor)?;
    let mut opening = Opening::of(run, redactor);
    let agent = opening.agent.clone().unwrap_or_default();
    opening.events = vec![Event::AdmissionRefused { agent, reason: refusal.to_string() }];
    Recording::begin(&run.project, reserved, opening)?
        .commit_refusal(NOT_RUN, refusal.to_string())?;
    Err(refusal)
}

fn launch<'a>(
    run: &'a Prepared,
    stdio: &'a [Option<OwnedFd>; 3],
    journal: Option<&'a OwnedFd>,
    copies: &'a [(PathBuf, PathBuf)],
    caches: &'a CacheLayers,
) -> Launch<'a> {
    Launch {
        plan: &run.plan,
        target: &run.target,
        host: &run.policy.host,
        argv: &run.invocation.argv,
        stdio,
        obituary: journal.map(|file| (file.as_fd(), Journal::STOPPED)),
        copies,
        caches: &caches.overlays,
    }
}

/// Tries to start the command under the plan as it is. If that fails, nothing stays on record.
fn attempt(
    run: &Prepared,
    stdio: &[Option<OwnedFd>; 3],
    foreground: Option<&Foreground>,
) -> Result<(stell_sandbox::Running, Services), Failure> {
    let redactor = redactor_for(run);
    let mut reserved = reserve(run, &redactor)?;
    let mut reviewing = Reviewing::begin(run, reserved.journal_mut())?;
    let copies = reviewing.shown();
    let tips = run.plan.branches.tips();
    let for_init =
        reserved.journal().descriptor().try_clone_to_owned().step("share the journal with init")?;
    make_layers(run, &reviewing)?;
    let courier = Courier::start(&run.plan)?;
    stell_policy::furnish_private_folders(&run.plan, &run.policy.host)?;
    let caches = claim_caches(run);
    let starting = launch(run, stdio, Some(&for_init), &copies, &caches).start(foreground)?;

    // All this is done while init makes the mounts.
    reviewing.prepare()?;
    let recording = Recording::begin(&run.project, reserved, Opening::of(run, redactor))?;
    let mut network = match Network::prepare(run, recording.recorder()?.clone()) {
        Ok(network) => network,
        Err(error) => {
            drop(starting);
            recording.abort();
            return Err(error.into());
        }
    };
    let traffic = network.as_ref().map(|network| network.traffic.clone());
    let authorship = Authorship::new(&run.project, &run.invocation.actor);
    let watcher = Watcher::new(run.plan.clone(), recording, traffic, authorship, tips, reviewing);
    let (mut sandbox, Doors { open, inside }, watching) = release(starting, watcher)?;

    if let Some(network) = &mut network {
        // A library's caller keeps its own limits.
        if foreground.is_some() {
            raise_descriptor_limit();
        }
        if let Err(error) = network.start(run, open, move |six| inside.socket(six)) {
            // The command has begun, so what it may have changed must stay undoable.
            sandbox.kill();
            let outcome = sandbox.wait();
            let _ = close_books(
                run,
                Services { watching, network: None, courier, _caches: caches },
                outcome,
            );
            return Err(error.into());
        }
    }
    Ok((sandbox, Services { watching, network, courier, _caches: caches }))
}

/// What a check or a step finds must not depend on what another run has put into a cache.
fn claim_caches(run: &Prepared) -> CacheLayers {
    let Invocation { purpose, attendance, .. } = &run.invocation;
    if matches!(purpose, Purpose::CheckOf(_)) || *attendance == Attendance::Unattended {
        return CacheLayers::default();
    }
    let caches: Vec<_> = run.plan.areas.of(&Area::Cache).collect();
    run.project.store.claim_caches(&caches)
}

/// Makes the layers that the run's overlays write to, if it has any.
fn make_layers(run: &Prepared, reviewing: &Reviewing) -> stell_base::Result<()> {
    let standing = match run.invocation.purpose {
        Purpose::Live | Purpose::ReadOnly => return Ok(()),
        Purpose::CheckOf(ref checked) => {
            let Prepared { project, target, plan, .. } = run;
            return make_check_layers(&project.store, &target.run, checked, &plan.overlays);
        }
        Purpose::Staged => Standing::Waiting,
        // So it stands if stell is killed.
        Purpose::Transaction => {
            Standing::Rejected("it was cut short before it had passed its checks".into())
        }
    };
    let stage = NewStage {
        overlays: &run.plan.overlays,
        repos: &run.plan.seen.repos,
        earlier: &reviewing.earlier,
        standing,
        terms: Terms::later(run)(),
    };
    Stage::begin(&run.project.store, &run.target.run, stage)
}

/// Lets the command go, with `watcher` serving its listener if it has one.
fn release(
    starting: Starting,
    watcher: Watcher,
) -> Result<(stell_sandbox::Running, Doors, Watching), Failure> {
    let mut watching = Some(Watching::Idle(Box::new(watcher)));
    let released = starting.release(|listener, remounter| {
        if let Some(Watching::Idle(mut watcher)) = watching.take() {
            watcher.remount_with(remounter);
            let serve = move || {
                listener.serve(&mut *watcher);
                *watcher
            };
            let thread = std::thread::Builder::new().spawn(serve).step("start the watcher")?;
            watching = Some(Watching::Serving(thread));
        }
        Ok(())
    });
    match (released, watching) {
        (Ok((sandbox, doors)), Some(watching)) => Ok((sandbox, doors, watching)),
        (Ok(_), None) => Err(stell_base::Error::from(RunError::WatcherLost).into()),
        (Err(failure), watching) => {
            if let Some(watcher) = watching.and_then(Watching::stop) {
                watcher.abort();
            }
            Err(failure)
        }
    }
}

impl Watching {
    /// Takes the watcher back, once the last of the command's processes has gone.
    fn stop(self) -> Option<Watcher> {
        match self {
            Self::Idle(watcher) => Some(*watcher),
            Self::Serving(thread) => thread.join().ok(),
        }
    }
}

/// What goes wrong after the journal is ended joins the findings.
fn close_books(run: &Prepared, services: Services, outcome: Outcome) -> Result<Books, Error> {
    let Prepared { project, policy, plan, .. } = run;
    let watcher = services.watching.stop();
    let network = services.network.map(Network::finish).unwrap_or_default();
    let mut ending = Ending::with_code(exit_code(outcome.status, outcome.timed_out));
    ending.denials = network.denials;
    ending.findings = network.findings;
    ending.findings.extend(services.courier.into_iter().flat_map(Courier::finish));
    ending.findings.extend(remove_planted_links(plan));

    let watcher = watcher.ok_or_else(|| Error::Failed(RunError::WatcherLost.into()))?;
    let masked = watcher.masked();
    let (recording, mut suggestions) = watcher.conclude(policy, &mut ending)?;
    suggestions.hosts.extend(network.hosts);
    let reaped = recording.record_reaped(outcome.status, outcome.timed_out, outcome.killed);
    let Committed { mut journal, unrecorded } =
        recording.commit(ending, |change| crate::watcher::vet(policy, plan, change))?;

    let mut problems = vec![stell_policy::conclude(plan)];
    if !journal.ending.waiting.is_empty() {
        // Opening them lists them against the tree as it is now, and syncs them.
        let ended = project.store.find(&run.target.run).and_then(|it| project.store.load(it));
        problems.push(ended.and_then(|ended| Stage::open(&project.store, &ended)).map(drop));
    }
    if let Purpose::CheckOf(_) = run.invocation.purpose {
        problems.push(stell_changes::discard(&project.store, &run.target.run));
    }
    for problem in problems.into_iter().filter_map(Result::err) {
        journal.ending.findings.push(problem.to_string());
    }
    collect_after(project, policy.manifest.retention, &mut journal);
    Ok(Books { journal, unrecorded: unrecorded.or(reaped.err()), masked, suggestions })
}
