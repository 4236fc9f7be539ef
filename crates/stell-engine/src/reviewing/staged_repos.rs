//! Finds what git on the host must not obey in the repositories that a staged run has made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stell_base::os::MetadataExt;
use stell_base::{Context, Host, Result};
use stell_changes::{
    Change, GIT_FOLDER_PARTS, Kind, Outcome, Reviewer, Stage, Waits, blob_at, git_folder_of,
    is_dot_git,
};
use stell_git::{Blob, Repo, UserConfig, changed_keys, with_changes};
use stell_plan::Plan;

use super::{Judge, config};

/// What becomes of those repositories' files.
#[derive(Default)]
pub(super) struct Sifted {
    pub waiting: Vec<Waits>,
    /// The configs whose changes are all harmless, each with the content that the host is to get.
    pub configs: Vec<(PathBuf, Vec<u8>)>,
    /// The new configs that wait, each with the part that the host is to get meanwhile.
    pub parts: Vec<(PathBuf, Vec<u8>)>,
    /// The host's git folders that the run removes. A staged move is a removal and a copy.
    removed: Vec<PathBuf>,
}

pub(super) fn sift_new_repos(
    host: &Host,
    plan: &Plan,
    stage: &Stage,
    judge: &mut Judge,
) -> Result<Sifted> {
    let source_of = &|path: &Path| match stage.change(path) {
        Some(change) if change.after.kind == Kind::Missing => None,
        Some(_) => Some(stage.source(path)),
        None => Some(path.into()),
    };
    let outcome = Outcome { host, roots: stage.roots(), source_of, staged: &stage.changes };
    let made = || stage.changes.iter().filter(|it| it.after.kind != Kind::Missing);
    let mut sifted = Sifted { removed: removed_git_folders(host, stage), ..Sifted::default() };
    let folders: BTreeSet<&Path> = made().filter_map(|it| git_folder_of(&it.path)).collect();
    for folder in folders {
        if outcome.is_git_folder(folder) && !plan.holds_git_folder(folder) {
            sifted.add_git_folder(&outcome, stage, judge, folder)?;
        }
    }
    for dot_git in made().filter(|it| is_dot_git(&it.path) && !plan.knows_work_tree_of(&it.path)) {
        let programs = programs_beside(host, plan, &dot_git.path, dot_git.after.kind);
        let is_on_the_way = |path: &Path| {
            programs.iter().any(|program| path.starts_with(program) || program.starts_with(path))
        };
        // One that the host has already can be kept from git only by keeping the repository from it.
        if !outcome.is_harmless_pointer(&dot_git.path) || programs.iter().any(|it| it.exists()) {
            let all = made().filter(|it| it.path.starts_with(&dot_git.path));
            sifted.waiting.extend(all.map(|it| Waits::Copy(it.path.clone())));
        }
        let named = made().filter(|it| it.after.kind != Kind::Folder && is_on_the_way(&it.path));
        for Change { path, .. } in named {
            if !is_vouched_for(judge, path, &stage.source(path)) {
                sifted.waiting.push(Waits::Copy(path.clone()));
            }
        }
    }
    Ok(sifted)
}

fn removed_git_folders(host: &Host, stage: &Stage) -> Vec<PathBuf> {
    let on_host = Outcome::on_host(host, stage.roots());
    let removed = stage.changes.iter().filter(|it| it.after.kind == Kind::Missing);
    let folders = removed.filter(|it| it.path.ends_with("HEAD")).filter_map(|it| it.path.parent());
    folders.filter(|folder| on_host.is_git_folder(folder)).map(Path::to_owned).collect()
}

/// Whether a commit of the user's has at `path` what is at `source`.
fn is_vouched_for(judge: &mut Judge, path: &Path, source: &Path) -> bool {
    // Under a second name it could be changed unreviewed.
    source.symlink_metadata().is_ok_and(|found| found.nlink() == 1)
        && blob_at(source).is_some_and(|blob| judge.accepts(path, &blob))
}

impl Sifted {
    fn add_git_folder(
        &mut self,
        outcome: &Outcome,
        stage: &Stage,
        judge: &mut Judge,
        folder: &Path,
    ) -> Result<()> {
        let was_one = Outcome::on_host(outcome.host, outcome.roots).is_git_folder(folder);
        for path in outcome.obeyed_in(folder) {
            let is_staged = stage.change(&path).is_some();
            if (was_one && !is_staged) || outcome.is_harmless_pointer(&path) {
                continue;
            }
            let source = if is_staged { stage.source(&path) } else { path.clone() };
            let formers = self.former_versions(folder, &path);
            let is_only_moved = source.symlink_metadata().is_ok_and(|found| found.nlink() == 1)
                && blob_at(&source).is_some_and(|blob| formers.contains(&blob));
            if is_only_moved || is_vouched_for(judge, &path, &source) {
                continue;
            }
            if !is_staged {
                // The host has the file, and must not get what makes git obey it.
                let parts = GIT_FOLDER_PARTS.map(|name| folder.join(name));
                let changes = stage.changes.iter().map(|change| &change.path);
                let making = changes.filter(|it| parts.iter().any(|part| it.starts_with(part)));
                self.waiting.extend(making.cloned().map(Waits::Copy));
                continue;
            }
            let Some(new) = outcome.config_at(&path) else {
                self.waiting.push(Waits::Copy(path));
                continue;
            };
            let old = if was_one { config::read(&path).on("read", &path)? } else { Vec::new() };
            let (mut harmless, mut others) = outcome.sort_keys(&path, [&old, &new]);
            for former in &formers {
                let users = changed_keys(&[], &former.content);
                harmless.extend(others.extract_if(.., |key| users.contains(key)));
            }
            let for_host = with_changes(&old, &harmless);
            if others.is_empty() {
                self.configs.push((path, for_host));
                continue;
            }
            if !path.exists() {
                self.parts.push((path.clone(), for_host));
            }
            self.waiting.push(Waits::Keys(path, others));
        }
        Ok(())
    }

    /// What each git folder that the run removes has in the place that `path` has in `folder`.
    fn former_versions(&self, folder: &Path, path: &Path) -> Vec<Blob> {
        let relative = path.strip_prefix(folder).unwrap_or(path);
        // That leads somewhere else from here.
        if path.ends_with("commondir") {
            return Vec::new();
        }
        self.removed.iter().filter_map(|former| blob_at(&former.join(relative))).collect()
    }
}

/// What the user's configs would have git run in the work tree of `dot_git`, which is of this `kind`.
fn programs_beside(host: &Host, plan: &Plan, dot_git: &Path, kind: Kind) -> Vec<PathBuf> {
    let mut git_dirs = vec![dot_git];
    if kind != Kind::Folder {
        git_dirs.extend(plan.seen.repos.iter().map(|repo| repo.common_dir.as_path()));
    }
    let top = dot_git.parent().unwrap_or(dot_git);
    let repo = |it: &Path| Repo { top: top.into(), git_dir: it.into(), common_dir: it.into() };
    let user = UserConfig::load(host, None);
    git_dirs.into_iter().flat_map(|git_dir| repo(git_dir).programs(host, user.files())).collect()
}
