//! Programs cannot tell that the broker makes their changes: random file calls give the same results
//! and the same tree as they do unconfined.

use super::project::Project;
use super::seeds::for_each_seed;
use crate::world::World;

/// Root has no capabilities inside, so it has none for the comparison.
const POWERLESS: &str = "setpriv --bounding-set=-all --inh-caps=-all";

#[test]
fn the_broker_gives_what_the_kernel_would() {
    for_each_seed(18, |seed, random| {
        let project = Project::new(seed, random);
        let world = &project.world;
        world.write("calls.py", include_str!("calls.py"));
        let calls = format!("cd calls; python3 ../calls.py {} 1500", random.below(1 << 30));
        let prefix = if world.uid == 0 { POWERLESS } else { "" };
        let expected = world.sh(&format!("mkdir calls; {prefix} sh -c '{calls}'")).ok().out;
        assert!(
            expected.contains("-> EEXIST") && expected.contains("-> 0"),
            "too tame: {expected}"
        );

        // Under Landlock a run can have Unix sockets only if it is granted one.
        let socket = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"../sock\")'";
        world.sh(&format!("rm -r calls; mkdir calls; {socket}")).ok();
        let flags = format!("{} --socket ../sock", seed.backend());
        let found = world.inside(&flags, &calls).ok().never_says("refused").out;
        for (number, (found, expected)) in found.lines().zip(expected.lines()).enumerate() {
            assert_eq!(found, expected, "differs: line {number}");
        }
        assert_eq!(found.lines().count(), expected.lines().count());
        world.sh("stell undo >&2; ls -A calls").ok().prints("");
    });
}

#[test]
fn copies_of_settings_behave_as_the_real_files_would() {
    for_each_seed(6, |seed, random| {
        let world = &World::new(seed.user());
        world.write("calls.py", include_str!("calls.py"));
        let calls =
            format!("cd calls; python3 ../calls.py {} 1000 .vscode .envrc", random.below(1 << 30));
        let prefix = if world.uid == 0 { POWERLESS } else { "" };
        let tree = "find calls -printf '%p %y %m %l\\n' | sort";
        let expected = world.sh(&format!("mkdir calls; {prefix} sh -c '{calls}'")).ok().out;
        let expected_tree = world.sh(&format!("{tree}; rm -r calls; mkdir calls")).ok().out;

        let found = world.inside("", &calls).ok().never_says("denied").out;
        for (number, (found, expected)) in found.lines().zip(expected.lines()).enumerate() {
            assert_eq!(found, expected, "differs: line {number}");
        }
        world.sh("find calls -name .vscode -o -name .envrc").prints("");
        let apply = "stell apply $(stell log | head -1 | cut -d' ' -f1) >&2";
        world.sh(&format!("{apply}; {tree}")).prints(&expected_tree);
    });
}
