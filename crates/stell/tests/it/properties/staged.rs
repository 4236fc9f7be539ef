//! Applying a staged run gives the tree that its command saw, and undoing that gives the old one.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::operations::{Builds, TREE, work};
use super::project::{Project, snapshot_of};
use super::seeds::for_each_seed;
use super::snapshot::Snapshot;
use crate::world::processes_with;

/// Runs `script` staged, and returns the project as it looks from inside at the end.
fn stage(project: &Project, script: &str) -> Snapshot {
    println!("$ stell run --staged -- sh -c '{script}'");
    let world = &project.world;
    let mark = format!("{}/waiting", world.base.display());
    let wait = format!("exec sh -c 'echo paused; read _ || true' {mark}");
    let run = world.pause_between("--staged", &format!("({script}) > /dev/null 2>&1; {wait}"), "");
    let command = processes_with(&mark)[0].as_raw_nonzero();
    let view = PathBuf::from(format!("/proc/{command}/cwd"));
    let mut seen = snapshot_of(&view);
    identify_by_times(&mut seen, &view);
    run.resume().ok();
    seen
}

/// On an overlay, two names of one file may show different inode numbers.
fn identify_by_times(seen: &mut Snapshot, view: &Path) {
    for (path, id) in &mut seen.files {
        let found = view.join(path).metadata().unwrap();
        let mut hasher = DefaultHasher::new();
        (found.created().ok(), found.ctime(), found.ctime_nsec(), found.nlink()).hash(&mut hasher);
        seen.entries[path].hash(&mut hasher);
        if found.nlink() == 1 {
            path.hash(&mut hasher);
        }
        *id = (0, hasher.finish());
    }
}

/// An overlay parts a file from its other names when it is opened for writing or given one more
/// name. If that changed nothing else, apply may leave the old names together.
fn rejoin_old_links(seen: &mut Snapshot, before: &Snapshot, after: &Snapshot) {
    let mut old_files = HashMap::new();
    for (path, id) in &seen.files {
        let old = before.files.get(path).filter(|old| after.files.get(path) == Some(old));
        if let Some(old) = old.filter(|_| before.names_of(path).len() > 1) {
            old_files.insert(*id, *old);
        }
    }
    for id in seen.files.values_mut() {
        *id = old_files.get(id).copied().unwrap_or(*id);
    }
}

#[test]
fn apply_gives_what_the_command_saw_and_undo_takes_it_back() {
    for_each_seed(12, |seed, random| {
        let project = Project::new(seed, random);
        // The sandbox hides a folder that it cannot search for secrets.
        project.sh("find t -type d ! -perm -500 -exec chmod u+rx {} ';'").ok();
        let before = project.snapshot();
        let mut seen =
            stage(&project, &format!("{}; touch {TREE}/last", work(random, 40, Builds::Any)));
        let is_inside = |path: &Path| !path.starts_with("outside");
        assert!(!seen.differences(&before.only(is_inside)).is_empty(), "the run changed nothing");
        project.snapshot().assert_is(&before, "staged");

        let applied = project.sh("stell apply");
        assert!(applied.code == 0, "apply failed: {applied:#?}");
        let after = project.snapshot();
        rejoin_old_links(&mut seen, &before, &after);
        after.only(is_inside).assert_is(&seen, "applied");
        let is_outside = |path: &Path| !is_inside(path);
        after.only(is_outside).assert_is(&before.only(is_outside), "applied, outside the project");

        for (expected, when) in [(&before, "undone"), (&after, "redone")] {
            project.undo("");
            project.assert_restored(expected, when);
        }
    });
}
