//! Git makes and removes the folders of objects, refs and logs as it needs them, so for an apply
//! none of those is a conflict.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::Git;
use crate::state::Kind;
use crate::steps::{Action, Content, Goal, Step};

impl Git<'_> {
    /// Keeps those that are still in use, and makes those that are missing.
    pub(crate) fn fit_folders(&mut self) -> io::Result<()> {
        for top in self.steps.removed_folders() {
            let is_removal = self.steps.get(&top).is_some_and(|it| it.leaves() == Kind::Missing);
            if !is_removal || self.store_of(&top).is_none() {
                continue;
            }
            for staying in self.steps.strangers_in(self.tree, &top)? {
                for folder in staying.ancestors().take_while(|it| it.starts_with(&top)) {
                    self.steps.cancel(folder);
                }
            }
        }
        self.steps.drop_cancelled();

        let mut added: BTreeMap<PathBuf, Step> = BTreeMap::new();
        for step in self.steps.0.iter().filter(|step| step.leaves() != Kind::Missing) {
            let Some(store) = self.store_of(&step.path) else { continue };
            for folder in step.path.ancestors().skip(1).take_while(|it| *it != store) {
                let now = self.tree.look(folder)?.kind;
                let afterwards = self.steps.get(folder).map_or(now, Step::leaves);
                if afterwards != Kind::Missing || added.contains_key(folder) {
                    break;
                }
                // It gets the access that git has given its own.
                let like = self.tree.read_as(store, false)?;
                if like.kind != Kind::Folder {
                    break;
                }
                let action = Action::Create(Goal::new(&like, Kind::Folder, Content::Same));
                added.insert(folder.into(), Step { path: folder.into(), now, action });
            }
        }
        self.steps.add(added.into_values().collect());
        Ok(())
    }

    /// If `path` is that of an object, a ref or a log: its `objects` folder, or its git folder.
    fn store_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        match self.header.ref_storage(path) {
            Some((git_dir, _)) => Some(git_dir),
            None => self.header.object_store(path),
        }
    }
}
