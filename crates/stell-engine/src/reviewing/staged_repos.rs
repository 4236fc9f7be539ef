//! Finds what git on the host must not obey in the repositories that a staged run has made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stell_base::{Context, Host, Result};
use stell_changes::{Kind, Outcome, Stage, Waits, git_folder_of, is_dot_git};
use stell_git::{Repo, UserConfig, with_changes};
use stell_plan::Plan;

use super::config;

/// What becomes of those repositories' files.
#[derive(Default)]
pub(super) struct Sifted {
    pub waiting: Vec<Waits>,
    /// The configs whose changes are all harmless, each with the content that the host is to get.
    pub configs: Vec<(PathBuf, Vec<u8>)>,
}

pub(super) fn sift_new_repos(host: &Host, plan: &Plan, stage: &Stage) -> Result<Sifted> {
    let source_of = &|path: &Path| match stage.change(path) {
        Some(change) if change.after.kind == Kind::Missing => None,
        Some(_) => Some(stage.source(path)),
        None => Some(path.into()),
    };
    let outcome = Outcome { host, roots: stage.roots(), source_of, staged: &stage.changes };
    let made = || stage.changes.iter().filter(|it| it.after.kind != Kind::Missing);
    let mut sifted = Sifted::default();
    let folders: BTreeSet<&Path> = made().filter_map(|it| git_folder_of(&it.path)).collect();
    for folder in folders {
        if outcome.is_git_folder(folder) && !plan.holds_git_folder(folder) {
            sifted.add_git_folder(&outcome, stage, folder)?;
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
        sifted.waiting.extend(named.map(|it| Waits::Copy(it.path.clone())));
    }
    Ok(sifted)
}

impl Sifted {
    fn add_git_folder(&mut self, outcome: &Outcome, stage: &Stage, folder: &Path) -> Result<()> {
        let was_one = Outcome::on_host(outcome.host, outcome.roots).is_git_folder(folder);
        for path in outcome.obeyed_in(folder) {
            let is_staged = stage.change(&path).is_some();
            if (was_one && !is_staged) || outcome.is_harmless_pointer(&path) {
                continue;
            }
            if !is_staged {
                // The host has the file, and must not get what makes git obey it.
                let parts = ["HEAD", "objects", "commondir"].map(|name| folder.join(name));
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
            let (harmless, others) = outcome.sort_keys(&path, [&old, &new]);
            if others.is_empty() {
                self.configs.push((path, with_changes(&old, &harmless)));
            } else {
                self.waiting.push(Waits::Keys(path, others));
            }
        }
        Ok(())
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
