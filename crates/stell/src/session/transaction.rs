//! Runs one command on an overlay, judges what it changed, and applies or discards that.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde_json::{Value, json};
use stell_base::Context;
use stell_base::text::{count, shell_word, some_of};
use stell_changes::{Change, Judge, Kind, Stage};
use stell_ledger::Event;
use stell_plan::Staging;
use stell_policy::{Flags, Policy};
use stell_tools::{Declared, Input, StepFile, Tier, Words};

use super::{Session, Stop};
use crate::evidence::name_in;
use crate::run::supervision::{Supervised, exit_code};
use crate::run::{Request, Run};

/// The most output that a tool returns.
pub(super) const LONGEST_OUTPUT: u64 = 1 << 20;

pub(super) const FILE_CHANGED: &str = "the step file has changed since the run began";

/// What a transaction may do, and is held to.
#[derive(Clone)]
pub(super) struct Bounds<'a> {
    pub tier: Tier,
    pub flags: Flags,
    /// All that it may change, or `None` for anything.
    pub outputs: Option<&'a [Declared]>,
    /// Paths that must still be in the project afterwards.
    pub inputs: &'a [Input],
    /// The step file, which must not change.
    pub file: Option<&'a StepFile>,
    pub checks: &'a [Words],
    pub git: Git,
    /// What its run's events start with.
    pub events: Vec<Event>,
}

/// Whether git's own files may change, which is tier 2.
#[derive(Clone)]
pub(super) enum Git {
    Unchanged,
    Changeable,
    /// But no ref other than the checked-out one, whose file this is.
    OneRef(PathBuf),
    /// If this request is approved.
    OnApproval(Value),
}

/// A command, and where its streams go.
pub(super) struct Job<'a> {
    pub words: Words,
    pub input: &'a [u8],
    /// Whether its output is returned instead of shown.
    pub captured: bool,
}

/// A transaction that has landed.
#[derive(Default)]
pub(super) struct Landed {
    pub output: Vec<u8>,
    /// The paths that changed, git's own aside.
    pub changed: Vec<PathBuf>,
}

impl Bounds<'_> {
    /// The rights of `tier`, which below 2 has no network.
    pub(super) fn of(tier: Tier, flags: &Flags) -> Self {
        let mut flags = flags.clone();
        flags.offline = tier < Tier::Approved;
        Self {
            tier,
            flags,
            outputs: None,
            inputs: &[],
            file: None,
            checks: &[],
            git: Git::Unchanged,
            events: Vec::new(),
        }
    }
}

impl Session {
    pub(super) fn transact(&mut self, job: &Job, bounds: &Bounds) -> Result<Landed, Stop> {
        let mut flags =
            Flags { program: job.words.0.first().map(Into::into), ..bounds.flags.clone() };
        let mut host = self.project.host.clone();
        // Paths in steps and tool calls start from the root, and those in flags from where they were typed.
        for path in flags.read.iter_mut().chain(&mut flags.write).chain(&mut flags.sockets) {
            *path = host.cwd.join(host.expand(&path));
        }
        let force_overwrite = self
            .request
            .force_overwrite
            .iter()
            .map(|path| host.cwd.join(host.expand(path)))
            .collect();
        host.cwd.clone_from(&self.project.root);
        let staging = if bounds.tier == Tier::Read {
            Staging::ReadOnly
        } else {
            Staging::Overlay { over: None }
        };
        let request = Request {
            argv: job.words.argv(),
            staging,
            force_overwrite,
            events: bounds.events.clone(),
            asks: false,
            ..self.request.clone()
        };
        let run = Run::new(Policy::load(host, &self.project.root, &flags)?, request)?;

        let id = run.target.run.clone();
        let landed = self.execute(run, job).and_then(|(ended, output)| {
            self.land(&ended.run, bounds).map(|changed| Landed { output, changed })
        });
        self.project.store.discard_stage(&id)?;
        landed
    }

    /// Runs a shell script as a transaction, and keeps its output.
    pub(super) fn script(
        &mut self,
        script: &str,
        args: &[&str],
        input: &[u8],
        bounds: &Bounds,
    ) -> Result<Landed, Stop> {
        let mut words = Words::shell(script);
        words.0.extend(["stell"].iter().chain(args).map(|word| word.to_string()));
        self.transact(&Job { words, input, captured: true }, bounds)
    }

