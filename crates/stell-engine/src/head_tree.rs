//! The tree of the commit that a run started from, for its receipt.
//!
//! Reading it means inflating objects and following deltas that a command may have written. So it is
//! done once a run is over, and only once for each commit.

use std::path::Path;

use serde::{Deserialize, Serialize};
use stell_base::state;
use stell_git::Repo;

/// The last answer. A commit's id fixes its tree, so this is never stale.
#[derive(Serialize, Deserialize)]
struct Known {
    commit: String,
    tree: String,
}

/// `folder` is the project's state folder.
pub(crate) fn tree_of(repo: &Repo, commit: &str, folder: &Path) -> Option<String> {
    let path = folder.join("head-tree.json");
    if let Ok(Some(known)) = state::load::<Known>(&path)
        && known.commit == commit
    {
        return Some(known.tree);
    }
    let known = Known { commit: commit.into(), tree: repo.tree_of(commit)? };
    // If this cannot be stored, the next run reads the commit again.
    let _ = state::store(&path, &known);
    Some(known.tree)
}
