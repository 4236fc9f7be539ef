//! Hides the files in the project that have a secret's name, and spares those that the user has
//! protected or tracked. The [`Baseline`] says whether it really was the user.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_base::paths::bytes;
use stell_base::text::{count, shown};
use stell_git::{Index, IndexEntry, Repo};
use stell_plan::{Origin, Patterns, Rule, RuleKind};

use super::holder::Holder;
use crate::baseline::Baseline;
use crate::compile::inputs::Inputs;

/// The files with a secret's name that were not simply hidden.
#[derive(Default)]
pub(super) struct Exceptions {
    /// Tracked, and readable.
    pub spared: BTreeSet<PathBuf>,
    /// Those of them that are readable only because their content is known.
    pub provisional: Vec<PathBuf>,
    /// Hidden, until `stell trust` accepts the reason to spare them.
    pub withheld: Vec<PathBuf>,
}

pub(super) fn hide(
    holder: &mut Holder,
    mut secrets: BTreeMap<PathBuf, Arc<Rule>>,
    patterns: &Patterns,
    repos: &[Repo],
    baseline: &mut Baseline,
) -> Exceptions {
    let Inputs { root, policy, .. } = holder.inputs;
    let vouched_files: Vec<&str> =
        policy.files.iter().copied().filter(|name| baseline.vouches(&root.join(name))).collect();
    let is_users = |origin: &Origin| match origin {
        Origin::Project(file) => vouched_files.contains(file),
        _ => true,
    };
    // A folder named `.env` is a virtualenv, and a link to a device or to nothing holds no secret.
    secrets.retain(|path, _| path.is_file());
    let tracked = Tracked::read(repos, secrets.keys());

    let mut exceptions = Exceptions::default();
    for (path, rule) in &secrets {
        let protected_by = protectors(patterns, root, path);
        if protected_by.iter().any(is_users) {
            continue;
        }
        let entry = tracked.entry(path);
        if let Some(entry) = entry {
            if baseline.vouches(path) {
                exceptions.spared.insert(path.clone());
                continue;
            }
            if baseline.is_known_content(path, entry) {
                exceptions.spared.insert(path.clone());
                exceptions.provisional.push(path.clone());
                continue;
            }
        }
        if entry.is_some() || !protected_by.is_empty() {
            exceptions.withheld.push(path.clone());
        }
        baseline.note_hidden(path);
        hide_file(holder, path, rule);
    }
    warn_of_withheld(holder, &exceptions.withheld);
    exceptions
}

/// Where each `protect` pattern that covers `path` was written.
fn protectors(patterns: &Patterns, root: &Path, path: &Path) -> Vec<Origin> {
    let rules = patterns.covering(root, path).into_iter().map(|(rule, _)| rule);
    rules
        .filter(|rule| rule.kind == RuleKind::Pattern && !rule.hides)
        .map(|rule| rule.origin)
        .collect()
}

fn hide_file(holder: &mut Holder, path: &Path, rule: &Arc<Rule>) {
    let place = holder.inputs.host.resolve(path);
    holder.hold_links(&place, rule);
    // A link that leaves the project may name a system file, such as the CA bundle.
    if place.real.starts_with(holder.inputs.root) || holder.areas.writes(&place.real) {
        holder.hold(&place.real, rule);
    }
}

fn warn_of_withheld(holder: &mut Holder, withheld: &[PathBuf]) {
    let [first, rest @ ..] = withheld else { return };
    let mut files = shown(first.strip_prefix(holder.inputs.root).unwrap_or(first));
    if !rest.is_empty() {
        files += &format!(" and {}", count(rest.len(), "other file"));
    }
    holder.remarks.warn(format!(
        "still hiding {files}: a sandboxed command could have made it tracked or protected; if you did, run `stell trust`"
    ));
}

/// What git's indexes say of a few files. Each index is read once, and only if it is needed.
struct Tracked<'a> {
    repos: &'a [Repo],
    /// By position in `repos`.
    indexes: BTreeMap<usize, Index>,
}

impl<'a> Tracked<'a> {
    fn read<'p>(repos: &'a [Repo], files: impl Iterator<Item = &'p PathBuf>) -> Self {
        let mut wanted: BTreeMap<usize, HashSet<&[u8]>> = BTreeMap::new();
        for (at, relative) in files.filter_map(|file| innermost(repos, file)) {
            wanted.entry(at).or_default().insert(bytes(relative));
        }
        let mut indexes = BTreeMap::new();
        for (at, paths) in wanted {
            indexes.insert(at, Index::read(&repos[at], &|path| paths.contains(path)));
        }
        Self { repos, indexes }
    }

    fn entry(&self, file: &Path) -> Option<&IndexEntry> {
        let (at, relative) = innermost(self.repos, file)?;
        self.indexes.get(&at)?.get(relative)
    }
}

/// The position of the innermost repository around `file`, and the file's path in it.
fn innermost<'p>(repos: &[Repo], file: &'p Path) -> Option<(usize, &'p Path)> {
    let around = repos.iter().enumerate().filter(|(_, repo)| file.starts_with(&repo.top));
    let (at, repo) = around.max_by_key(|(_, repo)| bytes(&repo.top).len())?;
    Some((at, file.strip_prefix(&repo.top).ok()?))
}
