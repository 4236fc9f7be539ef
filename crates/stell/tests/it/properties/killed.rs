//! stell is killed during a run, and then during each of several tries to undo it.

use std::process::Child;
use std::time::Duration;

use super::operations::{Builds, work};
use super::project::Project;
use super::seeds::{Random, for_each_seed};
use crate::world::eventually;

fn kill_soon(mut stell: Child, random: &mut Random, most_ms: usize) {
    std::thread::sleep(Duration::from_micros(random.below(most_ms * 1000) as u64));
    stell.kill().unwrap();
    stell.wait().unwrap();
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
        project.sh(&undo).ok();
        project.note_cut_off(&before);
        project.assert_restored(&before, "undone");
    });
}
