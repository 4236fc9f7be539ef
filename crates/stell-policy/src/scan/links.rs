//! Finds the other names of files that have hard links.

use std::collections::BTreeMap;
use std::path::PathBuf;

use stell_base::os::FileType;
use stell_base::paths::{Identity, identity};
use stell_base::walk::search;

/// Every name beneath `folders` of the files in `wanted`.
pub(crate) fn hard_links<T: Sync>(
    folders: Vec<PathBuf>,
    wanted: &BTreeMap<Identity, T>,
) -> Vec<(Identity, PathBuf)> {
    let inodes: std::collections::HashSet<u64> = wanted.keys().map(|(_, inode)| *inode).collect();
    search(folders.into_iter().map(|folder| (folder, ())).collect(), |folder, entry, ()| {
        if entry.kind != FileType::RegularFile || !inodes.contains(&entry.inode) {
            return None;
        }
        let path = folder.join(entry.name);
        let found = identity(&path.symlink_metadata().ok()?);
        wanted.contains_key(&found).then_some((found, path))
    })
}
