//! Finds the folders that ignore case. This is on the way to every start, so most take one look.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stell_base::case::{ignores_case, is_told_apart};
use stell_base::mounts::Mounts;
use stell_base::paths::exists;

use crate::Policy;

/// The folders beneath which case is ignored, of those in which the patterns of `policy` match.
/// Without a mount table this is not Linux, and the system's own sandbox sees to case.
pub(crate) fn for_patterns(policy: &Policy, mounts: Option<&Mounts>) -> Vec<PathBuf> {
    let Policy { host, root, manifest, .. } = policy;
    let Some(mounts) = mounts else { return Vec::new() };
    let mut folders: BTreeSet<PathBuf> = BTreeSet::new();
    let git = root.join(".git");
    if !(is_told_apart(&git) && exists(&git)) {
        folders.insert(root.clone());
    }
    let points = mounts.0.iter().map(|mount| &mount.point);
    folders.extend(points.filter(|point| point.starts_with(root) && point.is_dir()).cloned());
    for (pattern, _) in manifest.hide.iter().chain(&manifest.protect) {
        for absolute in pattern.absolute() {
            let base = host.resolve(&absolute.base).real;
            // A listing of `/` for each `/src` would tell nothing.
            let nearest = base.ancestors().find(|above| above.is_dir() && above.parent().is_some());
            folders.extend(nearest.map(Path::to_owned));
        }
    }
    folders.iter().filter_map(|folder| top_above(folder, mounts)).collect()
}

/// The folders beneath which case is ignored, of those that hold the existing `paths`.
pub(crate) fn around<'a>(paths: impl Iterator<Item = &'a Path>, mounts: &Mounts) -> Vec<PathBuf> {
    let mut tried = BTreeSet::new();
    let mut tops = Vec::new();
    for path in paths {
        if let Some(folder) = path.parent()
            && !tops.iter().any(|top| folder.starts_with(top))
            && tried.insert(folder)
            && !is_told_apart(path)
        {
            tops.extend(top_above(folder, mounts));
        }
    }
    tops
}

/// If `folder` ignores case, the highest one from which all down to it do.
fn top_above(folder: &Path, mounts: &Mounts) -> Option<PathBuf> {
    // An empty file system cannot be asked, so its type decides.
    let is_likely = |folder: &Path| {
        const KINDS: [&str; 6] = ["exfat", "fuseblk", "hfsplus", "msdos", "ntfs3", "vfat"];
        let mount = mounts.holding(folder);
        mount.is_some_and(|mount| mount.has_other_side() || KINDS.contains(&&*mount.kind))
    };
    let ignoring = |folder: &&Path| ignores_case(folder).unwrap_or_else(|| is_likely(folder));
    folder.ancestors().take_while(ignoring).last().map(Path::to_owned)
}