    /// Fails unless the command succeeds.
    fn execute(&self, run: Run, job: &Job) -> Result<(Supervised, Vec<u8>), Stop> {
        let stopped = |signal| Stop::Failed(format!("stell was sent signal {signal}"));
        self.interrupted().map(stopped).map_or(Ok(()), Err)?;
        let (stdio, mut output) = self.streams(job).step("open the command's streams")?;
        let tell = self.request.tell;
        let mut supervised = run.spawn(&stdio, None, |plan| {
            plan.warnings.iter().for_each(|text| tell(&format!("warning: {text}")))
        })?;
        let outcome = match &self.interrupts {
            Some(interrupts) => interrupts.wait(&mut supervised.running),
            None => supervised.running.wait(),
        };
        let review = supervised.finish(outcome)?;
        review.unrecorded.map_or(Ok(()), Err)?;
        let mut text = Vec::new();
        if let Some(file) = &mut output {
            file.rewind()
                .and_then(|()| file.take(LONGEST_OUTPUT + 1).read_to_end(&mut text))
                .step("read the command's output")?;
        }
        let denials = review
            .finished
            .ending
            .denials
            .iter()
            .map(|it| format!("denied {} {} ({})", it.action, it.path, it.rule));
        let failure = match self.interrupted() {
            Some(signal) => return Err(stopped(signal)),
            None if outcome.timed_out => "timed out".into(),
            None if outcome.status.success() => {
                denials.for_each(|line| tell(&line));
                return Ok((supervised, text));
            }
            None => format!("exited with {}", exit_code(outcome)),
        };
        let said = [String::from_utf8_lossy(&text).trim_end().to_owned(), some_of(denials)]
            .into_iter()
            .filter(|text| !text.is_empty());
        Err(Stop::Failed([failure].into_iter().chain(said).collect::<Vec<_>>().join("\n")))
    }

    /// The command's three streams, and the file that collects its output.
    fn streams(&self, job: &Job) -> std::io::Result<([Option<OwnedFd>; 3], Option<File>)> {
        let scratch = |flags| {
            let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC | flags;
            rustix::fs::open(&self.project.folder, flags, Mode::RUSR | Mode::WUSR).map(File::from)
        };
        let mut input = scratch(OFlags::empty())?;
        input.write_all(job.input).and_then(|()| input.rewind())?;
        let output = job.captured.then(|| scratch(OFlags::APPEND)).transpose()?;
        let [out, err] = match &output {
            Some(file) => [Some(file.try_clone()?.into()), Some(file.try_clone()?.into())],
            None => [
                self.request
                    .keeps_stdout
                    .then(|| std::io::stderr().as_fd().try_clone_to_owned())
                    .transpose()?,
                None,
            ],
        };
        Ok(([Some(input.into()), out, err], output))
    }

    fn land(&mut self, run: &Run, bounds: &Bounds) -> Result<Vec<PathBuf>, Stop> {
        let mut stage = run.stage()?;
        let left_out = stage
            .as_ref()
            .map(|stage| self.judge(run, stage, bounds))
            .transpose()?
            .unwrap_or_default();
        let checks =
            bounds.checks.iter().map(|check| self.check(run, check)).collect::<Result<_, _>>()?;
        let changes = |path| stage.as_ref().is_some_and(|stage| stage.change(path).is_some());
        if bounds.file.is_some_and(|file| !file.is_unchanged() || changes(&file.path)) {
            return Err(Stop::Failed(FILE_CHANGED.into()));
        }
        if !left_out.is_empty() {
            let names = some_of(left_out.iter().map(|path| name_in(&run.plan.root, path)));
            (self.request.tell)(&format!(
                "dropping build output that is not among the outputs: {names}"
            ));
        }
        let wanted = |change: &Change| left_out.binary_search(&change.path).is_err();
        let Some(stage) = stage.as_mut().filter(|stage| stage.changes.iter().any(wanted)) else {
            return Ok(Vec::new());
        };
        let changed = stage
            .changes
            .iter()
            .filter(|it| wanted(it) && !it.in_git && !it.is_of_folder())
            .map(|it| it.path.clone())
            .collect();
        self.progress.as_mut().map_or(Ok(()), |progress| progress.foresee(stage))?;
        match run.apply(stage, wanted, checks)? {
            Ok(applied) => {
                applied
                    .finished
                    .ending
                    .findings
                    .iter()
                    .for_each(|text| (self.request.tell)(&format!("warning: {text}")));
                self.applied.push(applied.header.id);
                Ok(changed)
            }
            Err(objections) => {
                let lines = objections.iter().map(|it| {
                    format!("{} {} ({})", it.kind, name_in(&run.plan.root, &it.path), it.reason)
                });
                Err(Stop::Failed(format!("its changes cannot be applied: {}", some_of(lines))))
            }
        }
    }

