//! What an undo or an apply is going to do to each path.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::state::{Attribute, FileId, FileTime, Inode, Kind, State};
use crate::tree::Tree;

/// Where a file's wanted content is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Content {
    /// The file has it already, or it is no file.
    #[default]
    Same,
    /// The file starts with it, and need only be cut short.
    Start,
    /// This file has it, or starts with it.
    File(Box<Path>),
    /// A run has kept it in this folder, under this number.
    Kept(Arc<Path>, u32),
    Bytes(Box<[u8]>),
}

/// What is to be at a path.
#[derive(Debug, Clone, Default)]
pub(crate) struct Goal {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub content: Content,
    pub target: Option<Box<Path>>,
    pub attributes: Box<[Attribute]>,
    pub owner: Option<(u32, u32)>,
    /// `None` for the present time.
    pub modified: Option<FileTime>,
}

impl Goal {
    /// `wanted`, in place of what is there `now`.
    pub(crate) fn new(wanted: &State, now: Kind, content: Content) -> Box<Self> {
        let inode = Some(wanted.inode).filter(|inode| *inode != Inode::default());
        Box::new(Self {
            kind: wanted.kind,
            mode: wanted.mode,
            size: wanted.size,
            content,
            target: (wanted.kind == Kind::Link).then(|| wanted.target.0.as_path().into()),
            attributes: wanted.attributes.clone(),
            owner: inode.map(|inode| inode.owner),
            // A file that was edited gets a new time, or build tools would keep what they made of it.
            modified: inode.filter(|_| now == Kind::Missing).map(|inode| inode.modified),
        })
    }

    /// The same for a new file, where it was for the one that is now at `path`.
    pub(crate) fn for_a_copy_of(mut self: Box<Self>, path: &Path) -> Box<Self> {
        if matches!(self.content, Content::Same | Content::Start) {
            self.content = Content::File(path.into());
        }
        self
    }
}

/// Where files come from: those at or beneath `to` are at the same place in `from`. All the files of
/// a moved folder share one, since it may have any number.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Source {
    from: PathBuf,
    to: PathBuf,
}

impl Source {
    /// That of a file that moves from `from` to `to`.
    pub(crate) fn new(from: &Path, to: &Path) -> Self {
        let (mut from, mut to) = (from.to_owned(), to.to_owned());
        while from.file_name().is_some() && from.file_name() == to.file_name() {
            from.pop();
            to.pop();
        }
        Self { from, to }
    }

    /// Where the file is that is wanted at `path`.
    pub(crate) fn of(&self, path: &Path) -> PathBuf {
        self.from.iter().chain(path.iter().skip(self.to.iter().count())).collect()
    }
}

#[derive(Debug, Default)]
pub(crate) enum Action {
    /// Nothing, after all.
    #[default]
    Cancelled,
    Remove,
    /// Put something new there.
    Create(Box<Goal>),
    /// Change the file or folder that is there, which keeps its inode.
    Mend(Box<Goal>),
    /// Bring a file from another path, which loses it, and then perhaps mend it.
    Move {
        from: Arc<Source>,
        mend: Option<Box<Goal>>,
    },
    /// Make it one more name of the file that will be at another path.
    Link {
        to: Box<Path>,
    },
}

#[derive(Debug)]
pub(crate) struct Edit {
    pub path: Box<Path>,
    /// What is there until then.
    pub now: Kind,
    pub action: Action,
}

impl Edit {
    /// What is there afterwards.
    pub(crate) fn leaves(&self) -> Kind {
        match &self.action {
            Action::Cancelled => self.now,
            Action::Remove => Kind::Missing,
            Action::Create(goal) | Action::Mend(goal) => goal.kind,
            Action::Move { .. } | Action::Link { .. } => Kind::File,
        }
    }

    /// Where its file comes from, if it is moved there.
    pub(crate) fn source(&self) -> Option<PathBuf> {
        match &self.action {
            Action::Move { from, .. } => Some(from.of(&self.path)),
            _ => None,
        }
    }

    pub(crate) fn removes_a_folder(&self) -> bool {
        self.now == Kind::Folder && self.leaves() != Kind::Folder
    }
}

/// Paths that are all to be names of one file.
#[derive(Default)]
pub(crate) struct LinkGroup {
    /// That file, with its digest.
    pub wanted: State,
    /// Those that have an edit, each with the file that it names now.
    pub members: Vec<(PathBuf, FileId)>,
    /// Paths that may name the wanted file already.
    pub others: Vec<PathBuf>,
}

/// At most one edit for each path, in path order: what is beneath a folder comes right after it.
#[derive(Debug, Default)]
pub(crate) struct Edits(pub Vec<Edit>);

