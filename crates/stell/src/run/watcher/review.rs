//! The checks at the end of a run, for what got past the watcher or was allowed on condition.

use std::path::{Path, PathBuf};

use stell_base::text::shown;
use stell_base::{Context, Result};
use stell_changes::{Change, Ending, Finished, Kind};
use stell_plan::{Arrival, RuleKind};
use stell_policy::Policy;

use super::keeper::has_changed;
use super::{Suggestions, Watcher};
use crate::evidence::Evidence;

/// What is known of a run once its journal is closed.
#[derive(Debug)]
pub(crate) struct Review {
    pub finished: Finished,
    pub suggestions: Suggestions,
    /// Why the run's receipt or entry could not be written.
    pub unrecorded: Option<stell_base::Error>,
}

impl Watcher {
    /// Adds to `ending`, and ends the journal with it. `tips` is what the protected branches pointed at when the run began.
    pub(crate) fn finish(
        mut self,
        policy: &Policy,
        mut ending: Ending,
        tips: &[Option<String>],
        evidence: &mut Evidence,
    ) -> Result<Review> {
        let plan = self.plan.clone();
        let name = |path: &Path| shown(path.strip_prefix(&plan.root).unwrap_or(path));
        let mut findings: Vec<String> = self.keeper.stop().into_iter().collect();
        findings.extend(
            self.denials.unkept.take().map(|reason| format!("a change was refused: {reason}")),
        );
        if self.active {
            for (path, rule) in self.appeared() {
                findings.push(match self.is_in_new_repo(&path) {
                    true => format!(
                        "a new repository brings {}: {rule}; review it before you open that folder",
                        name(&path)
                    ),
                    false => format!(
                        "{} appeared during the run: {rule}; if you did not make it, remove it",
                        name(&path)
                    ),
                });
            }
        }
        let moved = plan
            .branches
            .names
            .iter()
            .zip(plan.branches.tips())
            .zip(tips)
            .filter(|((_, now), before)| now != *before);
        findings.extend(moved.map(|((branch, _), before)| {
            format!(
                "the protected branch {} moved during the run; it was at {}",
                shown(branch),
                shown(before.as_deref().unwrap_or("nothing"))
            )
        }));

        let (denials, suggestions) = self.denials.explain(policy);
        ending.denials.extend(denials);
        for denied in &mut ending.denials {
            let texts =
                [&mut denied.path, &mut denied.rule].into_iter().chain(&mut denied.allow_with);
            texts.for_each(|text| *text = evidence.recorder.redactor.mask(text));
        }
        ending.findings.extend(findings);
        // An agent is expected to keep files in its home.
        let unexpected = self.private_home.iter().filter(|_| policy.manifest.agent.is_none());
        ending.private_home = unexpected.map(|path| shown(Path::new("~").join(path))).collect();
        let note = |change: &Change| {
            evidence.note(change);
            vet(policy, change)
        };
        Ok(Review {
            finished: self
                .journal
                .finish(ending, note)
                .step("end the run's journal")
                .map_err(stell_changes::still_undoable)?,
            suggestions,
            unrecorded: None,
        })
    }

    /// The protected paths that exist now and did not at the start.
    fn appeared(&self) -> Vec<(PathBuf, String)> {
        let (plan, mut found) = (&self.plan, Vec::new());
        let known = plan.folders_to_watch();
        let mut todo: Vec<PathBuf> =
            known.iter().map(PathBuf::from).filter(|folder| has_changed(plan, folder)).collect();
        while let Some(folder) = todo.pop() {
            for arrival in stell_policy::look_again(plan, &folder, None) {
                match arrival {
                    Arrival::Folder(inner) => {
                        todo.extend((!known.contains(inner.as_os_str())).then_some(inner))
                    }
                    Arrival::Match(path, rule) => {
                        let is_new = rule.kind != RuleKind::SecretName
                            && plan.hold_on(&path, false).is_none()
                            && plan.areas.writes(&path);
                        found.extend(is_new.then(|| (path, rule.to_string())));
                    }
                }
            }
        }
        found.sort();
        found
    }
}

/// What the user should know of a change to the files of a repository that is new.
pub(crate) fn vet(policy: &Policy, change: &Change) -> Option<String> {
    let is_file = matches!(change.after.kind, Kind::File | Kind::Link)
        && policy.manifest.protects_host_run_files();
    let danger = is_file.then(|| stell_git::vet(&change.path))??;
    let name = shown(change.path.strip_prefix(&policy.root).unwrap_or(&change.path));
    Some(format!("{name} is {danger}; review it before you run git there"))
}
