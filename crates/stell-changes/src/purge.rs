//! Sorts a stage's changes into build output, and the wiping of folders that git could not bring back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stell_git::Repo;

use crate::output::BuildOutput;
use crate::tree::Tree;
use crate::{Kind, Stage};

/// Judges folders by the real tree, which a staged run has not changed.
pub struct Judge<'a> {
    stage: &'a Stage,
    output: BuildOutput,
}

impl<'a> Judge<'a> {
    /// `user_excludes` is the user's own git ignore file.
    pub fn new(stage: &'a Stage, repos: Vec<Repo>, user_excludes: PathBuf) -> Self {
        Self { stage, output: BuildOutput::new(repos, user_excludes) }
    }

    /// Whether `path` is, or lies in, a folder of build output.
    pub fn is_build_output(&mut self, path: &Path) -> bool {
        let root = &self.stage.header.root.0;
        let is_folder = |path: &Path| {
            self.stage
                .change(path)
                .is_none_or(|it| [it.before.kind, it.after.kind].contains(&Kind::Folder))
        };
        let mut folders = path
            .ancestors()
            .take_while(|above| above.starts_with(root) && above != root)
            .filter(|it| is_folder(it));
        folders.any(|folder| match self.output.verdicts.get(folder) {
            Some(verdict) => *verdict,
            None => {
                let verdict = self.output.judge(folder, !folder.exists());
                *self.output.verdicts.entry(folder.into()).or_insert(verdict)
            }
        })
    }

    /// The first folder with no tracked file that loses all its files: with the folder itself, or
    /// several of them.
    pub fn wiped_folder(&mut self) -> Option<PathBuf> {
        let (stage, tree) = (self.stage, &mut Tree::default());
        let staged = std::cell::OnceCell::new();
        let is_gone = |path: &Path| {
            stage.change(path).is_some_and(|change| change.after.kind != change.before.kind)
        };
        let removed = stage
            .changes
            .iter()
            .filter(|it| !it.in_git && it.before.kind == Kind::File && is_gone(&it.path));
        let above = removed.flat_map(|change| {
            change.path.ancestors().skip(1).take_while(|above| **above != *stage.header.root.0)
        });
        let wiped = above.collect::<BTreeSet<_>>().into_iter().find(|folder| {
            let repo = self
                .output
                .repos
                .iter()
                .filter(|repo| folder.starts_with(&repo.top) && **folder != *repo.top)
                .max_by_key(|repo| &repo.top);
            if repo.is_some_and(|repo| self.output.has_tracked_files(repo, folder))
                || self.is_build_output(folder)
            {
                return false;
            }
            let mut files = tree.descendants(folder).unwrap_or_default();
            files.retain(|path| {
                tree.look(path).is_ok_and(|it| it.kind == Kind::File) && !self.is_build_output(path)
            });
            files.iter().all(|file| is_gone(file))
                && files.len() > usize::from(!is_gone(folder))
                && !are_moved(stage, staged.get_or_init(|| staged_digests(stage, tree)), &files)
        });
        wiped.map(Into::into)
    }
}

fn staged_digests(stage: &Stage, tree: &mut Tree) -> BTreeSet<String> {
    let written = stage.changes.iter().filter(|it| it.after.kind == Kind::File && !it.in_git);
    written.filter_map(|it| stage.digest(tree, &it.path).ok()).collect()
}

/// Whether the content of each of `files` is staged under another name.
fn are_moved(stage: &Stage, digests: &BTreeSet<String>, files: &[PathBuf]) -> bool {
    let mut old =
        files.iter().map(|file| stage.change(file).and_then(|it| it.before.digest.as_ref()));
    old.all(|digest| digest.is_some_and(|digest| digests.contains(digest)))
}
