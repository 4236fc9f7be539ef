//! What the watcher asks of the plan about paths that come into being during a run.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stell_base::os::FileType;

use crate::pattern::Alive;
use crate::preset::CATALOG;
use crate::{Cause, Plan, Rule};

/// A writable folder with nothing held beneath it. Only a pattern can forbid one of its entries.
#[derive(Debug, Clone)]
pub struct PlainFolder(Alive);

/// The entries of `map` at or beneath `folder`.
fn beneath<'a, T>(
    map: &'a std::collections::BTreeMap<PathBuf, T>,
    folder: &'a Path,
) -> impl Iterator<Item = &'a T> {
    let later = map.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
    later.take_while(move |(path, _)| path.starts_with(folder)).map(|(_, value)| value)
}

impl Plan {
    /// Settles once what is the same for every entry of `folder`.
    pub fn plain_folder(&self, folder: &Path) -> Option<PlainFolder> {
        let plain = self.areas.writes(folder)
            && self.may_write(folder).allowed()
            && !self.fence.sealed.contains(folder)
            && !self.is_private(folder)
            && beneath(&self.holds, folder).next().is_none()
            && beneath(&self.reserved, folder).next().is_none()
            && beneath(&self.areas.0, folder).next().is_none();
        plain.then(|| PlainFolder(self.alive_in(folder)))
    }

    /// Whether the entry `name` of a plain folder matches no pattern at all.
    pub fn is_plain(&self, folder: &PlainFolder, name: &OsStr) -> bool {
        name != ".git" && self.patterns.matcher.matched(&folder.0, name).next().is_none()
    }

    fn alive_in(&self, folder: &Path) -> Alive {
        let matcher = &self.patterns.matcher;
        let Ok(relative) = folder.strip_prefix(&self.root) else { return Alive::default() };
        relative
            .iter()
            .fold(matcher.start().clone(), |alive, name| matcher.enter(&alive, name, false))
    }

    /// The rule of something that is held beneath `folder`.
    pub fn rule_beneath(&self, folder: &Path) -> Option<Arc<Rule>> {
        beneath(&self.holds, folder).next().map(|hold| hold.rule.clone())
    }

    /// The rule that a link at `path` would get around, by standing in for a folder on the way to
    /// a protected path.
    pub fn rule_through(&self, path: &Path) -> Option<Arc<Rule>> {
        let matcher = &self.patterns.matcher;
        let onward = matcher.enter(&self.alive_in(path.parent()?), path.file_name()?, true);
        let mut rules = matcher.patterns(&onward).map(|at| &self.patterns.rules[at]);
        let by_pattern = rules.find(|rule| rule.cause.is_users() || !self.is_skipped(path));
        by_pattern.or_else(|| beneath(&self.reserved, path).next()).cloned()
    }