    fn check(&self, run: &Run, check: &Words) -> Result<Value, Stop> {
        let checking = match run.plan.overlays.is_empty() {
            true => Run::new(
                run.policy.clone(),
                Request { argv: check.argv(), events: Vec::new(), ..run.request.clone() },
            ),
            false => run.for_checking(check.argv()),
        }?;
        let (id, job) = (
            checking.target.run.clone(),
            Job { words: check.clone(), input: &[], captured: false },
        );
        let passed = self.execute(checking, &job).map(drop);
        self.project.store.discard_stage(&id)?;
        let command = self.recorder().redactor.command_for_event(&check.0);
        passed.map_err(|stop| {
            Stop::Failed(format!(
                "the check `{}` {stop}",
                command.iter().map(shell_word).collect::<Vec<_>>().join(" ")
            ))
        })?;
        Ok(json!({"command": command, "run": id, "exit_code": 0}))
    }

    /// Holds the changes to `bounds`. Returns the undeclared build output, in order, which is left out.
    fn judge(&self, run: &Run, stage: &Stage, bounds: &Bounds) -> Result<Vec<PathBuf>, Stop> {
        let (root, seen) = (&run.plan.root, &run.plan.seen);
        let mut judge = Judge::new(stage, seen.repos.clone(), seen.user_excludes.clone());
        if let Some(folder) = judge.wiped_folder().filter(|_| bounds.tier < Tier::Refused) {
            return Err(Stop::Failed(format!(
                "it wipes the untracked folder {}, which is T3 (purge) and refused",
                name_in(root, &folder)
            )));
        }
        let link_at = |path: &Path| match stage.change(path) {
            Some(change) => {
                (change.after.kind == Kind::Link).then(|| change.after.target.0.clone())
            }
            None => path.read_link().ok(),
        };
        bounds.inputs.iter().try_for_each(|input| input.path.resolve(root, link_at).map(drop))?;
        let mut outputs = Vec::new();
        for declared in bounds.outputs.into_iter().flatten() {
            outputs.extend([declared.resolve(root, link_at)?, root.join(&declared.0)]);
        }
        let is_git = |change: &&Change| {
            stage.header.git_dirs.iter().any(|dir| change.path.starts_with(&dir.0))
        };
        let (git, own): (Vec<_>, Vec<_>) = stage.changes.iter().partition(is_git);
        let is_declared = |change: &&Change| {
            let leads_to = |output: &Path| {
                change.after.kind == Kind::Folder && output.starts_with(&change.path)
            };
            bounds.outputs.is_none()
                || outputs.iter().any(|output| change.path.starts_with(output) || leads_to(output))
        };
        let undeclared =
            own.into_iter().filter(|change| !is_declared(change)).map(|change| change.path.clone());
        let (built, strays): (Vec<_>, Vec<_>) =
            undeclared.partition(|path| judge.is_build_output(path));
        if !strays.is_empty() {
            let names = some_of(strays.iter().map(|path| name_in(root, path)));
            return Err(Stop::Failed(format!(
                "it changed {} outside its declared outputs: {names}",
                count(strays.len(), "path")
            )));
        }
        match &bounds.git {
            _ if git.is_empty() => {}
            Git::Changeable => {}
            Git::OneRef(own) => {
                let is_ref = |path: &Path| {
                    let mut within = stage
                        .header
                        .git_dirs
                        .iter()
                        .filter_map(|dir| path.strip_prefix(&dir.0).ok());
                    within.any(|name| {
                        ["refs", "packed-refs", "HEAD"].iter().any(|it| name.starts_with(it))
                    })
                };
                let mut refs: Vec<PathBuf> =
                    git.iter().map(|it| it.path.clone()).filter(|path| is_ref(path)).collect();
                refs.extend(super::commits::changed_in_reftables(stage, &git)?);
                if let Some(other) = refs.iter().find(|path| !own.starts_with(path)) {
                    return Err(Stop::Failed(format!(
                        "a hook changed {}, which takes `action: commit` (T2)",
                        name_in(root, other)
                    )));
                }
            }
            Git::OnApproval(request) => self.require_approval(request.clone())?,
            Git::Unchanged => {
                return Err(Stop::Failed(
                    "it changed git's own files, which takes `action: commit` (T2)".into(),
                ));
            }
        }
        Ok(built)
    }
}
