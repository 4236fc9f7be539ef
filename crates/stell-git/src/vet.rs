//! Looks over the git files that a run made, for anything that the host's git would run.

use std::path::Path;

use stell_base::paths::{read_bounded, resolve};
use stell_base::text::shown;

use super::config::parse;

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
    let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
    let is_git_dir = |folder: &Path| folder.ends_with(".git") || folder.join("HEAD").exists();
    let content = || read_bounded(path, 16 << 20).unwrap_or_default();
    match name {
        "config" | "config.worktree" if is_git_dir(folder) => {
            let entries = parse(&content());
            let risky = entries.iter().filter_map(|entry| {
                let key = format!("{}.{}", entry.section, entry.key);
                let helper = entry.key == "url"
                    && entry.value.as_ref().is_some_and(|url| url.starts_with(b"ext::"));
                (helper || !HARMLESS.split_whitespace().any(|harmless| harmless == key))
                    .then_some(key)
            });
            risky
                .reduce(|a, b| format!("{a}, {b}"))
                .map(|keys| format!("a git config that sets {}", shown(keys)))
        }
        "commondir" if is_git_dir(folder) => {
            let usual =
                content().trim_ascii_end() == b"../.." && folder.parent()?.ends_with("worktrees");
            (!usual).then(|| "a file that redirects git to another config".into())
        }
        ".git" => {
            let target = super::Repo::at(folder)?.git_dir;
            let usual = target.iter().any(|name| name == "worktrees" || name == "modules");
            (!usual).then(|| format!("a link to the git folder {}", shown(target)))
        }
        "hooks" if is_git_dir(folder) => {
            Some(format!("a link to the hooks in {}", shown(resolve(folder, name).real)))
        }
        _ => (folder.ends_with("hooks")
            && is_git_dir(folder.parent()?)
            && !name.ends_with(".sample"))
        .then(|| "a git hook".into()),
    }
}
