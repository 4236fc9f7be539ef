//! Decides which hidden files are masked: at the start, and when the host saves one during a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stell_base::os::MetadataExt;
use stell_base::paths::bytes;
use stell_git::{Index, Repo};
use stell_plan::{Hold, Plan, RuleKind};

use crate::dotenv::masked_file;

/// The masked text of each of the `dotenv_files` that nothing but its name hides.
pub(crate) fn masks(
    dotenv_files: Vec<PathBuf>,
    holds: &BTreeMap<PathBuf, Hold>,
) -> BTreeMap<PathBuf, String> {
    let mut masks = BTreeMap::new();
    for path in dotenv_files {
        let rule = holds.get(&path).map(|hold| &hold.rule);
        if rule.is_some_and(|rule| rule.hides && rule.kind == RuleKind::SecretName)
            && let Some(text) = masked_file(&path)
        {
            masks.insert(path, text);
        }
    }
    masks
}

/// Whether the secret that the host has put at `path` during a run is to be masked.
pub fn is_maskable(plan: &Plan, path: &Path) -> bool {
    if plan.secrets.masks.contains_key(path) {
        return true;
    }
    // Another name for it could be one that `hide` matches, or a key's.
    let has_one_name = || path.symlink_metadata().is_ok_and(|found| found.nlink() == 1);
    plan.secrets.is_masking
        && plan.patterns.names_dotenv(&plan.root, path)
        && plan.hold_on(path, true).is_none()
        && has_one_name()
        && !is_tracked(path)
}

fn is_tracked(path: &Path) -> bool {
    let Some(repo) = path.parent().and_then(Repo::around) else { return false };
    let relative = bytes(path.strip_prefix(&repo.top).unwrap_or(path));
    !Index::read(&repo, &|entry| entry == relative).0.is_empty()
}
