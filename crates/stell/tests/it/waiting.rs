//! What waits for review is still there for the next run, of whatever kind.

use crate::reviewed::{LAST, strictly};
use crate::world::{World, eventually, for_each_backend, for_each_user};

const SETTINGS: &str =
    "echo 0 > code; echo S=1 > .env; echo .env > .gitignore; git add -A; git commit -qm first
    mkdir .vscode; echo mine | tee .envrc .vscode/a .vscode/b";
const READ: &str = "cat .envrc .vscode/a .vscode/b";
const MINE: &str = "mine\nmine\nmine\n";

fn last_run(world: &World) -> String {
    world.sh(&format!("printf %s {LAST}")).out
}

/// Has a run remove the user's settings, and returns that run.
fn with_removals(world: &World) -> String {
    world.sh(&strictly(SETTINGS)).ok();
    world.inside("", "git clean -qfd").ok().says("the removal of .envrc");
    last_run(world)
}

#[test]
fn a_later_run_sees_a_removal_and_the_host_keeps_the_file() {
    for_each_backend(|world, _| {
        let first = with_removals(world);
        world
            .inside("", "ls -d .envrc .vscode code 2> /dev/null")
            .prints("code\n")
            .says(&format!("yet to review, from run {first}"))
            .never_says("waits for your review")
            .says("until this run ends your project lacks .envrc")
            .says(&format!("`stell apply {first}` or `stell discard {first}`"))
            .never_says("changed");
        world.sh(READ).prints(MINE);
        world.sh("$RUN -- no-such-program").exits(127);
        world.sh(READ).prints(MINE);
        world.sh(&format!("stell discard {first}")).ok();
        world.inside("", READ).prints(MINE);
    });
}

#[test]
fn untracked_settings_are_stashed_in_one_run_and_popped_in_the_next() {
    for flags in ["", "--check true"] {
        for_each_backend(|world, backend| {
            if backend == "landlock" && !flags.is_empty() {
                return;
            }
            world.sh(&strictly(SETTINGS)).ok();
            world.inside("", "git stash -qu && git status -s").ok().prints("").never_says("denied");
            world.sh(READ).prints(MINE);
            world
                .inside(flags, &format!("git stash pop -q >&2 && {READ}"))
                .prints(MINE)
                .never_says("waits for your review")
                .never_says("denied");
            world.sh(&format!("git stash list; {READ}")).prints(MINE);
            world.inside("", READ).prints(MINE).never_says("review");
        });
    }
}

#[test]
fn what_a_later_run_does_not_bring_back_stays_removed() {
    for flags in ["", "--check true"] {
        for_each_user(|world| {
            with_removals(world);
            world
                .inside(flags, "mkdir .vscode; echo new > .vscode/a")
                .ok()
                .says("review: .vscode/a");
            world.sh(READ).prints(MINE);
            world.inside(flags, READ).prints("new\n");
        });
    }
}

#[test]
fn a_removal_survives_a_kill_and_an_apply_during_a_later_run() {
    for_each_backend(|world, _| {
        let first = with_removals(world);
        let mut paused = world.pause_between("", "true", "");
        paused.0.kill().unwrap();
        paused.resume();
        eventually("the run counts as killed", || world.sh("stell log").out.contains("aborted"));
        world.sh(&format!("stell diff > /dev/null; {READ}")).prints(MINE);
        world.sh("stell show").ok().never_says("deleted");
        world.sh("stell log | grep -c 'to review'").prints("1\n");

        let paused = world.pause_between("", "true", "");
        world.sh(&format!("stell apply {first}")).ok();
        paused.resume().ok().never_says("waits for your review");
        assert!(!world.has(".envrc") && !world.has(".vscode"));
        world.sh(&format!("stell undo {first} >&2; {READ}")).prints(MINE);
    });
}

#[test]
fn a_staged_run_and_its_checks_see_what_waits_and_apply_none_of_it() {
    for_each_user(|world| {
        world.sh("mkdir -m 750 web; echo mine > .envrc").ok();
        let script =
            "rm .envrc; mkdir web/.idea; echo x | tee .mcp.json web/.idea/a; git config a.b x";
        world.inside("", script).ok();
        let first = last_run(world);
        let see = "test ! -e .envrc && cat .mcp.json web/.idea/a && git config a.b";
        world.inside("--staged", see).prints("x\nx\nx\n").says(&first).never_says("staged in");

        let work = "touch web/new; git remote add up https://example.com/x.git";
        world
            .inside("--check 'test ! -e .envrc && test -s web/.idea/a && git config a.b && git config remote.up.url'", work)
            .ok()
            .never_says("waits for your review");
        let on_host = "cat .envrc .mcp.json; ls -A web; stat -c %a web; git remote; git config a.b";
        world.sh(on_host).prints("mine\nnew\n750\nup\n");
        world.inside("", see).prints("x\nx\nx\n");
        // This is the control.
        world.sh(&format!("stell apply {first} >&2; {see}")).prints("x\nx\nx\n");
    });
}

#[test]
fn a_staged_runs_change_to_what_waits_counts_once_it_is_applied() {
    for_each_user(|world| {
        world.inside("", "mkdir .idea; echo 1 | tee .idea/a .mcp.json").ok();
        let script = "rm .mcp.json; echo 2 > .idea/b";
        world.inside("--staged", script).ok().says(".idea/a");
        world.sh("stell discard").ok();
        world.inside("", "cat .mcp.json .idea/*").prints("1\n1\n");

        world.inside("--check true", script).ok();
        assert!(!world.has(".idea"));
        world.inside("", "cat .mcp.json .idea/*").prints("1\n2\n");
        world.inside("--check true", "rm -r .idea").ok();
        world.inside("", "ls -A").prints(".git\n");
    });
}

#[test]
fn the_users_file_comes_back_though_another_run_has_taken_its_name() {
    for_each_user(|world| {
        with_removals(world);
        let first = world.pause_between("", "true", "");
        let second = world.pause_between("", "echo new > .envrc", "");
        first.resume().ok();
        second.resume().ok().says("review: .envrc");
        world.sh(READ).prints(MINE);
    });
}
