//! Looks at the host as it is now: what the patterns match, and the other ways to reach it.

pub(crate) mod links;
pub(crate) mod sockets;

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stell_base::os::{FileType, kind_of};
use stell_base::paths::{bytes, exists, resolve};
use stell_base::walk::{list, walk};
use stell_plan::folders::{is_build_marker, is_dependency_folder, is_vendored_folder};
use stell_plan::pattern::Alive;
use stell_plan::{Arrival, Patterns, Plan, RuleKind};

use crate::Policy;
use crate::baseline::Baseline;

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
    let own = |pattern: usize| patterns.rules[pattern].kind.is_users();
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
                    FileType::RegularFile => marked |= is_build_marker(entry.name),
                    FileType::Socket => found.push(Found::Socket(path())),
                    FileType::Directory | FileType::Symlink => {
                        let is_link = entry.kind == FileType::Symlink;
                        let mut inner = matcher.enter(&alive, entry.name, is_link);
                        if is_dependency_folder(entry.name) {
                            matcher.retain(&mut inner, own);
                        } else if is_vendored_folder(entry.name) {
                            matcher.retain(&mut inner, |at| {
                                patterns.rules[at].kind != RuleKind::SecretName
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
    let mut found = walk(vec![(root.clone(), matcher.start().clone())], visit);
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

/// What is in `folder` now, or if `only` is given under that one name.
pub fn look_again(plan: &Plan, folder: &Path, only: Option<&OsStr>) -> Vec<Arrival> {
    let plain = plan.plain_folder(folder, exists);
    let mut found = Vec::new();
    let mut judge = |name: &OsStr, kind| {
        if let Some(arrival) = plan.arrival(folder, plain.as_ref(), name, kind) {
            found.push(arrival);
        }
    };
    // What has gone again, or cannot be listed, has nothing to report.
    if let Some(name) = only {
        if let Ok(metadata) = folder.join(name).symlink_metadata() {
            judge(name, kind_of(&metadata));
        }
    } else {
        let _ = list(folder, |entry| judge(entry.name, entry.kind));
    }
    found
}
