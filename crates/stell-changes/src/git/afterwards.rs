//! Git's files and objects as they will be once some edits are carried out.

use std::path::{Path, PathBuf};

use stell_git::{Incoming, Objects, RefValue, Repo};

use crate::change::kept_path;
use crate::edits::{Action, Content, Edit, Edits};
use crate::ref_changes::STASH_LOG;
use crate::state::Kind;

/// The file that has what `edit` writes, if that comes from another file.
pub(super) fn new_content(edit: &Edit) -> Option<PathBuf> {
    let (goal, moved) = match &edit.action {
        Action::Create(goal) | Action::Mend(goal) => (Some(goal), None),
        Action::Move { mend, .. } => (mend.as_ref(), edit.source()),
        Action::Cancelled | Action::Remove | Action::Link { .. } => return None,
    };
    match goal.map(|goal| &goal.content) {
        Some(Content::File(path)) => Some(path.to_path_buf()),
        Some(Content::Kept(folder, number)) => Some(kept_path(folder, *number)),
        _ => moved,
    }
}

/// Where the content is that each path will have.
pub(super) fn view(edits: &Edits) -> impl Fn(&Path) -> Option<PathBuf> {
    |path| match edits.get(path) {
        None => Some(path.into()),
        Some(edit) if edit.leaves() == Kind::File => new_content(edit).or(Some(path.into())),
        Some(_) => None,
    }
}

/// The folder with the objects and branches of `git_dir`, which may be that of a work tree that is
/// yet to be made.
pub(super) fn common_dir_of(git_dir: &Path) -> PathBuf {
    let worktrees = git_dir.parent().filter(|it| it.ends_with("worktrees"));
    match worktrees.and_then(Path::parent) {
        Some(common_dir) if !git_dir.exists() => common_dir.into(),
        _ => Repo::common_dir_of(git_dir),
    }
}

/// The objects that a repository will have.
pub(super) struct FutureObjects {
    pub all: Objects,
    /// Whether the edits bring the whole repository, from which git cannot have removed anything.
    is_new: bool,
}

impl FutureObjects {
    pub(super) fn of(git_dir: &Path, edits: &Edits) -> Self {
        let common_dir = common_dir_of(git_dir);
        let folder = common_dir.join("objects");
        let mut incoming = Incoming::new();
        for at in edits.beneath(&folder).chain(edits.beneath(&common_dir.join("shallow"))) {
            if let Some(source) = new_content(&edits.0[at]) {
                incoming.insert(edits.0[at].path.to_path_buf(), source);
            }
        }
        Self { all: Objects::with_incoming(&common_dir, incoming), is_new: !folder.exists() }
    }

    /// Whether `word` is the id of an object that will not be there.
    pub(super) fn lacks(&self, word: &str) -> bool {
        !self.is_new && is_id(word) && !self.all.contains(word)
    }

    /// Whether it lacks any of the first `count` words of any line of `text`.
    pub(super) fn lacks_any_in(&self, text: &str, count: usize) -> bool {
        text.lines().flat_map(|line| line.split(' ').take(count)).any(|word| self.lacks(word))
    }

    /// Whether the ref `name` would be broken with this `value`.
    pub(super) fn lacks_value(&self, name: &str, value: &str) -> bool {
        if name == STASH_LOG {
            return self.lacks_any_in(value, 2);
        }
        // Git removes the objects of its notes to itself, such as `ORIG_HEAD`, while they name them.
        let keeps_objects = name == "HEAD" || name.starts_with("refs/");
        keeps_objects && !self.is_new && is_id(value) && !self.all.has_history_of(value)
    }
}

/// In a log, an id of zeros stands for no object.
fn is_id(word: &str) -> bool {
    matches!(word.parse(), Ok(RefValue::Id(_))) && word.bytes().any(|it| it != b'0')
}
