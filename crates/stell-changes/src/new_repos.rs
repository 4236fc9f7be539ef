//! Judges the files that git would obey in a repository which the plan does not know of.
//!
//! Such a repository can be put together in any order, over several runs, and under any name. So each
//! folder is judged when it has become a git folder, and a file that points git elsewhere may lead only
//! to another that has been.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use stell_base::Host;
use stell_base::paths::{from_bytes, resolve};
use stell_git::{KeyChange, Places, changed_keys, is_routine};

use crate::change::Change;
use crate::state::Kind;
use crate::tree::{Tree, content_of};

/// The files of a git folder that decide what git runs, besides those in `hooks`.
const OBEYED: [&str; 3] = ["config", "config.worktree", "commondir"];
/// With `HEAD`, either makes a git folder.
const STORES: [&str; 2] = ["objects", "commondir"];
/// The entries that make a git folder of one, the smallest first.
pub const GIT_FOLDER_PARTS: [&str; 3] = ["HEAD", "commondir", "objects"];

/// A file system may ignore case.
fn is_named(path: &Path, names: &[&str]) -> bool {
    let name = path.file_name().unwrap_or(OsStr::new(""));
    names.iter().any(|wanted| name.eq_ignore_ascii_case(wanted))
}

/// Whether `path` is what makes the folder above it a work tree.
pub fn is_dot_git(path: &Path) -> bool {
    is_named(path, &[".git"])
}

/// The folder that a change to `path` would make a git folder, or give other things to obey. It goes
/// by names, and most paths fail at once.
pub fn git_folder_of(path: &Path) -> Option<&Path> {
    let folder = path.parent()?;
    if is_named(folder, &["hooks"]) {
        return folder.parent();
    }
    let is_part = is_named(path, &OBEYED) || is_named(path, &["HEAD", "objects", "hooks"]);
    if is_part { Some(folder) } else { None }
}

/// The tree as a run leaves it.
pub struct Outcome<'a> {
    /// The user.
    pub host: &'a Host,
    /// The folders in which changes are reviewed.
    pub roots: &'a [PathBuf],
    /// Where the entry is that a path then has. `None` if it is removed.
    pub source_of: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// The changes that the host does not have yet.
    pub staged: &'a [Change],
}

/// Whether `folder` could be a git folder once `path` in it has been changed. A move brings all of
/// one at once, so its store alone must be enough.
pub(crate) fn may_become_git_folder(folder: &Path, path: &Path) -> bool {
    let tree = &mut Tree::default();
    let mut has = |name| !tree.look(&folder.join(name)).is_ok_and(|it| it.kind == Kind::Missing);
    is_named(path, &STORES) || STORES.into_iter().any(&mut has)
}

impl<'a> Outcome<'a> {
    /// The host's tree as it is now.
    pub fn on_host(host: &'a Host, roots: &'a [PathBuf]) -> Self {
        Self { host, roots, source_of: &|path| Some(path.into()), staged: &[] }
    }

    fn kind_of(&self, path: &Path) -> Kind {
        let found = (self.source_of)(path).and_then(|source| Tree::default().look(&source).ok());
        found.map_or(Kind::Missing, |found| found.kind)
    }

    /// Whether git could take `folder` for a repository's.
    pub fn is_git_folder(&self, folder: &Path) -> bool {
        let has = |name: &str| self.kind_of(&folder.join(name)) != Kind::Missing;
        has("HEAD") && STORES.into_iter().any(has)
    }

    /// The entries of the git `folder` that git obeys. Folders and samples run nothing.
    pub fn obeyed_in(&self, folder: &Path) -> Vec<PathBuf> {
        let hooks = folder.join("hooks");
        let mut paths = OBEYED.map(|name| folder.join(name)).to_vec();
        let names = Tree::default().names_in(&hooks).unwrap_or_default();
        paths.extend(names.iter().map(|name| hooks.join(name)));
        let staged = self.staged.iter().map(|change| &change.path);
        paths.extend(staged.filter(|path| path.parent() == Some(&hooks)).cloned());
        paths.push(hooks);
        paths.retain(|path| {
            path.extension() != Some("sample".as_ref())
                && !matches!(self.kind_of(path), Kind::Missing | Kind::Folder)
        });
        paths.sort();
        paths.dedup();
        paths
    }

