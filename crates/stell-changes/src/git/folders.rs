//! Git makes and removes the folders of objects, refs and logs as it needs them, so for an apply
//! none of those is a conflict.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::Git;
use crate::edits::{Action, Content, Edit, Goal};
use crate::state::Kind;

impl Git<'_> {
    /// Keeps those that are still in use, and makes those that are missing.
    pub(crate) fn fit_folders(&mut self) -> io::Result<()> {
        for top in self.edits.removed_folders() {
            let is_removal = self.edits.get(&top).is_some_and(|it| it.leaves() == Kind::Missing);
            if !is_removal || self.store_of(&top).is_none() {
                continue;
            }
            for staying in self.edits.strangers_in(self.tree, &top)? {
                for folder in staying.ancestors().take_while(|it| it.starts_with(&top)) {
                    self.edits.cancel(folder);
                }
            }
        }
        self.edits.drop_cancelled();

        let mut added: BTreeMap<PathBuf, Edit> = BTreeMap::new();
        for edit in self.edits.0.iter().filter(|edit| edit.leaves() != Kind::Missing) {
            let Some(store) = self.store_of(&edit.path) else { continue };
            for folder in edit.path.ancestors().skip(1).take_while(|it| *it != store) {
                let now = self.tree.look(folder)?.kind;
                let afterwards = self.edits.get(folder).map_or(now, Edit::leaves);
                if afterwards != Kind::Missing || added.contains_key(folder) {
                    break;
                }
                // It gets the access that git has given its own.
                let like = self.tree.read_as(store, false)?;
                if like.kind != Kind::Folder {
                    break;
                }
                let action = Action::Create(Goal::new(&like, Kind::Folder, Content::Same));
                added.insert(folder.into(), Edit { path: folder.into(), now, action });
            }
        }
        self.edits.add(added.into_values().collect());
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
