//! A state folder that is full or read-only gives a clear error, and loses nothing.

use libc::*;

use crate::world::{Ran, World, users};

/// Runs `script` with the state on a small file system of its own, after one run that changed `file`.
fn with_small_state(script: &str) -> Ran {
    let world = World::new(*users().last().unwrap());
    let mount = format!(
        "mkdir -p ~/.local; probe userns call {SYS_mount} none ~/.local tmpfs 0 size=1m , -- sh -c \"$1\""
    );
    let start = "exec 2>&1; echo old > file; stell run -q -- sh -c 'echo new > file'; first=$(stell log | head -c 12)";
    let end =
        "stell run -q -- true; stell verify && stell undo $first && echo \"at last $(cat file)\"";
    world.sh_with(&mount, &[&format!("{start}\n{script}\n{end}")]).ok().says("at last old")
}

#[test]
fn a_read_only_state_stops_runs_and_undos_before_they_change_anything() {
    let remount = |flags| format!("probe call {SYS_mount} '' ~/.local '' {} 0", MS_REMOUNT | flags);
    let attempts = "stell run -- touch ran; echo code $?; stell undo; echo code $? $(cat file; ls); stell log | wc -l; stell verify";
    let ran = with_small_state(&format!("{}; {attempts}; {}", remount(MS_RDONLY), remount(0)));
    let ran = ran.says("code 125").says("code 2 new file\n1\nok: 1 entry verified");
    assert_eq!(ran.out.matches("Read-only file system\nhint: ").count(), 2, "{ran:?}");
}

#[test]
fn however_little_room_is_left_a_change_is_refused_or_can_be_undone() {
    let ran = with_small_state(
        r#"for pages in 0 1 2 3 4 5 6 8; do
            seq 2000 > data; head -c $((pages * 4096)) /dev/zero > ~/.local/room; cat /dev/zero > ~/.local/filler 2> /dev/null; rm ~/.local/room
            stell run -q -- sh -c 'echo x >> data'; echo code $?
            rm ~/.local/filler; test "$(tail -n 1 data)" = 2000 || stell undo; seq 2000 | cmp - data || echo LOST
        done"#,
    );
    ran.says("No space left on device\nhint: ")
        .says("code 125")
        .says("code 0")
        .never_says("LOST")
        .never_says("panicked");
}

#[test]
fn a_command_that_fills_the_disk_of_both_project_and_state_is_undone_once_there_is_room() {
    with_small_state(
        r#"(mkdir ~/.local/app && cd ~/.local/app && echo kept > first && stell init
        stell run -q -- sh -c 'rm first; for n in $(seq 100); do echo > $n; done; cat /dev/zero > big; true'
        rm ~/.local/state/stell/projects/*/reserve; cat /dev/zero >> big
        stell undo; mkdir ../other; (cd ../other; stell init; echo "after init: $(ls)."); rm big
        stell undo; echo "left:" $(ls) $(cat first))"#,
    )
    .says("nothing is lost: once that disk has room")
    .says("after init: .")
    .says("left: first stell.yaml kept");
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let world = World::new(users()[0]);
    world.inside("", "echo new > file").ok();
    for (command, code) in [("diff", 2), ("receipt", 2), ("run --dry-run -- true", 125)] {
        world.sh(&format!("stell {command} > /dev/null")).ok();
        world
            .sh(&format!("stell {command} > /dev/full"))
            .exits(code)
            .says("cannot write the output");
    }
}

#[test]
fn a_command_that_only_fills_the_disk_is_undone_with_no_room_made_for_it() {
    with_small_state(
        r#"(mkdir ~/.local/app && cd ~/.local/app && echo kept > first && stell init
        stell run -q -- sh -c 'mv first second; cat /dev/zero > big; true'; stell undo; echo "left:" $(ls) $(cat first))"#,
    )
    .says("left: first stell.yaml kept");
}
