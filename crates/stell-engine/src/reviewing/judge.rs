//! Decides which changes to the files that the host obeys are harmless.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_base::paths::{exists, resolve};
use stell_base::text::sha256;
use stell_base::{Host, Result};
use stell_changes::Reviewer;
use stell_git::{
    Circumstances, Config, KeyChange, Provenance, Repo, Sorted, UserConfig, sort_changes,
};
use stell_plan::Plan;

use super::origins::Origins;

pub(crate) struct Judge {
    plan: Arc<Plan>,
    host: Host,
    pub origins: Origins,
    /// By shared git folder.
    histories: HashMap<PathBuf, Provenance>,
    /// For each file that has been found to wait: its digest, and what was checked out.
    waiting: HashMap<PathBuf, (String, Option<String>)>,
    /// For a staged run: where each path that it changes has its content, or `None` if it is removed.
    pub staged: HashMap<PathBuf, Option<PathBuf>>,
    /// Why the record could not be read, if it could not. Changes then wait.
    pub failure: Option<stell_base::Error>,
}

impl Judge {
    pub(crate) fn new(plan: Arc<Plan>, host: Host, origins: Origins) -> Self {
        Self {
            plan,
            host,
            origins,
            histories: HashMap::new(),
            waiting: HashMap::new(),
            staged: HashMap::new(),
            failure: None,
        }
    }

    /// Where `path` is once the run's changes are made.
    fn afterwards(&self, path: &Path) -> Option<PathBuf> {
        self.staged.get(path).cloned().unwrap_or(Some(path.into()))
    }

    fn head_of(&self, repo: &Repo) -> Option<String> {
        repo.head_if(|path| self.afterwards(path)).map(|(_, commit)| commit)
    }

    /// The repository that would track `path`, if it was there before the run.
    fn repo_of(&self, path: &Path) -> Option<Repo> {
        let repo = Repo::around(path.parent()?)?;
        let is_known = self.plan.seen.repos.iter().any(|it| {
            // A submodule that was not checked out has its git folder there already.
            let is_module = repo.common_dir.starts_with(it.common_dir.join("modules"));
            it.common_dir == repo.common_dir || (is_module && repo.common_dir.join("HEAD").exists())
        });
        if is_known && !path.starts_with(&repo.common_dir) { Some(repo) } else { None }
    }

    fn history_of(&mut self, repo: &Repo) -> Option<&mut Provenance> {
        let common_dir = &repo.common_dir;
        if !self.histories.contains_key(common_dir) {
            let found = self.origins.history_of(common_dir);
            let (tips, brought) = found.map_err(|error| self.failure = Some(error)).ok()?;
            self.histories.insert(common_dir.clone(), Provenance::new(common_dir, &tips, brought));
        }
        self.histories.get_mut(common_dir)
    }

    /// Sorts `changes` to the host's `config`, which is at `path`. `is_made` says whether the harmless
    /// ones will be made, so that a new remote is to go on record.
    pub(crate) fn sort(
        &self,
        path: &Path,
        config: &[u8],
        changes: Vec<KeyChange>,
        is_made: impl FnOnce(&Sorted) -> bool,
    ) -> Result<Sorted> {
        let git_dir = path.parent().unwrap_or(path);
        let is_own_work_tree = &|named: &Path| {
            let top = resolve(git_dir, named).real;
            let is_ordinary = top.starts_with(&self.plan.root)
                && top != self.plan.root
                && self.plan.rule_on(&top).is_none()
                && !top.iter().any(|name| name == ".git");
            // Git removes a submodule's folder before it unsets the key.
            let is_empty = !top.read_dir().is_ok_and(|mut entries| entries.next().is_some());
            is_ordinary
                && git_dir.iter().any(|name| name == "modules")
                && (is_empty || Repo::at(&top).is_some_and(|repo| repo.git_dir == git_dir))
        };
        let common_dir = Repo::common_dir_of(git_dir);
        self.origins.with_remotes(&common_dir, |mut remotes| {
            remotes.used.extend(UserConfig::load(&self.host, None).remotes());
            let others = ["config", "config.worktree"].map(|name| git_dir.join(name));
            let shared = common_dir.join("config");
            let files: Vec<PathBuf> = others.into_iter().chain([shared]).collect();
            remotes.used.extend(Config::load(&files, &self.host, &|_, _| true).remotes());
            let known = Circumstances { remotes: &remotes, is_own_work_tree };
            let sorted = sort_changes(config, changes, &known);
            (if is_made(&sorted) { sorted.remotes.clone() } else { remotes }, sorted)
        })
    }

    /// Whether what `path` was settings for is gone: a folder, a work tree, or its git folder.
    fn has_lost_its_purpose(&self, path: &Path) -> bool {
        let is_gone = |folder: &Path| self.afterwards(folder).is_none_or(|it| !exists(&it));
        let inner =
            self.plan.seen.repos.iter().filter(|repo| !self.plan.root.starts_with(&repo.top));
        let mut work_trees = inner.filter(|repo| path.starts_with(&repo.top));
        path.ends_with(".git")
            || work_trees.any(|repo| is_gone(&repo.top.join(".git")))
            || self.plan.folder_set_by(path).is_some_and(is_gone)
            || (self.plan.is_in_git_dir(path) && path.parent().is_some_and(is_gone))
    }
}

impl Reviewer for Judge {
    fn accepts(&mut self, path: &Path, content: &[u8], is_executable: bool) -> bool {
        let Some(repo) = self.repo_of(path) else { return false };
        let Ok(relative) = path.strip_prefix(&repo.top) else { return false };
        let case = (format!("{} {is_executable}", sha256(content)), self.head_of(&repo));
        if self.waiting.get(path) == Some(&case) {
            return false;
        }
        let is_tracked = self.history_of(&repo).is_some_and(|history| {
            history.has_file(case.1.as_deref(), relative, content, is_executable)
        });
        if !is_tracked {
            self.waiting.insert(path.into(), case);
        }
        is_tracked
    }

    fn accepts_removal(&mut self, path: &Path, file: Option<(&[u8], bool)>) -> bool {
        if self.has_lost_its_purpose(path) {
            return true;
        }
        if !file.is_some_and(|(content, is_executable)| self.accepts(path, content, is_executable))
        {
            return false;
        }
        let Some(repo) = self.repo_of(path) else { return false };
        let Ok(relative) = path.strip_prefix(&repo.top) else { return false };

        let head = self.head_of(&repo);
        self.history_of(&repo).zip(head).is_some_and(|(it, head)| it.lacks(&head, relative))
    }
}
