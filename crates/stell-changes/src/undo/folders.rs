//! Fits an undo's edits to the folders as they are now.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use crate::change::{Change, Conflict, Reason};
use crate::edits::{Action, Content, Edit, Edits, Goal};
use crate::header::{Header, is_git_dir};
use crate::state::{Kind, State};
use crate::tree::Tree;

pub(super) struct Folders<'a> {
    pub header: &'a Header,
    /// The run's changes that involve a folder.
    pub changes: &'a HashMap<PathBuf, Change>,
    /// The build folders whose changes it did not keep.
    pub left_out: Vec<&'a PathBuf>,
    pub tree: &'a mut Tree,
    pub edits: &'a mut Edits,
    pub conflicts: &'a mut Vec<Conflict>,
}

impl Folders<'_> {
    /// A folder that the run made stays if others have put something in it, unless a file needs its
    /// name. Returns those that stay for a reason that the user should hear of.
    pub(super) fn spare_those_in_use(&mut self) -> io::Result<Vec<PathBuf>> {
        let mut spared = Vec::new();
        let mut removals = Vec::new();
        for top in self.edits.removed_folders() {
            let must_give_way =
                self.edits.get(&top).is_some_and(|edit| edit.leaves() != Kind::Missing);
            let mut is_used = false;
            for stranger in self.edits.strangers_in(self.tree, &top)? {
                if must_give_way {
                    let now = self.tree.look(&stranger)?.kind;
                    removals.push(Edit {
                        path: stranger.as_path().into(),
                        now,
                        action: Action::Remove,
                    });
                    self.conflicts
                        .push(Conflict { path: stranger, reason: Reason::InFolderThatGivesWay });
                } else {
                    is_used |= self.spare_around(&top, &stranger);
                }
            }
            if is_used {
                spared.push(top);
            }
        }
        self.edits.add(removals);
        Ok(spared)
    }

    /// Spares the folders from `top` down to `stranger`. Says whether that is someone's own work, as
    /// opposed to build output or git's housekeeping.
    fn spare_around(&mut self, top: &Path, stranger: &Path) -> bool {
        let above = || stranger.ancestors().take_while(|above| above.starts_with(top));
        // A new repository that someone has since used, by tagging say, stays whole.
        let repo = above().find(|above| is_git_dir(above)).map(|git_dir| match git_dir.parent() {
            Some(work_tree) if git_dir.ends_with(".git") && work_tree.starts_with(top) => work_tree,
            _ => git_dir,
        });
        if let Some(repo) = repo.filter(|repo| self.edits.has(repo)) {
            for at in self.edits.beneath(repo) {
                self.edits.0[at].action = Action::Cancelled;
            }
        }
        for folder in above() {
            self.edits.cancel(folder);
        }
        let is_built = self.left_out.iter().any(|folder| stranger.starts_with(folder));
        let is_housekeeping = repo.is_none() && self.header.is_in_git(stranger);
        !is_built && !is_housekeeping
    }

    /// What is restored needs its folder, even if that was not asked for or has gone since.
    pub(super) fn add_the_missing(&mut self) -> io::Result<()> {
        self.edits.drop_cancelled();
        let mut todo: Vec<PathBuf> = Vec::new();
        for edit in self.edits.0.iter().filter(|edit| edit.leaves() != Kind::Missing) {
            if let Some(folder) =
                edit.path.parent().filter(|it| todo.last().is_none_or(|last| last != it))
            {
                todo.push(folder.into());
            }
        }
        let mut added = BTreeMap::new();
        while let Some(folder) = todo.pop() {
            let will_be_there =
                self.edits.get(&folder).is_some_and(|it| it.leaves() == Kind::Folder);
            if folder.parent().is_none() || will_be_there || added.contains_key(&folder) {
                continue;
            }
            todo.extend(folder.parent().map(Path::to_owned));
            let now = self.tree.read(&folder, self.header)?;
            if now.kind == Kind::Folder {
                self.edits.cancel(&folder);
                continue;
            }
            let change =
                self.changes.get(&folder).filter(|change| change.before.kind == Kind::Folder);
            // Git makes and removes the folders of refs as it needs them.
            let is_expected = change.is_some_and(|change| now.is_same(&change.after))
                || (now.kind == Kind::Missing && self.header.ref_storage(&folder).is_some());
            if !is_expected {
                self.conflicts.push(Conflict { path: folder.clone(), reason: Reason::FolderGone });
            }
            let usual = State { kind: Kind::Folder, mode: 0o755, ..State::default() };
            let goal =
                Goal::new(change.map_or(&usual, |change| &change.before), now.kind, Content::Same);
            let edit =
                Edit { path: folder.as_path().into(), now: now.kind, action: Action::Create(goal) };
            added.insert(folder, edit);
        }
        self.edits.add(added.into_values().collect());
        Ok(())
    }
}
