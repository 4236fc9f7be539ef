//! Finds the databases that another process has open. Such a process has parts of the file in
//! memory, so changing the file under it would corrupt what it next writes.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use stell_base::paths::{bytes, from_bytes};

use crate::change::{Conflict, Reason};
use crate::state::Kind;
use crate::steps::Steps;
use crate::tree::Tree;

const SQLITE: &[u8] = b"SQLite format 3\0";
/// What follows a database's name in those of the files that SQLite keeps beside it.
const SQLITE_PARTS: [&str; 4] = ["", "-wal", "-shm", "-journal"];

/// A conflict for each step that would change a part of such a database. Only the processes that
/// this user may look into are seen.
pub(crate) fn in_use(tree: &mut Tree, steps: &Steps) -> Vec<Conflict> {
    if !steps.0.iter().any(|step| step.now == Kind::File) {
        return Vec::new();
    }
    let mut paths = BTreeSet::new();
    for descriptor in other_processes_descriptors() {
        let Ok(file) = fs::read_link(&descriptor) else { continue };
        let parts = SQLITE_PARTS
            .map(|part| from_bytes(&[bytes(&file), part.as_bytes()].concat()).to_owned());
        let changed: Vec<PathBuf> = parts.into_iter().filter(|part| steps.has(part)).collect();
        if !changed.is_empty() && is_database(tree, &file, &descriptor) {
            paths.extend(changed);
        }
    }
    paths.into_iter().map(|path| Conflict { path, reason: Reason::DatabaseInUse }).collect()
}

/// Each as its path in `/proc`.
fn other_processes_descriptors() -> impl Iterator<Item = PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_another = |process: &fs::DirEntry| {
        let id = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        id.is_some_and(|id| id != std::process::id())
    };
    let processes = entries("/proc".into()).filter(is_another);
    processes.flat_map(move |process| entries(process.path().join("fd"))).map(|entry| entry.path())
}

/// It is one if it is SQLite's, or if it is not text and is open to both read and write.
fn is_database(tree: &mut Tree, file: &Path, descriptor: &Path) -> bool {
    if !tree.look(file).is_ok_and(|found| found.kind == Kind::File) {
        return false;
    }
    let mut start = Vec::new();
    let _ =
        tree.open(file, OFlags::RDONLY).and_then(|file| file.take(4096).read_to_end(&mut start));
    // The mode of the link in `/proc` says how the file was opened.
    let access = descriptor.symlink_metadata().map_or(0, |link| link.permissions().mode());
    start.starts_with(SQLITE) || (access & 0o600 == 0o600 && start.contains(&0))
}
