//! Looks at the host as it is now: what the patterns match, and the other ways to reach it.

pub(crate) mod aliases;
mod listing;
pub(crate) mod sockets;
mod walk;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(crate) use listing::list;

use crate::baseline::Baseline;
use crate::pattern::Alive;
use crate::preset::CATALOG;
use crate::{Cause, Patterns, Policy};
use stell_base::os::FileType;
use stell_base::paths::{bytes, resolve};

/// Leaves room for one more name within `PATH_MAX`.
const LONGEST_FOLDER: usize = 3500;

/// Something that the walk of the project met. A `usize` is the index of a pattern.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Found {
    Match(PathBuf, usize),
    /// A link that the pattern passes through.
    Via(PathBuf, usize),
    /// A folder that cannot be listed, in which the pattern could match.
    Opaque(PathBuf, usize),
    /// The work tree of a nested repository.
    Repo(PathBuf),
    Socket(PathBuf),
    /// A folder that was searched.
    Folder(PathBuf),
    /// A folder that the built-in patterns skipped for the marker in it.
    Marked(PathBuf),
}

/// Walks the project once for all `patterns`.
pub(crate) fn scan(policy: &Policy, patterns: &Patterns, baseline: &Baseline) -> Vec<Found> {
    let (root, matcher) = (&policy.root, &patterns.matcher);
    let own = |pattern: usize| patterns.rules[pattern].cause.is_users();
    let visit = |folder: PathBuf, mut alive: Alive, todo: &mut Vec<_>, found: &mut Vec<Found>| {
        let before = (todo.len(), found.len());
        loop {
            let mut marked = false;
            let listed = list(&folder, |entry| {
                let path = || folder.join(entry.name);
                found
                    .extend(matcher.matched(&alive, entry.name).map(|at| Found::Match(path(), at)));
                if entry.name == ".git" && folder != *root {
                    found.push(Found::Repo(folder.clone()));
                }
                match entry.kind {
                    FileType::RegularFile => marked |= CATALOG.build_markers.contains(entry.name),
                    FileType::Socket => found.push(Found::Socket(path())),
                    FileType::Directory | FileType::Symlink => {
                        let is_link = entry.kind == FileType::Symlink;
                        let mut inner = matcher.enter(&alive, entry.name, is_link);
                        if CATALOG.dependency_folders.contains(entry.name) {
                            matcher.retain(&mut inner, own);
                        } else if CATALOG.vendored_folders.contains(entry.name) {
                            matcher.retain(&mut inner, |at| {
                                patterns.rules[at].cause != Cause::SecretName
                            });
                        }
                        if inner.is_empty() {
                        } else if !is_link {
                            todo.push((path(), inner));
                        } else if let Some(target) = linked_folder(&path()) {
                            found.extend(matcher.patterns(&inner).map(|at| Found::Via(path(), at)));
                            todo.push((target, inner));
                        }
                    }
                    _ => {}
                }
            });
            let opaque = match listed {
                Err(error) => error.kind() != ErrorKind::NotFound,
                Ok(()) => bytes(&folder).len() > LONGEST_FOLDER,
            };
            let skipped = marked
                && !matcher.patterns(&alive).all(own)
                && baseline.accepts_build_folder(root, &folder);
            if !opaque && !skipped {
                return found.extend((!alive.is_empty()).then_some(Found::Folder(folder)));
            }
            todo.truncate(before.0);
            found.truncate(before.1);
            if opaque {
                return found
                    .extend(matcher.patterns(&alive).map(|at| Found::Opaque(folder.clone(), at)));
            }
            // List it again, for the user's own patterns alone.
            found.push(Found::Marked(folder.clone()));
            matcher.retain(&mut alive, own);
        }
    };
    let mut found = walk::walk(vec![(root.clone(), matcher.start().clone())], visit);
    // Folders need no order, and are by far the most.
    let is_folder = |found: &Found| matches!(found, Found::Folder(_));
    found.sort_unstable_by(|a, b| {
        if is_folder(a) && is_folder(b) { std::cmp::Ordering::Equal } else { a.cmp(b) }
    });
    found
}

fn linked_folder(link: &Path) -> Option<PathBuf> {
    let target = resolve(link.parent()?, link.file_name()?);
    target.metadata?.is_dir().then_some(target.real)
}

/// What `each` makes of the entries at any depth beneath `folders`. Links are not followed.
pub(crate) fn search<S: Send + Copy, T: Send>(
    folders: Vec<(PathBuf, S)>,
    each: impl Fn(&Path, &listing::Entry, S) -> Option<T> + Sync,
) -> Vec<T> {
    walk::walk(folders, |folder, state, todo, found| {
        // What cannot be listed cannot be searched; callers warn about what they did not find.
        let _ = list(&folder, |entry| {
            if entry.kind == FileType::Directory {
                todo.push((folder.join(entry.name), state));
            }
            found.extend(each(&folder, &entry, state));
        });
    })
}

/// Every entry at any depth beneath `folders` that `wanted` accepts, in no order.
pub fn files_beneath(folders: &[PathBuf], wanted: impl Fn(&Path) -> bool + Sync) -> Vec<PathBuf> {
    let folders = folders.iter().map(|folder| (folder.clone(), ())).collect();
    search(folders, |folder, entry, ()| Some(folder.join(entry.name)).filter(|path| wanted(path)))
}
