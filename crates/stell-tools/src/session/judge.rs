//! Holds what a transaction has staged to its bounds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use stell_base::text::{count, some_of};
use stell_base::{Context, Result};
use stell_changes::{Change, Judge, Kind, Stage};
use stell_engine::name_in;
use stell_git::{RefFile, View, read_refs, ref_storage};
use stell_plan::Plan;

use super::bounds::{Bounds, Git};
use super::progress::once_applied;
use super::stop::Stop;
use crate::tier::Tier;

/// Changes that are within their bounds.
pub(super) struct Passed {
    /// The build output that is not among the outputs, in order. It is left out.
    pub left_out: Vec<PathBuf>,
    /// What a person must approve first.
    pub request: Option<Value>,
}

pub(super) fn judge(plan: &Plan, stage: &Stage, bounds: &Bounds) -> Result<Passed, Stop> {
    let root = &plan.root;
    let mut judge = Judge::new(stage, plan.seen.repos.clone(), plan.seen.user_excludes.clone());
    if bounds.tier < Tier::Refused
        && let Some(folder) = judge.wiped_folder()
    {
        let name = name_in(root, &folder);
        return Err(Stop::Failed(format!(
            "it wipes the untracked folder {name}, which is T3 (purge) and refused"
        )));
    }
    let is_git =
        |change: &&Change| stage.header.git_dirs.iter().any(|dir| change.path.starts_with(&dir.0));
    let (git, own): (Vec<&Change>, Vec<&Change>) = stage.changes.iter().partition(is_git);
    let (left_out, strays): (Vec<PathBuf>, Vec<PathBuf>) = undeclared(root, stage, bounds, &own)?
        .into_iter()
        .partition(|path| judge.is_build_output(path));
    if !strays.is_empty() {
        let names = some_of(strays.iter().map(|path| name_in(root, path)));
        let paths = count(strays.len(), "path");
        return Err(Stop::Failed(format!(
            "it changed {paths} outside its declared outputs: {names}"
        )));
    }
    let mut request = None;
    match &bounds.git {
        _ if git.is_empty() => {}
        Git::Changeable => {}
        Git::OneRef(allowed) => {
            if let Some(other) =
                changed_refs(stage, &git)?.iter().find(|path| !allowed.starts_with(path))
            {
                let name = name_in(root, other);
                return Err(Stop::Failed(format!(
                    "a hook changed {name}, which takes `action: commit` (T2)"
                )));
            }
        }
        Git::OnApproval(asked) => request = Some(asked.clone()),
        Git::Unchanged => {
            return Err(Stop::Failed(
                "it changed git's own files, which takes `action: commit` (T2)".into(),
            ));
        }
    }
    Ok(Passed { left_out, request })
}

/// The paths of those `changes` that are not among the outputs. Fails if a declared path would lead
/// out of the project once `stage` is applied.
fn undeclared(
    root: &Path,
    stage: &Stage,
    bounds: &Bounds,
    changes: &[&Change],
) -> Result<Vec<PathBuf>> {
    let link_at = |path: &Path| match stage.change(path) {
        Some(change) if change.after.kind == Kind::Link => Some(change.after.target.0.clone()),
        Some(_) => None,
        None => path.read_link().ok(),
    };
    for input in bounds.inputs {
        input.path.resolve(root, link_at)?;
    }
    let Some(declared) = bounds.outputs else { return Ok(Vec::new()) };
    let mut outputs = Vec::new();
    for output in declared {
        outputs.extend([output.resolve(root, link_at)?, root.join(&output.0)]);
    }
    let is_declared = |change: &Change| {
        let leads_to =
            |output: &Path| change.after.kind == Kind::Folder && output.starts_with(&change.path);
        outputs.iter().any(|output| change.path.starts_with(output) || leads_to(output))
    };
    Ok(changes
        .iter()
        .filter(|change| !is_declared(change))
        .map(|change| change.path.clone())
        .collect())
}

/// The files of the refs that these `changes` to git's files would move.
fn changed_refs(stage: &Stage, changes: &[&Change]) -> Result<Vec<PathBuf>> {
    let holds_refs = |path: &PathBuf| {
        let mut within =
            stage.header.git_dirs.iter().filter_map(|dir| path.strip_prefix(&dir.0).ok());
        within.any(|name| ["refs", "packed-refs", "HEAD"].iter().any(|it| name.starts_with(it)))
    };
    let mut refs: Vec<PathBuf> =
        changes.iter().map(|change| change.path.clone()).filter(holds_refs).collect();
    refs.extend(changed_in_reftables(stage, changes)?);
    Ok(refs)
}

/// The refs that these `changes` to git's files would move within reftables, whose file names do
/// not tell. Each is given as the path that it would have as a loose ref.
fn changed_in_reftables(stage: &Stage, changes: &[&Change]) -> Result<Vec<PathBuf>> {
    let mut git_dirs = BTreeSet::new();
    for top in &stage.header.git_dirs {
        for change in changes {
            if let Some((git_dir, RefFile::Table)) = ref_storage(&top.0, &change.path) {
                git_dirs.insert(git_dir);
            }
        }
    }
    let mut changed = Vec::new();
    for git_dir in git_dirs {
        let read = |view: View| read_refs(git_dir, view, &[]).on("read the refs in", git_dir);
        let before = read(&|path| Some(path.into()))?;
        let after = read(&|path| once_applied(stage, path))?;
        for name in before.keys().chain(after.keys()) {
            // The others, such as `AUTO_MERGE`, are git's notes to itself.
            let matters = name == "HEAD" || name.starts_with("refs/");
            if matters && before.get(name) != after.get(name) {
                changed.push(git_dir.join(name));
            }
        }
    }
    Ok(changed)
}
