//! Receipts, protected branches and steps in a repository that keeps its refs in reftables.

use crate::world::{Ran, World, for_each_backend, users};

const ONE: &str = "{id: one, action: write, command: [touch, one], outputs: [one], commit: first}";
const LOG: &str = "git log --format=%s";

/// Gives `world` a reftable repository with one commit on `main`, and the branch `work` checked out.
fn init(world: &World, options: &str) {
    world.sh(&format!("rm -rf .git; git init -qb main --ref-format=reftable {options}")).ok();
    world.sh("echo text > input; git add .; git commit -qm base; git switch -qc work").ok();
}

fn steps(world: &World, list: &str) -> Ran {
    world.write("../steps.yaml", format!("[{list}]"));
    world.sh("stell step ../steps.yaml")
}

#[test]
fn a_receipt_has_the_commit_and_its_tree() {
    for hash in ["sha1", "sha256"] {
        let world = World::new(users()[0]);
        init(&world, &format!("--object-format={hash}"));
        world
            .sh("git worktree add -qb side ../side; cd ../side; git rm -q input; git commit -qm 2")
            .ok();
        for folder in [".", "../side"] {
            let sh = |script: &str| world.sh(&format!("cd {folder}; {script}")).ok();
            sh("stell run -- touch new");
            let statement = sh("stell receipt | cut -d'\"' -f4 | base64 -d").json();
            let workspace = &statement["predicate"]["workspace"];
            assert_eq!(workspace["commit"], sh("git rev-parse HEAD").out.trim());
            assert_eq!(workspace["tree"], sh("git rev-parse HEAD^{tree}").out.trim());
        }
    }
}

#[test]
fn a_protected_branch_stays_while_other_work_goes_on() {
    for_each_backend(|world, _| {
        world.write("stell.yaml", "git: {protected_branches: [main, release/1]}");
        init(world, "");
        let tip = world.sh("git rev-parse main").out;
        // Git merges tables as it goes, and removes the old ones.
        let work = "set -e; for n in 1 2 3 4; do git commit -qm $n --allow-empty; git tag t$n; done
            git tag -d t1; git gc -q";
        world.inside("", work).ok().never_says("denied").never_says("moved");
        for attempt in [
            "git branch -f main work",
            "git update-ref -d refs/heads/main",
            "git branch release/1",
            ": > .git/reftable/tables.list",
            "rm .git/reftable/*.ref",
            "truncate -s 0 .git/reftable/*.ref",
            "mv .git/reftable .git/old",
        ] {
            world.inside("", attempt).says("is a protected branch");
            world.sh("git rev-parse main; git branch --list release/1").prints(&tip);
        }
        world.inside("", "git commit -qm later --allow-empty && git fsck").ok();
    });
}

#[test]
fn a_staged_move_of_a_protected_branch_is_not_applied() {
    let world = World::new(users()[0]);
    world.write("stell.yaml", "git: {protected_branches: [main]}");
    init(&world, "");
    world.inside("--staged", "git commit -qm second --allow-empty").ok();
    world.sh("stell apply").ok();
    world.inside("--staged", "git branch -f main work").ok();
    world.sh("stell apply").exits(1).says("is a protected branch");
    world.sh(&format!("{LOG} work; {LOG} main")).prints("second\nbase\nbase\n");
}

#[test]
fn steps_commit_but_never_to_a_protected_branch_and_are_taken_back() {
    let world = World::new(users()[0]);
    init(&world, "");
    steps(&world, &format!("{ONE}, {{id: two, action: read, command: [false]}}"))
        .exits(1)
        .says("took back commit");
    world.sh(&format!("{LOG}; git status --short; git reset -q --hard")).prints("base\nA  one\n");

    steps(&world, ONE).ok();
    world.sh(&format!("git fsck --no-dangling && {LOG}")).ok().prints("first\nbase\n");

    world.sh("git switch -q main").ok();
    steps(&world, ONE).exits(1).says("protected branch main");
    world.sh(LOG).prints("base\n");
}

#[test]
fn a_hook_moves_no_other_ref() {
    let world = World::new(users()[0]);
    init(&world, "");
    world.write(".git/hooks/pre-commit", "#!/bin/sh\ngit tag mine\n");
    world.sh("chmod +x .git/hooks/pre-commit").ok();
    steps(&world, ONE).exits(1).says("a hook changed .git/refs/tags/mine");
    world.sh(&format!("{LOG}; git tag")).prints("base\n");
}
