//! What a staged run's changes must pass before they reach the real tree.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stell_base::paths::exists;
use stell_base::text::shown;
use stell_base::{Context, Result};
use stell_changes::{Apply, Change, Finished, Header, Kind, Stage, Text};
use stell_ledger::{Event, Prompt};
use stell_plan::{Backend, Denial, Preset, Staging, Verdict};
use stell_policy::{Flags, Policy};

use crate::Error;
use crate::evidence::{name_in, prompt_of};
use crate::project::Project;
use crate::run::{Request, Run};

/// What a staged run was given, and its apply is held to as well.
#[derive(Serialize, Deserialize)]
struct Terms {
    preset: Preset,
    agent: Option<String>,
    protect: Vec<String>,
    hide: Vec<String>,
    branches: Vec<String>,
    author: String,
    force_overwrite: Vec<Text>,
    manifest: Value,
    prompt: Prompt,
}

/// Why a path cannot be applied.
#[derive(Debug)]
pub(crate) struct Objection {
    /// `refused` or `conflict`.
    pub kind: &'static str,
    pub path: PathBuf,
    pub reason: String,
}

/// An apply that has been made.
pub(crate) struct Applied {
    pub header: Header,
    pub finished: Finished,
}

impl Run {
    pub(crate) fn project(&self) -> Project {
        Project::new(self.policy.host.clone(), &self.policy.root)
    }

    /// Makes the layers that a staged run writes to.
    pub(crate) fn begin_stage(&self) -> Result<()> {
        let manifest = &self.policy.manifest;
        let [protect, hide] = manifest.patterns_from_flags();
        let terms = Terms {
            preset: manifest.preset,
            agent: manifest.agent.as_ref().map(|agent| agent.name.clone()),
            protect,
            hide,
            branches: self.plan.branches.names.clone(),
            author: self.request.author.as_str().into(),
            force_overwrite: self.forced().into_iter().map(Text).collect(),
            manifest: self.policy.manifest_json(),
            prompt: prompt_of(
                &self.request.argv.iter().map(shown).collect::<Vec<_>>(),
                self.prompt.clone(),
            ),
        };
        self.project().store.begin_stage(&self.target.run, &self.plan.overlays, json!(terms))
    }

    /// The changes that this run, which is over, has staged.
    pub(crate) fn stage(&self) -> Result<Option<Stage>> {
        let store = self.project().store;
        store.stage(&self.header(Vec::new()))
    }

    /// The policy as it is now, with the flags that the run of `stage` had, and `force` besides.
    pub(crate) fn for_applying(
        project: &Project,
        stage: &Stage,
        force: &[PathBuf],
    ) -> Result<Self, Error> {
        let load = || {
            let Terms { preset, agent, protect, hide, branches, author, force_overwrite, .. } =
                terms_of(stage)?;
            let flags =
                Flags { preset: Some(preset), agent, protect, hide, branches, ..Flags::default() };
            let policy = Policy::load(project.host.clone(), &project.root, &flags)?;
            let force_overwrite = force_overwrite
                .into_iter()
                .map(|path| path.0)
                .chain(force.iter().cloned())
                .collect();
            Ok((
                policy,
                Request {
                    author: author.parse()?,
                    force_overwrite,
                    ..Request::any(Backend::Mount)
                },
            ))
        };
        load()
            .map_err(Error::policy)
            .and_then(|(policy, request)| Self::for_file_rules(policy, request))
    }

    /// A run of `argv` on top of this one's staged changes. What it changes is to be thrown away.
    pub(crate) fn for_checking(&self, argv: Vec<std::ffi::OsString>) -> Result<Self, Error> {
        let staging = Staging::Overlay { over: Some(self.target.run.clone()) };
        Self::new(
            self.policy.clone(),
            Request {
                argv,
                staging,
                prompt_file: None,
                events: Vec::new(),
                ..self.request.clone()
            },
        )
    }

