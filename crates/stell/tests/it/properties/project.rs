//! A world with a random tree, on the file systems that its seed asks for. It prints each command,
//! so that a failure can be repeated by hand.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::operations::{self, Builds, TREE};
use super::seeds::{Place, Random, Seed};
use super::snapshot::Snapshot;
use crate::world::{Ran, World, is_root};

pub struct Project {
    pub world: World,
    seed: Seed,
    tmpfs: Option<TempDir>,
    /// The names outside the project that undo no longer answers for.
    cut_off: RefCell<BTreeSet<PathBuf>>,
}

impl Project {
    pub fn new(seed: Seed, random: &mut Random) -> Self {
        let mut world = World::new(seed.user());
        let tmpfs = (seed.place() != Place::Disk).then(|| move_to_tmpfs(&mut world, seed.place()));
        let project = Self { world, seed, tmpfs, cut_off: RefCell::default() };
        project.sh(&operations::setup(random)).ok();
        project
    }

    /// Runs `script` as the user would, outside any sandbox.
    pub fn sh(&self, script: &str) -> Ran {
        println!("$ {script}");
        self.world.sh(script)
    }

    /// Runs random work under stell, and returns the id of a run that has changed the tree.
    pub fn run(&self, random: &mut Random, count: usize, builds: Builds) -> String {
        let tree = |snapshot: &Snapshot| snapshot.only(|path| path.starts_with(TREE));
        let before = self.snapshot();
        let script = operations::work(random, count, builds);
        // Now and then every operation fails.
        for script in [script, format!("echo {} >> {TREE}/last", random.below(1000))] {
            println!("$ stell run {} -- sh -c '{script}'", self.seed.backend());
            let script = format!("echo $STELL_RUN_ID; {script}");
            let ran = self.world.inside(&self.seed.backend(), &script).ok();
            self.note_cut_off(&before);
            if !tree(&self.snapshot()).differences(&tree(&before)).is_empty() {
                return ran.out.lines().next().unwrap().to_owned();
            }
        }
        panic!("the run changed nothing");
    }

    /// If a run changes a file and then removes its last name in the tree, undo puts a new file
    /// there, and a name outside the project keeps the change.
    pub fn note_cut_off(&self, before: &Snapshot) {
        let now = self.snapshot();
        for path in before.files.keys().filter(|path| path.starts_with("outside")) {
            if !is_source(&now, path) && now.entries[path] != before.entries[path] {
                self.cut_off.borrow_mut().insert(path.clone());
            }
        }
    }

    /// Runs `stell undo` with `words`, which must succeed, and returns the id of that undo.
    #[track_caller]
    pub fn undo(&self, words: &str) -> String {
        let ran = self.sh(&format!("stell undo --json {words}"));
        assert!(ran.code == 0, "undo failed: {ran:#?}");
        ran.json()["id"].as_str().expect("there was something to undo").to_owned()
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = snapshot_of(&self.world.project);
        snapshot.add("outside".as_ref(), &self.world.outside);
        snapshot
    }

    /// Asserts that the files are as `expected`, in all that undo answers for.
    #[track_caller]
    pub fn assert_restored(&self, expected: &Snapshot, when: &str) {
        let counts = |path: &Path| {
            if !path.starts_with("node_modules") && !path.starts_with("outside") {
                return true;
            }
            // These are left out, except where one is a file of the tree under another name. Once
            // its names in the tree have gone, only a kept link can lead back to such a file.
            is_source(expected, path)
                && !self.cut_off.borrow().contains(path)
                && self.seed.place() != Place::Apart
                && path != "node_modules/new"
        };
        self.snapshot().only(counts).assert_is(&expected.only(counts), when);
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // Only root can empty a folder whose mode forbids it.
        if let Some(tmpfs) = self.tmpfs.as_ref().filter(|_| !is_root()) {
            let _ = self.world.command("chmod").args(["-R", "u+rwx"]).arg(tmpfs.path()).status();
        }
    }
}

/// Whether the file at `path` has a name in the tree.
fn is_source(snapshot: &Snapshot, path: &Path) -> bool {
    snapshot.names_of(path).iter().any(|name| name.starts_with(TREE))
}

/// All of `project` but its git folder, which no operation touches.
pub fn snapshot_of(project: &Path) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for entry in fs::read_dir(project).unwrap() {
        let entry = entry.unwrap();
        if entry.file_name() != ".git" {
            snapshot.add(entry.file_name().as_ref(), &entry.path());
        }
    }
    snapshot
}

fn move_to_tmpfs(world: &mut World, place: Place) -> TempDir {
    let tmpfs = tempfile::Builder::new().prefix("stell-test").tempdir_in("/dev/shm").unwrap();
    let top = tmpfs.path();
    assert_eq!(rustix::fs::statfs(top).unwrap().f_type, libc::TMPFS_MAGIC);
    std::os::unix::fs::chown(top, Some(world.uid), is_root().then_some(world.uid)).unwrap();
    world.sh_with("mv ~/app $OUTSIDE \"$1\"", &[top.to_str().unwrap()]).ok();
    world.project = top.join("app");
    world.outside = top.join("outside");
    world.set("OUTSIDE", world.outside.clone());
    if place == Place::Tmpfs {
        world.set("XDG_STATE_HOME", top.join("state"));
    }
    tmpfs
}
