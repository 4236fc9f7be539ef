//! Looks over the git files that a run made, for anything that the host's git would run.

use std::path::Path;

use stell_base::os::MetadataExt;
use stell_base::paths::{read_bounded, resolve};
use stell_base::text::{shown, some_of};

use crate::config::MAX_BYTES;
use crate::keys::changed_keys;
use crate::pending;
use crate::repo::Repo;
use crate::routine::{Places, is_routine};

/// What is dangerous about the new or changed file at `path`, if it is one of git's.
pub fn vet(path: &Path) -> Option<String> {
    let folder = path.parent()?;
    let name = path.file_name()?.to_str()?;
    let is_git_dir = |folder: &Path| folder.ends_with(".git") || folder.join("HEAD").exists();
    let content = || read_bounded(path, MAX_BYTES).unwrap_or_default();
    let is_pending = pending::FILES.contains(&name)
        && pending::FOLDERS.iter().any(|state| folder.ends_with(state));
    match name {
        "config" | "config.worktree" if is_git_dir(folder) => {
            let Ok(text) = read_bounded(path, MAX_BYTES) else {
                return Some("a git config that stell cannot read".into());
            };
            let anywhere = Places { is_own_work_tree: &|_| true, may_be_remote: &|_| true };
            let mut keys = changed_keys(b"", &text);
            keys.retain(|key| !is_routine(path, key, &anywhere));
            if keys.is_empty() {
                return None;
            }
            Some(format!(
                "a git config that sets {}",
                some_of(keys.iter().map(ToString::to_string))
            ))
        }
        "commondir" if is_git_dir(folder) => {
            // This is what `git worktree add` writes.
            if content().trim_ascii_end() == b"../.." && folder.parent()?.ends_with("worktrees") {
                return None;
            }
            Some("a file that redirects git to another config".into())
        }
        ".git" => {
            let target = Repo::at(folder)?.git_dir;
            let leads_nowhere = target == path;
            if leads_nowhere || target.iter().any(|name| name == "worktrees" || name == "modules") {
                return None;
            }
            Some(format!("a link to the git folder {}", shown(target)))
        }
        "hooks" if is_git_dir(folder) => {
            Some(format!("a link to the hooks in {}", shown(resolve(folder, name).real)))
        }
        "alternates"
            if folder.ends_with("objects/info") && is_git_dir(folder.parent()?.parent()?) =>
        {
            Some("a file that has git read objects from elsewhere".into())
        }
        _ if pending::FOLDERS.contains(&name) && is_git_dir(folder) => {
            Some("a link in place of the state of a rebase or cherry-pick".into())
        }
        _ if is_pending && is_git_dir(folder.parent()?) => vet_pending(path, name),
        _ if name.ends_with(".sample") => None,
        _ if folder.ends_with("hooks") && is_git_dir(folder.parent()?) => Some("a git hook".into()),
        _ => None,
    }
}

fn vet_pending(path: &Path, name: &str) -> Option<String> {
    const WHAT: &str = "part of an unfinished rebase or cherry-pick";
    // Through another name, a later run could change it unseen.
    let has_one_name = path.symlink_metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
    match read_bounded(path, MAX_BYTES) {
        Ok(text) if has_one_name => {
            Some(format!("{WHAT} that will run {}", pending::commands(name, &text)?))
        }
        _ => Some(format!("{WHAT}, and stell cannot tell what that will run")),
    }
}
