//! The review of new repositories takes nothing of the user's, and what it does take can be had back.

use crate::checkouts::for_each_kind;
use crate::new_repos::{HOOK, is_run_by};
use crate::reviewed::{LAST, strictly};
use crate::world::{World, eventually, for_each_backend};

const BARE: &str = "git init -q --bare srv/x.git; git -C srv/x.git config receive.denyDeletes true
    echo mine > srv/x.git/hooks/update; ln -s update srv/x.git/hooks/post-update";
const WAITING: &str = "$(stell log | grep 'to review' | cut -d' ' -f1)";

/// Kills stell once `script` is done, and returns when the command has gone too. No stell has looked since.
fn kill_after(world: &World, script: &str) {
    let mut paused = world.pause_between("", script, "");
    paused.0.kill().unwrap();
    paused.resume();
    let stopped = "grep -q '\"stopped\"' ~/.local/state/stell/projects/*/runs/*";
    eventually("init has seen the command die", || world.sh(stopped).code == 0);
    // The clock of a file system has coarse steps.
    world.sh("sleep 0.05");
}

#[test]
fn what_the_user_does_after_a_kill_stays() {
    for_each_backend(|world, _| {
        world.sh("mkdir .vscode; echo 1 > .vscode/a; git add -A; git commit -qm first").ok();
        kill_after(
            world,
            &format!("{HOOK}; git clone -q . c; git init -q x; hook x/.git/hooks/update"),
        );
        let work = "rm -rf c; git clone -q . c; echo mine | tee c/.git/hooks/pre-push c/.vscode/a";
        world.sh(&strictly(work)).ok();
        world.sh("stell log").says("stell has left c/.git/hooks/pre-push");
        assert!(!world.has("x/.git/hooks/update"));
        world.sh(&format!("stell discard {LAST}")).ok();
        world.sh("cat c/.git/hooks/pre-push c/.vscode/a").prints("mine\nmine\n");
        world.sh("test -x ~/.local/state/stell/projects/*/taken/*/*/x/.git/hooks/update").ok();
    });
}

#[test]
fn a_new_repository_waits_whole_if_git_would_run_an_older_file_in_it() {
    for config in ["core.hooksPath .githooks", "alias.ci '!./.githooks/pre-commit'"] {
        for_each_kind(|world, flags| {
            world
                .sh(&format!("{HOOK}; hook lib/.githooks/pre-commit; git config --global {config}"))
                .ok();
            let visit = "cd lib; test -d .git && { git ci; git commit --allow-empty -m a; }";
            world.inside(flags, "git init -q lib").ok().says("review: lib/.git");
            assert!(world.has("lib/.githooks/pre-commit") && !is_run_by(world, visit));
            // This is the control.
            world.sh(&format!("stell apply {WAITING}")).ok();
            assert!(is_run_by(world, visit));
        });
    }
}

#[test]
fn a_folder_that_becomes_a_git_folder_keeps_its_older_files() {
    for_each_kind(|world, flags| {
        world.sh(&format!("{HOOK}; hook x/hooks/pre-receive; git commit -qm a --allow-empty")).ok();
        world.inside(flags, "git init -q --bare x").ok().says("review: x/HEAD");
        world.sh(&format!("stell discard {WAITING}")).ok();
        assert!(world.has("x/hooks/pre-receive") && !is_run_by(world, "git push ./x main"));
    });
}

#[test]
fn an_older_head_and_hook_make_no_git_folder_with_what_a_run_adds() {
    for_each_kind(|world, flags| {
        world.sh(&format!("{HOOK}; hook x/hooks/pre-receive; cp .git/HEAD x")).ok();
        world.inside(flags, "mkdir x/objects x/refs; echo . > x/commondir").ok().says("waits");
        world.sh("ls x").prints("HEAD\nhooks\nrefs\n");
    });
}

#[test]
fn a_bare_repository_that_is_moved_keeps_its_hooks_and_config() {
    for_each_kind(|world, flags| {
        world.sh(&strictly(BARE)).ok();
        let look = |top: &str| {
            world.sh(&format!(
                "cd {top}; cat hooks/post-update; git config receive.denyDeletes; git config a.b"
            ))
        };
        world.inside(flags, "mv srv a; mv a/x.git a/y.git").ok().never_says("waits");
        look("a/y.git").prints("mine\ntrue\n");

        let script = "mv a b; git -C b/y.git config a.b c";
        world.inside(flags, script).ok().says("review: a.b in b/y.git/config");
        look("b/y.git").prints("mine\ntrue\n");
    });
}

#[test]
fn the_users_edit_of_a_hook_during_a_run_stays() {
    for_each_backend(|world, _| {
        world.sh(&strictly(BARE)).ok();
        let paused = world.pause_between("", "git -C srv/x.git symbolic-ref HEAD refs/heads/z", "");
        world.sh("cd srv/x.git; echo new > hooks/update; git config a.b c").ok();
        paused.resume().ok().never_says("review");
        world.sh("cd srv/x.git; cat hooks/update; git config a.b").prints("new\nc\n");
    });
}
