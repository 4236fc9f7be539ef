//! Sorts a stage's changes into build output, and the wiping of folders that git could not bring back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stell_git::Repo;

use crate::output::BuildOutput;
use crate::stage::Stage;
use crate::state::{Digest, Kind};
use crate::tree::Tree;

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
        let stage = self.stage;
        let root = &stage.header.root.0;
        for level in path.ancestors().take_while(|level| level.starts_with(root) && level != root) {
            let change = stage.change(level);
            let is_folder =
                change.is_none_or(|it| [it.before.kind, it.after.kind].contains(&Kind::Folder));
            if is_folder && self.is_build_folder(level) {
                return true;
            }
        }
        false
    }

    fn is_build_folder(&mut self, folder: &Path) -> bool {
        if let Some(verdict) = self.output.verdicts.get(folder) {
            return *verdict;
        }
        let verdict = self.output.judge(folder, !folder.exists());
        self.output.verdicts.insert(folder.into(), verdict);
        verdict
    }

    /// The first folder with no tracked file that loses all its files: with the folder itself, or
    /// several of them.
    pub fn wiped_folder(&mut self) -> Option<PathBuf> {
        let stage = self.stage;
        let mut losing_files = BTreeSet::new();
        let mut staged_content = BTreeSet::new();
        for change in stage.changes.iter().filter(|change| !change.in_git) {
            staged_content.extend(change.after.digest);
            if change.before.kind == Kind::File && change.after.kind != Kind::File {
                let above = change.path.ancestors().skip(1);
                losing_files.extend(above.take_while(|folder| **folder != *stage.header.root.0));
            }
        }
        losing_files
            .into_iter()
            .find(|folder| self.is_wiped(folder, &staged_content))
            .map(Into::into)
    }

    /// A file whose content is among the `staged_content` has only been moved.
    fn is_wiped(&mut self, folder: &Path, staged_content: &BTreeSet<Digest>) -> bool {
        let repo = folder.parent().and_then(|above| self.output.repo_around(above));
        if repo.is_some_and(|repo| self.output.has_tracked_files(repo, folder))
            || self.is_build_output(folder)
        {
            return false;
        }
        let mut tree = Tree::default();
        let mut files = tree.descendants(folder).unwrap_or_default();
        files.retain(|path| {
            tree.look(path).is_ok_and(|it| it.kind == Kind::File) && !self.is_build_output(path)
        });
        let is_gone = |path: &Path| {
            self.stage.change(path).is_some_and(|change| change.after.kind != change.before.kind)
        };
        let is_moved = |path: &Path| {
            let digest = self.stage.change(path).and_then(|change| change.before.digest);
            digest.is_some_and(|digest| staged_content.contains(&digest))
        };
        let fewest = if is_gone(folder) { 1 } else { 2 };
        files.len() >= fewest
            && files.iter().all(|file| is_gone(file))
            && !files.iter().all(|file| is_moved(file))
    }
}
