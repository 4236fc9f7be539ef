//! What the user, rather than a sandboxed command, is known to have put in the project.
//!
//! A file with a secret's name is spared when git tracks it, a policy file protects it, or its
//! folder is marked as build output. A command could forge each of those to read the file in the
//! next run. So such evidence counts only if it was there before the project's first run, or
//! the user has since accepted it with `stell trust`, or forging it would gain nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stell_base::paths::read_bounded;
use stell_base::text::{sha256, shown};
use stell_base::{Result, state};
use stell_git::IndexEntry;

use crate::Policy;

const FILE: &str = "baseline.json";
const LARGEST_COMPARED: u64 = 16 << 20;

/// Paths are relative to the project.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// Policy files, tracked files and marked folders that are the user's.
    accepted: BTreeSet<String>,
    /// Folders with a build folder's name in which a file has been hidden.
    searched: BTreeSet<String>,
    /// The digest of each other tracked file when a run that could read it ended.
    seen: BTreeMap<String, String>,
    /// The accepted paths that have been asked about, and so are still what they were.
    #[serde(skip)]
    confirmed: BTreeSet<String>,
    /// No command has run here yet, so everything is the user's.
    #[serde(skip)]
    fresh: bool,
}

fn key(root: &Path, path: &Path) -> String {
    shown(path.strip_prefix(root).unwrap_or(path))
}

impl Baseline {
    /// One that accepts the project as it is.
    pub(crate) fn fresh() -> Self {
        Self { fresh: true, ..Self::default() }
    }

    pub(crate) fn load(policy: &Policy) -> Result<Self> {
        if let Some(stored) = state::load(&policy.state_folder().join(FILE))? {
            return Ok(stored);
        }
        // A command in an enclosing project could have made this folder a project of its own.
        for outer in policy.root.ancestors().skip(1) {
            let file = state::project_folder(&policy.host, outer).join(FILE);
            if let Some(stored) = state::load::<Self>(&file)? {
                let inside = |paths: BTreeSet<String>| {
                    let inner = key(outer, &policy.root);
                    let rest = |path: &String| Path::new(path).strip_prefix(&inner).ok().map(shown);
                    paths.iter().filter_map(rest).collect()
                };
                let (accepted, searched) = (inside(stored.accepted), inside(stored.searched));
                return Ok(Self { accepted, searched, ..Self::default() });
            }
        }
        Ok(Self::fresh())
    }

    pub(crate) fn store(&self, folder: &Path) -> Result<()> {
        state::store(&folder.join(FILE), self)
    }

    /// Notes that the user put `path` there.
    pub(crate) fn accept(&mut self, root: &Path, path: &Path) {
        self.accepted.insert(key(root, path));
    }

    /// Whether `path` is the user's. Before the first run, asking makes it so.
    pub(crate) fn vouches(&mut self, root: &Path, path: &Path) -> bool {
        let key = key(root, path);
        let accepted = self.fresh || self.accepted.contains(&key);
        self.confirmed.extend(accepted.then_some(key));
        accepted
    }

    /// Forgets what was not asked about. Otherwise a command could bring back a policy file that
    /// the user has removed, or track again what the user has untracked.
    pub(crate) fn settle(&mut self) {
        self.accepted = std::mem::take(&mut self.confirmed);
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.fresh
    }

    /// Whether the marker in `folder` is believed.
    pub(crate) fn accepts_build_folder(&self, root: &Path, folder: &Path) -> bool {
        let key = key(root, folder);
        let usual = has_build_name(folder) && !self.searched.contains(&key);
        folder != root && (self.fresh || usual || self.accepted.contains(&key))
    }

    /// Notes that `file` is hidden, so that no marker placed above it later is believed.
    pub(crate) fn note_hidden(&mut self, root: &Path, file: &Path) {
        let above = file.ancestors().skip(1).take_while(|folder| *folder != root);
        self.searched
            .extend(above.filter(|folder| has_build_name(folder)).map(|folder| key(root, folder)));
    }

    /// Whether a tracked file holds nothing that a command could not already read.
    pub(crate) fn is_known_content(&self, root: &Path, file: &Path, staged: &IndexEntry) -> bool {
        read_bounded(file, LARGEST_COMPARED).is_ok_and(|content| {
            staged.holds(&content) || self.seen.get(&key(root, file)) == Some(&sha256(&content))
        })
    }

    /// Records what `files` hold at the end of a run that could read them, so that a command's
    /// own edit does not hide a tracked file from the next run.
    pub(crate) fn note_seen(folder: &Path, root: &Path, files: &[PathBuf]) -> Result<()> {
        let Some(mut baseline) = state::load::<Self>(&folder.join(FILE))? else { return Ok(()) };
        let digest = |file: &PathBuf| {
            // Through a link, this would vouch for the content of a file that the run never saw.
            let plain = file.canonicalize().is_ok_and(|real| real == *file);
            let content = read_bounded(file, LARGEST_COMPARED).ok().filter(|_| plain)?;
            Some((key(root, file), sha256(content)))
        };
        let seen = files.iter().filter_map(digest).collect();
        if baseline.seen == seen {
            return Ok(());
        }
        baseline.seen = seen;
        baseline.store(folder)
    }
}

/// Stores the baseline that a plan carries.
pub(crate) fn store(folder: &Path, baseline: &serde_json::Value) -> Result<()> {
    state::store(&folder.join(FILE), baseline)
}

fn has_build_name(folder: &Path) -> bool {
    folder.file_name().is_some_and(stell_plan::folders::is_build_folder)
}
