//! Warns when the masked text of a dotenv file ends up where it could pass for the real one.

use std::path::Path;

use stell_base::paths::read_bounded;
use stell_base::text::{sha256, shell_word, shown};
use stell_changes::Change;
use stell_git::{Holding, Repo};
use stell_plan::Plan;

/// A finding if `change` makes a new secret of a masked text, as copying the folder around it does.
/// The user might take the copy for the real file, and remove that.
pub(crate) fn finding_in_copy(plan: &Plan, change: &Change) -> Option<String> {
    let mut masks = plan.secrets.masks.iter().filter(|(_, text)| !text.is_empty());
    let (real, text) = masks.find(|(_, text)| {
        change.after.size == text.len() as u64
            && change.after.digest.is_some_and(|digest| digest.to_string() == sha256(text))
    })?;
    if plan.secret_rule(&change.path).is_none() || has_text(real, text) {
        return None;
    }
    let name = |path: &Path| shown(path.strip_prefix(&plan.root).unwrap_or(path));
    Some(format!(
        "{} is a copy of the masked text, with stand-in values; the real ones are only in {}",
        name(&change.path),
        name(real)
    ))
}

/// A file with nothing to mask may be the same as its masked text.
fn has_text(path: &Path, text: &str) -> bool {
    read_bounded(path, text.len() as u64).is_ok_and(|real| real == text.as_bytes())
}

/// A finding if a checkout could put `text`, which a run that began at `started_ms` was shown for
/// the file at `path`, over that file.
pub(crate) fn finding_in_git(path: &Path, text: &str, started_ms: u64) -> Option<String> {
    // A run can make a repository of a folder within another's work tree.
    let mut repos = path.ancestors().skip(1).filter_map(Repo::at);
    let (holding, relative) = repos.find_map(|repo| {
        let relative = path.strip_prefix(&repo.top).ok()?;
        let since = (started_ms / 1000) as i64 - 1;
        Some((repo.holding(relative, text.as_bytes(), since)?, relative))
    })?;
    if has_text(path, text) {
        return None;
    }
    let name = shown(relative);
    let untrack = format!("git rm --cached -f {}", shell_word(relative));
    Some(match holding {
        Holding::Commit(id) => format!(
            "commit {} holds the masked text of {name}, and checking it out would overwrite your real file; copy that somewhere safe, then run `{untrack}` and amend or drop the commit",
            &id[..12]
        ),
        Holding::Index => format!(
            "git's index holds the masked text of {name}, and a checkout would overwrite your real file with it; run `{untrack}`"
        ),
    })
}
