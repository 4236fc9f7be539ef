//! Tells from a path which refs it stores.

use std::path::Path;

use super::value::is_loose_name;

/// These are folders, or in a reftable repository a file that only keeps older gits out.
const NEVER_REFS: [&str; 3] = ["refs/heads", "refs/remotes", "refs/tags"];

/// A file in which git keeps refs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RefFile {
    /// The file of the ref with this full name: `HEAD`, or one beneath `refs/`.
    Loose(String),
    /// `packed-refs`.
    Packed,
    /// Anything in `reftable/`.
    Table,
    /// The reflog of the ref with this full name.
    Log(String),
}

/// The git folder whose refs a file at `path` would store, and what the file is to it. That folder
/// is `top`, or that of a linked worktree or a submodule within it.
///
/// Only the names are looked at. A submodule's name may have slashes, and is taken to be the
/// shortest that fits, so one called `a/logs` or `a/refs` is mistaken for a part of `a`.
pub fn ref_storage<'a>(top: &Path, path: &'a Path) -> Option<(&'a Path, RefFile)> {
    let within = path.strip_prefix(top).ok()?;
    let names: Vec<&str> = within.iter().map(|name| name.to_str()).collect::<Option<_>>()?;
    let mut rest = &names[..];
    let mut in_module_name = false;
    loop {
        if let Some(file) = kind_of(rest) {
            return Some((path.ancestors().nth(rest.len())?, file));
        }
        rest = match rest {
            ["worktrees", _, inner @ ..] => inner,
            ["modules", _, inner @ ..] => {
                in_module_name = true;
                inner
            }
            [_, inner @ ..] if in_module_name => inner,
            _ => return None,
        };
    }
}

/// What the path with these `names` is, directly in a git folder.
fn kind_of(names: &[&str]) -> Option<RefFile> {
    let ref_named = |names: &[&str]| {
        Some(names.join("/")).filter(|name| is_loose_name(name) && !NEVER_REFS.contains(&&**name))
    };
    match names {
        ["packed-refs"] => Some(RefFile::Packed),
        ["reftable", _, ..] => Some(RefFile::Table),
        ["logs", name @ ..] => ref_named(name).map(RefFile::Log),
        ["HEAD"] | ["refs", ..] => ref_named(names).map(RefFile::Loose),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_its_git_folder_and_its_ref() {
        let loose = |name: &str| RefFile::Loose(name.into());
        let log = |name: &str| RefFile::Log(name.into());
        let top = Path::new("/refs/.git");
        for (folder, rest, file) in [
            ("", "HEAD", loose("HEAD")),
            ("", "refs/stash", loose("refs/stash")),
            ("", "refs/heads/logs/HEAD", loose("refs/heads/logs/HEAD")),
            ("", "refs/heads/reftable/x", loose("refs/heads/reftable/x")),
            ("", "logs/refs/heads/packed-refs", log("refs/heads/packed-refs")),
            ("", "packed-refs", RefFile::Packed),
            ("", "reftable/tables.list.lock", RefFile::Table),
            ("worktrees/logs", "HEAD", loose("HEAD")),
            ("worktrees/w", "reftable/tables.list", RefFile::Table),
            ("modules/refs", "logs/HEAD", log("HEAD")),
            ("modules/lib/a", "refs/heads/modules/b/HEAD", loose("refs/heads/modules/b/HEAD")),
            ("modules/a/modules/b/worktrees/logs", "HEAD", loose("HEAD")),
        ] {
            let folder = top.join(folder);
            assert_eq!(ref_storage(top, &folder.join(rest)), Some((&*folder, file)));
        }
        for rest in [
            "",
            "refs",
            "refs/heads",
            "refs/heads/main.lock",
            "refs/heads/../../config",
            "reftable",
            "ORIG_HEAD",
            "objects/refs/x",
            "modules/a/config",
        ] {
            assert_eq!(ref_storage(top, &top.join(rest)), None, "{rest}");
        }
    }
}
