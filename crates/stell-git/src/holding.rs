//! Finds where a repository has some content at some path.

use std::collections::BTreeSet;
use std::path::Path;

use stell_base::paths::bytes;

use crate::ancestry::{Commit, Reach, tips_of};
use crate::index::Index;
use crate::objects::{Objects, id_of};
use crate::provenance::listed_in;
use crate::repo::Repo;

/// What a checkout could take a file's content from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holding {
    /// The commit with this id.
    Commit(String),
    /// The index.
    Index,
}

impl Repo {
    /// Whether `commit` follows the one that is checked out, and has `new` at the `relative` path
    /// where that has `old`. With no `new` it lacks the path. `None` if something cannot be read.
    pub fn would_replace(
        &self,
        commit: &str,
        relative: &Path,
        old: &[u8],
        new: Option<&[u8]>,
    ) -> Option<bool> {
        let objects = Objects::open(&self.common_dir);
        let (_, head_id) = self.head_if(|path| Some(path.into()))?;
        let head = Commit::read(&objects, &head_id)?;
        let next = Commit::read(&objects, commit)?;
        let has = |commit: &Commit, content: Option<&[u8]>| {
            let listed = listed_in(&objects, commit.tree.clone()?, relative)?;
            Some(listed.map(|(_, id)| id) == content.map(|it| id_of("blob", it, head_id.len())))
        };

        Some(next.parents.contains(&head_id) && has(&head, Some(old))? && has(&next, new)?)
    }

    /// What has `content` at the `relative` path, of the index, the commits that refs point at, and
    /// the others made `since` this second.
    pub fn holding(&self, relative: &Path, content: &[u8], since: i64) -> Option<Holding> {
        let objects = Objects::open(&self.common_dir);
        // Its id is of SHA-1 or of SHA-256. Nearly always the repository has neither.
        let ids = [40, 64].map(|digits| id_of("blob", content, digits));
        if !ids.iter().any(|id| objects.contains(id)) {
            return None;
        }
        let tips = tips_of(&self.common_dir);
        let tips: BTreeSet<String> =
            tips.sure.into_values().chain(tips.doubtful.into_values()).collect();
        let mut reach = Reach::new(&objects, &tips, BTreeSet::new());
        reach.walk_back_to(&objects, since);
        for id in reach.walked.iter().chain(&tips) {
            if let Some(tree) = Commit::read(&objects, id).and_then(|commit| commit.tree)
                && let Some(Some((_, blob))) = listed_in(&objects, tree, relative)
                && ids.contains(&blob)
            {
                return Some(Holding::Commit(id.clone()));
            }
        }
        let index = Index::read(self, &|path| path == bytes(relative));
        if index.0.iter().any(|entry| entry.holds(content)) { Some(Holding::Index) } else { None }
    }
}
