//! Runs the steps of a file, one transaction each.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::json;
use stell_base::RunId;
use stell_base::text::{shown, some_of};
use stell_git::Repo;
use stell_ledger::{Event, Ledger};
use stell_policy::{Flags, Grant, Policy};
use stell_sandbox::Interrupts;
use stell_tools::{Action, Step, StepFile, Tier, Words};

use super::commits::Progress;
use super::transaction::{Bounds, FILE_CHANGED, Git, Job, Landed};
use super::{Gate, Stop};
use crate::Error;
use crate::evidence::{name_in, written_at};
use crate::run::Request;

/// What became of a step, or of them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Complete,
    Failed,
    Blocked,
    NotRun,
}

#[derive(Debug, Serialize)]
pub(crate) struct StepReport {
    pub id: String,
    pub tier: String,
    pub status: Outcome,
    pub reason: Option<String>,
    pub approval: Option<String>,
    /// The applies that it made, which `stell undo` takes.
    pub applied: Vec<RunId>,
    pub commit: Option<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct StepsReport {
    pub id: RunId,
    pub status: Outcome,
    pub exit_code: u8,
    pub steps: Vec<StepReport>,
    /// What became of each commit, and the state that the tree is in.
    pub aftermath: Vec<String>,
}

/// `told` sees each step's report as soon as there is one.
pub(crate) fn run_steps(
    path: &Path,
    policy: Policy,
    flags: Flags,
    request: Request,
    told: impl FnMut(&StepReport),
) -> Result<StepsReport, Error> {
    let mut file = StepFile::read(path).map_err(Error::policy)?;
    file.path = path.canonicalize().unwrap_or(file.path);
    let name = name_in(&policy.root, &policy.host.resolve(policy.host.cwd.join(path)).real);
    let interrupts = Interrupts::take().map_err(Error::failed)?;
    let mut gate = Gate::begin(policy, flags, request, &["step", &name])?;
    gate.session.interrupts = Some(interrupts);
    let report = gate.all_steps(&file, &name, told);
    let ended = gate.session.end(report.as_ref().map_or(1, |report| report.exit_code));
    report.and_then(|report| ended.map(|()| report)).map_err(Error::failed)
}

impl Gate {
    fn all_steps(
        &mut self,
        file: &StepFile,
        name: &str,
        mut told: impl FnMut(&StepReport),
    ) -> stell_base::Result<StepsReport> {
        let (mut progress, mut aftermath) =
            (Progress::of(&self.session.project, name)?, Vec::new());
        if !progress.record.blocked
            || progress.record.digest != file.digest
            || !self.session.still_has(&progress)
        {
            // What was blocked can no longer be completed.
            aftermath = self.session.compensate(&mut progress)?;
        }
        let resumed = progress.record.done.clone();
        (progress.record.digest, progress.record.blocked) = (file.digest.clone(), false);
        progress.save()?;
        self.session.progress = Some(progress);
        // Settled once, since a step may change which branch git calls the default.
        let Policy { root, manifest, .. } = &self.session.policy;
        self.session.flags.branches = Repo::around(root)
            .map(|repo| manifest.protected_branches().unwrap_or_else(|| repo.default_branches()))
            .unwrap_or_default();

        let (mut steps, mut status) = (Vec::new(), Outcome::Complete);
        for step in &file.steps {
            let tier = step
                .action
                .tier()
                .max(step.tool.as_ref().map_or(Tier::Read, |tool| self.tier_of(tool)));
            let tier = if step.grant.is_some() { tier.max(Tier::Approved) } else { tier };
            let mut report = StepReport {
                id: step.id.clone(),
                tier: tier.to_string(),
                status,
                reason: None,
                approval: None,
                applied: Vec::new(),
                commit: None,
            };
            if status != Outcome::Complete {
                report.status = Outcome::NotRun;
            } else if resumed.contains(&step.id) {
                report.reason = Some("it landed before the run was blocked".into());
            } else {
                self.report_on(file, step, tier, &mut report)?;
                status = report.status;
            }
            told(&report);
            steps.push(report);
        }

        let signal = self.session.interrupted();
        // Neither a second signal, nor its own commits, must get in the way of taking things back.
        let (_interrupts, mut progress) = (
            self.session.interrupts.take(),
            self.session.progress.take().expect("it was set above"),
        );
        match status {
            Outcome::Complete => progress.remove()?,
            Outcome::Blocked => {
                progress.record.blocked = true;
                progress.save()?;
            }
            _ => {
                aftermath.extend(self.session.compensate(&mut progress)?);
                let landed = steps
                    .iter()
                    .filter(|it| !it.applied.is_empty() || resumed.contains(&it.id))
                    .map(|it| it.id.clone());
                aftermath.push(match some_of(landed) {
                    names if names.is_empty() => "no file was changed in the project".into(),
                    names => format!("what these steps applied stays in the files: {names} (stell log, stell undo RUN)"),
                });
            }
        }
        let exit_code = if status == Outcome::Complete {
            0
        } else {
            signal.map_or(1, |signal| 128 + signal as u8)
        };
        Ok(StepsReport { id: self.session.id.clone(), status, exit_code, steps, aftermath })
    }

