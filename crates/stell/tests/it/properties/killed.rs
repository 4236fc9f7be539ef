//! stell is killed during a run, and then during each of several tries to undo it.

use std::os::unix::fs::MetadataExt;
use std::process::Child;
use std::time::Duration;

use super::operations::{Builds, work};
use super::project::Project;
use super::seeds::{Random, for_each_seed};
use crate::world::{World, eventually};

fn kill_soon(mut stell: Child, random: &mut Random, most_ms: usize) {
    std::thread::sleep(Duration::from_micros(random.below(most_ms * 1000) as u64));
    stell.kill().unwrap();
    stell.wait().unwrap();
}

/// To read a file whose mode locks its owner out, stell gives it mode 600 for a moment. A kill in that
/// moment leaves a conflict. No operation sets that mode.
fn only_opened_up_files_conflict(world: &World, said: &str) -> bool {
    let is_opened_up = |line: &str| {
        let path = world.project.join(line.split_whitespace().nth(1).unwrap_or_default());
        path.symlink_metadata().is_ok_and(|found| found.mode() == libc::S_IFREG | 0o600)
    };
    !said.is_empty() && said.lines().all(is_opened_up)
}

#[test]
fn killing_stell_at_any_point_loses_nothing() {
    for_each_seed(18, |seed, random| {
        let project = Project::new(seed, random);
        let world = &project.world;
        project.sh("mkdir many; echo data | tee $(seq -f many/%g 150)").ok();
        let before = project.snapshot();

        let quiet = "> /dev/null 2>&1";
        let script = format!("rm -r many; {}", work(random, 40, Builds::Any));
        println!("$ stell run {} -- sh -c '{script}'", seed.backend());
        let run = format!("exec stell run {} -- sh -c \"$1\" {quiet}", seed.backend());
        let run = world.shell(&run).arg(&script).spawn().unwrap();
        eventually("the run has begun", || !world.has("many/75"));
        kill_soon(run, random, 200);

        let undo = format!("stell undo {}", &world.sh("stell log").out[..12]);
        for _ in 0..3 {
            kill_soon(world.shell(&format!("exec {undo} {quiet}")).spawn().unwrap(), random, 120);
        }
        let last = project.sh(&undo);
        if last.code == 1 && seed.user() != 0 && only_opened_up_files_conflict(world, &last.out) {
            project.sh(&format!("{undo} --force")).ok();
        } else {
            last.ok();
        }
        project.note_cut_off(&before);
        project.assert_restored(&before, "undone");
    });
}