impl Edits {
    /// Adds `more`, each in the place of any edit that its path has.
    pub(crate) fn add(&mut self, more: Vec<Edit>) {
        if more.is_empty() {
            return;
        }
        for edit in &more {
            self.cancel(&edit.path);
        }
        self.drop_cancelled();
        if self.0.is_empty() {
            self.0 = more;
        } else {
            self.0.extend(more);
        }
        self.0.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    }

    pub(crate) fn drop_cancelled(&mut self) {
        self.0.retain(|edit| !matches!(edit.action, Action::Cancelled));
    }

    pub(crate) fn position(&self, path: &Path) -> Option<usize> {
        let at = self.0.binary_search_by(|edit| (*edit.path).cmp(path)).ok()?;
        if matches!(self.0[at].action, Action::Cancelled) { None } else { Some(at) }
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&Edit> {
        self.position(path).map(|at| &self.0[at])
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        self.position(path).is_some()
    }

    pub(crate) fn cancel(&mut self, path: &Path) {
        if let Some(at) = self.position(path) {
            self.0[at].action = Action::Cancelled;
        }
    }

    pub(crate) fn replace_instead_of_mending(&mut self, path: &Path) {
        let Some(at) = self.position(path) else { return };
        let edit = &mut self.0[at];
        edit.action = match std::mem::take(&mut edit.action) {
            Action::Mend(goal) => Action::Create(goal.for_a_copy_of(path)),
            other => other,
        };
    }

    /// The positions of the edits at and beneath `top`.
    pub(crate) fn beneath(&self, top: &Path) -> std::ops::Range<usize> {
        let start = self.0.partition_point(|edit| *edit.path < *top);
        start..start + self.0[start..].partition_point(|edit| edit.path.starts_with(top))
    }

    /// The folders that go, but for those within another that does.
    pub(crate) fn removed_folders(&self) -> Vec<PathBuf> {
        let removed = self.0.iter().filter(|edit| edit.removes_a_folder());
        let mut tops: Vec<PathBuf> = removed.map(|edit| edit.path.to_path_buf()).collect();
        tops.dedup_by(|inner, outer| inner.starts_with(outer));
        tops
    }

    /// What is beneath the folder `top` and has no edit.
    pub(crate) fn strangers_in(&self, tree: &mut Tree, top: &Path) -> io::Result<Vec<PathBuf>> {
        let mut strangers = Vec::new();
        tree.walk(top, |path| {
            if !self.has(&path) {
                strangers.push(path);
            }
        })?;
        Ok(strangers)
    }

    /// Has one path of `group` provide the file, and the others link to that.
    pub(crate) fn link_up(&mut self, tree: &mut Tree, mut group: LinkGroup) {
        group.members.retain(|(path, _)| self.has(path));
        let Some((anchor, file)) = self.anchor_of(tree, &group) else { return };
        for (path, named_now) in group.members.iter().filter(|(path, _)| *path != anchor) {
            let Some(at) = self.position(path) else { continue };
            let edit = &mut self.0[at];
            edit.action = if edit.now == Kind::File && file == Some(*named_now) {
                Action::Cancelled
            } else {
                Action::Link { to: anchor.as_path().into() }
            };
        }
    }

    /// The path that will have the file, and that file if it exists yet. One that lives on is best,
    /// since it may have names that are not known.
    fn anchor_of(&self, tree: &mut Tree, group: &LinkGroup) -> Option<(PathBuf, Option<FileId>)> {
        let action = |path: &Path| self.get(path).map(|edit| &edit.action);
        for (path, named_now) in &group.members {
            if let Some(Action::Mend(_)) = action(path) {
                return Some((path.clone(), Some(*named_now)));
            }
        }
        for path in group.others.iter().filter(|path| !self.has(path)) {
            if let Ok(found) = tree.read_as(path, false)
                && found.is_same(&group.wanted)
            {
                return Some((path.clone(), Some(found.inode.id)));
            }
        }
        for (path, _) in &group.members {
            if let Some(Action::Move { from, .. }) = action(path) {
                return Some((
                    path.clone(),
                    tree.look(&from.of(path)).ok().map(|found| found.inode.id),
                ));
            }
        }
        group.members.first().map(|(path, _)| (path.clone(), None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_gives_back_the_path_that_it_was_made_from() {
        for (from, to) in [("/p/a", "/p/b"), ("/p/new/d/f", "/p/old/d/f"), ("/a/f", "/b/a/f")] {
            let found = Source::new(from.as_ref(), to.as_ref()).of(to.as_ref());
            assert_eq!(found.as_os_str(), from);
        }
    }
}