    /// Whether the built-in patterns leave `path` alone, as part of a dependency or a build.
    pub(crate) fn is_skipped(&self, path: &Path) -> bool {
        let mut names = path.strip_prefix(&self.root).into_iter().flatten();
        names.any(|name| CATALOG.dependency_folders.contains(name))
            || self.seen.skipped.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether `path` is a host-run file of the repository at `top`, rather than of a folder above it.
    pub fn belongs_to_repo(&self, top: &Path, path: &Path) -> bool {
        let users =
            self.patterns.covering(&self.root, path).iter().any(|(rule, _)| rule.cause.is_users());
        let above = self.rule_through(top).is_some() || self.rule_on(top).is_some();
        top != self.root
            && path.starts_with(top)
            && !users
            && !above
            && self.hold_on(path, false).is_none()
    }

    /// The built-in secret pattern that would have hidden a file at `path`, had it been there at the start.
    pub fn secret_rule(&self, path: &Path) -> Option<Arc<Rule>> {
        let covering = self.patterns.covering(&self.root, path);
        let protected =
            covering.iter().any(|(rule, _)| rule.cause == Cause::Pattern && !rule.hides);
        let vendored = path
            .strip_prefix(&self.root)
            .ok()?
            .iter()
            .any(|name| CATALOG.vendored_folders.contains(name));
        let spared =
            protected || vendored || self.is_skipped(path) || self.seen.spared.contains(path);
        let secret = covering
            .into_iter()
            .find(|(rule, matched)| rule.cause == Cause::SecretName && matched == path);
        secret.filter(|_| !spared).map(|(rule, _)| rule.clone())
    }

    /// Whether any pattern could match something beneath `folder`.
    pub(crate) fn has_patterns_in(&self, folder: &Path) -> bool {
        let (alive, skipped) = (self.alive_in(folder), self.is_skipped(folder));
        self.patterns
            .matcher
            .patterns(&alive)
            .any(|at| !skipped || self.patterns.rules[at].cause.is_users())
    }
}

/// Whether `name` is one that the built-in patterns take for a secret's.
pub(crate) fn is_secret_name(name: &OsStr) -> bool {
    CATALOG
        .secret_names
        .iter()
        .any(|glob| crate::pattern::Name::new(glob).is_ok_and(|glob| glob.matches(name)))
}

/// Whether a folder of this name holds dependencies.
pub fn is_dependency_folder(name: &OsStr) -> bool {
    CATALOG.dependency_folders.contains(name)
}

/// The names of the files that mark a folder as build output.
pub fn build_markers() -> impl Iterator<Item = &'static str> {
    CATALOG.build_markers.literals()
}

/// Something that a second look at the project finds.
#[derive(Debug)]
pub enum Arrival {
    /// A folder in which a pattern could match.
    Folder(PathBuf),
    /// A path that a rule covers.
    Match(PathBuf, Arc<Rule>),
}

impl Plan {
    /// The folders in which a held path could appear, or be replaced.
    pub fn folders_to_watch(&self) -> BTreeSet<&OsStr> {
        let named = self
            .holds
            .iter()
            .filter(|(_, hold)| hold.rule.cause != Cause::Socket)
            .map(|(path, _)| path);
        let parents = named.chain(self.reserved.keys()).filter_map(|path| path.parent());
        self.seen.folders.iter().map(PathBuf::as_path).chain(parents).map(Path::as_os_str).collect()
    }

    /// What is in `folder` now, or if `only` is given under that one name.
    pub fn look_again(&self, folder: &Path, only: Option<&OsStr>) -> Vec<Arrival> {
        let (plain, mut found) = (self.plain_folder(folder), Vec::new());
        let mut judge = |name: &OsStr, kind: FileType| {
            let is_plain = plain.as_ref().is_some_and(|plain| self.is_plain(plain, name));
            if is_plain && kind != FileType::Directory {
                return;
            }
            let path = folder.join(name);
            let secret = || self.secret_rule(&path).filter(|_| kind == FileType::RegularFile);
            let hidden =
                self.patterns.covering(&self.root, &path).into_iter().map(|(rule, _)| rule);
            let mut hidden = hidden.filter(|rule| rule.hides && rule.cause == Cause::Pattern);
            // What lies in a read-only folder is held already, unless it must be hidden too.
            let own =
                || self.rule_on(&path).filter(|rule| rule.hides || self.rule_on(folder).is_none());
            match hidden.next().cloned().or_else(secret).or_else(|| own().cloned()) {
                Some(rule) if self.hold_on(folder, true).is_none() => {
                    found.push(Arrival::Match(path, rule))
                }
                None if kind == FileType::Directory && self.has_patterns_in(&path) => {
                    found.push(Arrival::Folder(path))
                }
                _ => {}
            }
        };
        // What has gone again, or cannot be listed, has nothing to report.
        match only {
            Some(name) => folder
                .join(name)
                .symlink_metadata()
                .iter()
                .for_each(|found| judge(name, stell_base::os::kind_of(found))),
            None => drop(crate::scan::list(folder, |entry| judge(entry.name, entry.kind))),
        }
        found
    }
}
