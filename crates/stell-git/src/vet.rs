//! Looks over the git files that a run made, for anything that the host's git would run.

use std::path::Path;

use stell_base::paths::{read_bounded, resolve};
use stell_base::text::shown;

use crate::config::{Entry, parse};
use crate::repo::Repo;

/// What `git init`, `clone`, `worktree add` and `submodule add` write, and identity. None of it
/// names a program.
const HARMLESS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates \
    core.worktree core.ignorecase core.symlinks core.precomposeunicode core.sparsecheckout \
    core.sparsecheckoutcone core.autocrlf extensions.objectformat extensions.refstorage \
    extensions.worktreeconfig remote.url remote.fetch remote.promisor remote.partialclonefilter \
    remote.tagopt remote.mirror branch.remote branch.merge submodule.url submodule.active \
    user.name user.email";

/// What is dangerous about the new or changed file at `path`, if it is one of git's.
pub fn vet(path: &Path) -> Option<String> {
    let folder = path.parent()?;
    let name = path.file_name()?.to_str()?;
    let is_git_dir = |folder: &Path| folder.ends_with(".git") || folder.join("HEAD").exists();
    let content = || read_bounded(path, 16 << 20).unwrap_or_default();
    match name {
        "config" | "config.worktree" if is_git_dir(folder) => {
            let keys: Vec<String> = parse(&content()).iter().filter_map(risky_key).collect();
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
        _ if name.ends_with(".sample") => None,
        _ if folder.ends_with("hooks") && is_git_dir(folder.parent()?) => Some("a git hook".into()),
        _ => None,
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
