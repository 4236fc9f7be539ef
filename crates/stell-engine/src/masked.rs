//! Warns when git has been given the masked text of a dotenv file, in the place of that file.

use std::path::Path;

use stell_base::paths::read_bounded;
use stell_base::text::{shell_word, shown};
use stell_git::{Holding, Repo};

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
    let is_as_it_was =
        read_bounded(path, text.len() as u64).is_ok_and(|real| real == text.as_bytes());
    if is_as_it_was {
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
