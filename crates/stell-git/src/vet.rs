//! Looks over the git files that a run made, for anything that the host's git would run.

use std::path::Path;

use stell_base::os::MetadataExt;
use stell_base::paths::{read_bounded, resolve};
use stell_base::text::shown;

use crate::config::{Entry, MAX_BYTES, parse};
use crate::pending;
use crate::repo::Repo;

/// What `git init`, `clone`, `worktree add` and `submodule add` write, and identity. None of it
/// names a program.
const HARMLESS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates \
    core.worktree core.ignorecase core.symlinks core.precomposeunicode core.sparsecheckout \
    core.sparsecheckoutcone core.autocrlf extensions.objectformat extensions.refstorage \
    extensions.worktreeconfig remote.url remote.fetch remote.promisor remote.partialclonefilter \
    remote.tagopt remote.mirror branch.remote branch.merge submodule.url submodule.active \
    index.sparse user.name user.email";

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
            let keys: Vec<String> = parse(&text).iter().filter_map(risky_key).collect();
            if keys.is_empty() {
                return None;
            }
            Some(format!("a git config that sets {}", shown(keys.join(", "))))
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
            if target.iter().any(|name| name == "worktrees" || name == "modules") {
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

/// The name of `entry`, unless it is known to be harmless.
fn risky_key(entry: &Entry) -> Option<String> {
    let key = format!("{}.{}", entry.section, entry.key);
    // An `ext::` URL is a command line.
    let runs_helper =
        entry.key == "url" && entry.value.as_ref().is_some_and(|url| url.starts_with(b"ext::"));
    let is_listed = HARMLESS.split_whitespace().any(|harmless| harmless == key);
    if is_listed && !runs_helper { None } else { Some(key) }
}