    fn report_on(
        &mut self,
        file: &StepFile,
        step: &Step,
        tier: Tier,
        report: &mut StepReport,
    ) -> stell_base::Result<()> {
        let (id, applied) = (self.session.for_event(&step.id), self.session.applied.len());
        let commits = |gate: &Self| {
            gate.session
                .progress
                .iter()
                .flat_map(Progress::commits)
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let earlier = commits(self).len();
        self.session.record(Event::StepStarted {
            step: id.clone(),
            tier: tier as u8,
            file: file.digest.clone(),
        })?;
        let result = self.one_step(file, step, tier);
        report.applied = self.session.applied.get(applied..).unwrap_or_default().to_vec();
        report.commit = commits(self).split_off(earlier).pop().filter(|_| result.is_ok());
        report.reason = result.as_ref().err().map(ToString::to_string);
        match (result, &mut self.session.progress) {
            (Ok(()), Some(progress)) => {
                progress.record.done.push(step.id.clone());
                progress.save()?;
            }
            (Err(Stop::Blocked(approval)), _) => {
                (report.status, report.approval) = (Outcome::Blocked, Some(approval.id))
            }
            _ => report.status = Outcome::Failed,
        }
        let (status, reason) = (
            json!(report.status).as_str().unwrap_or_default().into(),
            report.reason.as_ref().map(|it| self.session.for_event(it)),
        );
        self.session.record(Event::StepEnded {
            step: id,
            status,
            reason,
            commit: report.commit.clone(),
        })
    }

    fn one_step(&mut self, file: &StepFile, step: &Step, tier: Tier) -> Result<(), Stop> {
        let fail = |reason: &str| Err(Stop::Failed(reason.into()));
        if !file.is_unchanged() {
            return fail(FILE_CHANGED);
        }
        if step.tool.as_deref() == Some("undo") {
            return fail(
                "the tool `undo` cannot be staged, so no step can call it; use `stell undo`",
            );
        }
        if tier == Tier::Refused && !self.session.policy.manifest.allows_tier_3 {
            return fail("it is T3 (publish, shell or purge), which is refused");
        }
        let mut bounds = Bounds { file: Some(file), ..self.bounds_of(step, tier)? };
        let pins = self.pins_of(step)?;
        if tier >= Tier::Approved {
            let session = &self.session;
            let request = json!({
                "step": step.id, "action": step.action, "command": step.command, "tool": step.tool, "args": step.args,
                "inputs": pins, "outputs": step.outputs.iter().map(|it| shown(&it.0)).collect::<Vec<_>>(),
                "checks": step.checks, "commit": step.commit, "grants": bounds.flags.grant.to_json(),
                "file": file.digest, "manifest": session.policy.manifest_digest(),
            });
            session.require_approval(request)?;
        }
        let assumptions = Ledger::new(&self.session.project.folder).store_assumptions(&pins)?;
        bounds.events.push(Event::StepAssumed {
            step: self.session.for_event(&step.id),
            session: self.session.id.clone(),
            assumptions,
        });

        self.gates.begin_step();
        // Checks belong to a transaction, and these steps have none of their own.
        if step.command.is_none()
            && step.tool.as_deref().is_none_or(|tool| tool == "diff")
            && !step.checks.is_empty()
        {
            self.session.transact(
                &Job { words: Words::shell(":"), input: &[], captured: false },
                &bounds,
            )?;
        }
        let landed = match (&step.command, &step.tool) {
            (Some(words), _) => self
                .session
                .transact(&Job { words: words.clone(), input: &[], captured: false }, &bounds)?,
            (_, Some(tool)) => {
                let passed = self.pass(tool, step.args.as_ref().unwrap_or(&json!({})), &bounds);
                let (reply, landed) =
                    passed.map_err(|refusal| Stop::Failed(refusal.to_string()))?;
                if !reply.ok {
                    return fail(&reply.text);
                }
                (self.session.request.show)(&reply.text);
                landed
            }
            _ => Landed {
                changed: step
                    .outputs
                    .iter()
                    .map(|it| self.session.project.root.join(&it.0))
                    .collect(),
                ..Landed::default()
            },
        };
        match &step.commit {
            Some(message)
                if step.command.is_none() && step.tool.is_none() && step.outputs.is_empty() =>
            {
                self.session.commit(message, &[".".into()], None, &bounds.flags)
            }
            Some(message) if !landed.changed.is_empty() => {
                self.session.commit(message, &landed.changed, Some(&step.outputs), &bounds.flags)
            }
            _ => Ok(()),
        }
    }

    /// Refuses what can be told beforehand.
    fn bounds_of<'a>(&self, step: &'a Step, tier: Tier) -> Result<Bounds<'a>, Stop> {
        let Policy { host, root, manifest, .. } = &self.session.policy;
        step.outputs
            .iter()
            .try_for_each(|output| output.resolve(root, |path| path.read_link().ok()).map(drop))?;
        // An approval of a grant lifts the step's tier, and not what its sandbox has besides.
        let own =
            if step.action == Action::Read && step.tool.is_none() { Tier::Read } else { tier };
        let mut bounds = Bounds {
            outputs: Some(&step.outputs),
            inputs: &step.inputs,
            checks: &step.checks,
            ..Bounds::of(own, &self.session.flags)
        };
        let (flags, downloads) =
            (&mut bounds.flags, matches!(step.action, Action::Install | Action::Fetch));
        flags.offline = !downloads && tier < Tier::Refused;
        match &step.grant {
            Some(keys) => flags.grant.add(keys, host, root),
            None if downloads => {
                flags.grant = Grant { hosts: manifest.widen.hosts.clone(), ..Grant::default() }
            }
            None => {}
        }
        if let beyond @ [_, ..] = &flags.grant.beyond(&manifest.widen, host)[..] {
            return Err(Stop::Failed(format!(
                "it asks for more than `widen` has: {}",
                beyond.join(", ")
            )));
        }
        if step.commit.is_some() {
            let repo = Repo::around(root).ok_or_else(|| {
                Stop::Failed("it commits, and the project is in no repository".into())
            })?;
            if let Some(branch) = repo.branch().filter(|branch| flags.branches.contains(branch)) {
                return Err(Stop::Failed(format!(
                    "it would commit to the protected branch {}; switch to another first",
                    shown(branch)
                )));
            }
        }
        if step.action == Action::Commit {
            bounds.git = Git::Changeable;
        }
        Ok(bounds)
    }

    /// The digest of each input that is a file.
    fn pins_of(&self, step: &Step) -> Result<BTreeMap<String, Option<String>>, Stop> {
        let root = &self.session.project.root;
        let pin = |input: &stell_tools::Input| {
            let (real, name) =
                (input.path.resolve(root, |path| path.read_link().ok())?, shown(&input.path.0));
            match (written_at(&real).map(|it| it.digest), &input.sha256) {
                _ if !real.exists() => {
                    Err(Stop::Failed(format!("its input {name} does not exist")))
                }
                (found, Some(pinned)) if found.as_ref() != Some(pinned) => {
                    Err(Stop::Failed(format!("its input {name} does not match its pin")))
                }
                (found, _) => Ok((name, found)),
            }
        };
        step.inputs.iter().map(pin).collect()
    }
}
