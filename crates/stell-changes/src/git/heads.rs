//! Keeps each work tree's `HEAD` on a branch that exists. On any other, git shows every file as
//! new, and the next commit has no history.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use stell_git::Repo;

use super::afterwards::{self, common_dir_of};
use super::{Folder, Git};
use crate::change::{Conflict, Reason};
use crate::ref_changes::{read_value, target_of};

type Folders = BTreeMap<PathBuf, Folder>;

/// What is known of a `HEAD` that would be on a branch that does not exist.
#[derive(Debug, Clone, Copy)]
struct Facts {
    is_on_it_now: bool,
    exists_now: bool,
    /// Whether it was so in the state that is being brought about, as before a first commit.
    is_meant: bool,
}

/// The change that must not be made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    DeletesBranch,
    MovesHead,
}

fn fault(facts: Facts) -> Option<Fault> {
    match facts {
        Facts { is_meant: true, .. } => None,
        Facts { exists_now: true, .. } => Some(Fault::DeletesBranch),
        Facts { is_on_it_now: true, .. } => None,
        Facts { .. } => Some(Fault::MovesHead),
    }
}

impl Git<'_> {
    /// Refuses each change in `folders` that would leave a `HEAD` without its branch.
    pub(super) fn guard_heads(&mut self, folders: &mut Folders, conflicts: &mut Vec<Conflict>) {
        let mut work_trees = BTreeSet::new();
        for git_dir in folders.keys() {
            let common_dir = common_dir_of(git_dir);
            // A repository that comes whole is as it was meant to be.
            if common_dir.join("HEAD").exists() {
                work_trees.insert(git_dir.clone());
                work_trees.extend(Repo::git_dirs_in(&common_dir));
            }
        }
        for work_tree in work_trees {
            // A `HEAD` that has to stay where it is needs the branch that it is on now.
            for _ in 0..2 {
                let Some((git_dir, name)) = self.at_fault(&work_tree, folders) else { break };
                let Some(folder) = folders.get_mut(&git_dir) else { break };
                let reason = Reason::HeadWithoutBranch;
                if let Some(refs) = &mut folder.refs {
                    self.refuse(&git_dir, &name, reason, refs, conflicts);
                    continue;
                }
                for (path, _) in &folder.files {
                    self.leave(path, None);
                }
                self.leave(&git_dir.join(name), Some(reason));
            }
        }
    }

    /// The ref, with its git folder, whose change leaves the `HEAD` in `work_tree` without a branch.
    fn at_fault(&self, work_tree: &Path, folders: &Folders) -> Option<(PathBuf, String)> {
        let now = |git_dir: &Path, name: &str| read_value(git_dir, &|path| Some(path.into()), name);
        let after = |git_dir: &Path, name: &str| match folders
            .get(git_dir)
            .and_then(|folder| folder.refs.as_ref())
        {
            Some(refs) => refs.afterwards(name).cloned(),
            None => read_value(git_dir, &afterwards::view(self.edits), name),
        };
        let is_marked = |git_dir: &Path, name: &str| {
            self.plans.get(git_dir).and_then(|plan| plan.get(name)).is_some_and(|it| it.unborn)
        };
        // With reftables the file is only a stub, but it goes when the work tree does.
        afterwards::view(self.edits)(&work_tree.join("HEAD"))?;
        let common_dir = common_dir_of(work_tree);
        let head = after(work_tree, "HEAD")?;
        let branch = target_of(&head)?;
        if after(&common_dir, branch).is_some() {
            return None;
        }
        let facts = Facts {
            is_on_it_now: now(work_tree, "HEAD").as_ref() == Some(&head),
            exists_now: now(&common_dir, branch).is_some(),
            is_meant: is_marked(work_tree, "HEAD") || is_marked(&common_dir, branch),
        };
        Some(match fault(facts)? {
            Fault::DeletesBranch => (common_dir, branch.into()),
            Fault::MovesHead => (work_tree.into(), "HEAD".into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_may_lack_its_branch_only_if_it_does_already_or_is_meant_to() {
        for (is_on_it_now, exists_now, is_meant, expected) in [
            (true, true, false, Some(Fault::DeletesBranch)),
            (false, true, false, Some(Fault::DeletesBranch)),
            (false, false, false, Some(Fault::MovesHead)),
            (true, false, false, None),
            (true, true, true, None),
            (false, false, true, None),
        ] {
            let facts = Facts { is_on_it_now, exists_now, is_meant };
            assert_eq!(fault(facts), expected, "{facts:?}");
        }
    }
}