    /// Applies the `wanted` changes of `stage`, with the results of its `checks` in the receipt, or
    /// says what stands in the way. Either goes on record.
    pub(crate) fn apply(
        &self,
        stage: &mut Stage,
        wanted: impl Fn(&Change) -> bool,
        checks: Vec<Value>,
    ) -> Result<Result<Applied, Vec<Objection>>> {
        let (project, terms, run) = (self.project(), terms_of(stage)?, stage.header.id.clone());
        let apply = Apply::plan(&project.store, stage, wanted)?;
        let mut objections = self.objections(stage, apply.changes(stage).collect());
        objections.extend(apply.conflicts.iter().map(|it| Objection {
            kind: "conflict",
            path: it.path.clone(),
            reason: it.reason.into(),
        }));

        let header = project.own_header(&["apply", run.as_str()])?;
        let mut evidence = project.begin_own(&header, &self.request.author, terms.manifest)?;
        let predicate = &mut evidence.predicate;
        (predicate.applies, predicate.checks, predicate.prompt, predicate.agent) =
            (Some(run.clone()), checks, terms.prompt, terms.agent);
        predicate.guarantees = stage.header.guarantees.clone();
        if let Some(Objection { path, reason, .. }) = objections.first() {
            let [path, reason] = [&name_in(&project.root, path), reason]
                .map(|text| evidence.recorder.redactor.for_event(text));
            evidence.recorder.record(&[Event::StageRefused {
                run,
                path,
                reason,
                count: objections.len(),
            }])?;
            return evidence.close(1).map(|()| Err(objections));
        }
        evidence.recorder.record(&[Event::StageApplied { run }])?;
        let vet = |change: &Change| {
            evidence.note(change);
            crate::run::watcher::vet(&self.policy, change)
        };
        let mut finished = apply.carry_out(stage, header.clone(), vet)?;
        let problems = [
            evidence.conclude(&finished).err(),
            project.store.collect(self.policy.manifest.retention).err(),
        ];
        finished.ending.findings.extend(problems.iter().flatten().map(ToString::to_string));
        Ok(Ok(Applied { header, finished }))
    }

    fn objections(&self, stage: &Stage, changes: Vec<&Change>) -> Vec<Objection> {
        let (plan, mut authorship) = (&self.plan, self.authorship());
        let refused =
            |path: &Path, reason: String| Objection { kind: "refused", path: path.into(), reason };
        let moves = |branch: &str| Verdict::Denied(Denial::Branch(branch.into())).to_string();
        // A branch's own file and `packed-refs` can only be judged together.
        let afterwards = |path: &Path| match changes
            .binary_search_by(|it| it.path.as_path().cmp(path))
            .map(|at| changes[at].after.kind)
        {
            Ok(Kind::File) => Some(stage.source(path)),
            Ok(_) => None,
            Err(_) => Some(path.into()),
        };
        let mut objections: Vec<_> = plan
            .branches
            .moved_if(afterwards)
            .map(|(path, branch)| refused(&path, moves(branch)))
            .collect();
        for Change { path, after, .. } in &changes {
            let is_link = after.kind == Kind::Link;
            let through = || {
                plan.rule_through(path)
                    .map(|rule| format!("a link here would stand in for a protected path: {rule}"))
            };
            let reason = match plan.may_write(path, exists) {
                Verdict::Denied(Denial::Branch(branch)) if is_link => Some(moves(&branch)),
                Verdict::Allowed(_) | Verdict::Denied(Denial::Branch(_)) => {
                    is_link.then(through).flatten().or_else(|| {
                        let (_, verdict) = authorship.objection([path], |_| false)?;
                        Some(format!(
                            "{verdict}; allow with {}",
                            self.policy.flag_for(&verdict, path, true)?
                        ))
                    })
                }
                denied => Some(denied.to_string()),
            };
            objections.extend(reason.map(|reason| refused(path, reason)));
        }
        objections
    }
}

fn terms_of(stage: &Stage) -> Result<Terms> {
    Terms::deserialize(stage.terms()).step("read the staged run's record")
}