    /// The content of `path`, if git reads it as a config and it can be judged by key.
    pub fn config_at(&self, path: &Path) -> Option<Vec<u8>> {
        let is_hook = path.parent().is_some_and(|folder| folder.ends_with("hooks"));
        let is_config = path.ends_with("config") || path.ends_with("config.worktree");
        if is_config && !is_hook { content_of(&(self.source_of)(path)?).ok() } else { None }
    }

    /// The keys that differ between the `old` and `new` text of the config at `path`: those that the
    /// host may have, and the others.
    pub fn sort_keys(
        &self,
        path: &Path,
        [old, new]: [&[u8]; 2],
    ) -> (Vec<KeyChange>, Vec<KeyChange>) {
        let git_dir = path.parent().unwrap_or(path);
        let is_own_work_tree = &|named: &Path| {
            let pointer = self.folder_at(git_dir, named).map(|top| top.join(".git"));
            pointer.and_then(|it| self.target_of(&it)).is_some_and(|target| target == git_dir)
        };
        // The private home is there, and nothing in it is reviewed.
        let may_be_remote = &|named: &Path| {
            let from = git_dir.parent().unwrap_or(git_dir);
            !resolve(from, self.host.expand(named)).real.starts_with(&self.host.state.real)
        };
        let places = Places { is_own_work_tree, may_be_remote };
        changed_keys(old, new).into_iter().partition(|key| is_routine(path, key, &places))
    }

    /// Whether `path` is a `.git` or a `commondir` that leads git to no files but those that are judged.
    pub fn is_harmless_pointer(&self, path: &Path) -> bool {
        let is_hook = path.parent().is_some_and(|folder| folder.ends_with("hooks"));
        if !is_dot_git(path) && (is_hook || !path.ends_with("commondir")) {
            return false;
        }
        // Git gives up at any other `.git` file, which is why package caches have an empty one.
        let content = (self.source_of)(path).and_then(|source| content_of(&source).ok());
        if is_dot_git(path) && content.is_some_and(|text| !text.starts_with(b"gitdir: ")) {
            return true;
        }
        self.kind_of(path) == Kind::Folder
            || self.target_of(path).is_some_and(|target| self.is_git_folder(&target))
    }

    /// The folder that the link or one-line file at `pointer` names.
    fn target_of(&self, pointer: &Path) -> Option<PathBuf> {
        let source = (self.source_of)(pointer)?;
        let found = Tree::default().look(&source).ok()?;
        if found.kind == Kind::Link && is_dot_git(pointer) {
            return self.folder_at(pointer.parent()?, &found.target.0);
        }
        // Under a second name, a later run could change it unseen.
        let content = content_of(&source).ok().filter(|_| !found.has_other_names())?;
        let text = if is_dot_git(pointer) { content.strip_prefix(b"gitdir: ")? } else { &content };
        let end = text.iter().rposition(|byte| !b"\r\n".contains(byte))?;
        self.folder_at(pointer.parent()?, from_bytes(&text[..=end]))
    }

    /// The reviewed folder that `named` is from `base`, with no link on the way that a run could bend.
    fn folder_at(&self, base: &Path, named: &Path) -> Option<PathBuf> {
        let mut folder = base.to_owned();
        for part in named.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(folder.pop()),
                Component::Normal(name) if self.kind_of(&folder.join(name)) != Kind::Folder => {
                    return None;
                }
                other => folder.push(other),
            }
        }
        Some(folder).filter(|folder| self.roots.iter().any(|root| folder.starts_with(root)))
    }
}
