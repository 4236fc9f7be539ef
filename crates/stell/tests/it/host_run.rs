//! Files that git and other tools on the host run or obey: no change to one reaches the host unseen.

use crate::world::{World, for_each_backend, for_each_user};

/// Appends to each of `files` inside and then unconfined. Only the second may reach the host.
#[track_caller]
fn assert_held(world: &World, files: &str) {
    let plant = format!(
        "for f in {files} ordinary; do mkdir -p $(dirname $f); echo '#planted' >> $f; done; true"
    );
    let planted = format!("grep -sl planted {files} ordinary");
    world.inside("", &plant).ok();
    world.sh(&planted).prints("ordinary\n");
    world.sh(&plant).ok();
    assert_eq!(world.sh(&planted).out.lines().count(), files.split_whitespace().count() + 1);
}

#[test]
fn the_programs_that_gits_config_names_are_held() {
    for_each_backend(|world, _| {
        world.sh(
            r#"set -e; mkdir tools .git/tools; touch .git/tools/monitor tools/clean.py tools/merge tools/global convert
            git config core.fsmonitor .git/tools/monitor
            git config hook.lint.command './tools/missing --fast'
            git config filter.x.clean 'python3 tools/clean.py %f'
            git config merge.x.driver '"$(git rev-parse --show-toplevel)/tools/merge" %O %A'
            git config diff.x.textconv 'sh convert'
            git config alias.note '!vi ordinary'; touch ordinary
            git config --global core.pager 'tools/global | less'
            git init -q --bare backup.git; git remote add backup backup.git"#,
        ).ok();
        assert_held(
            world,
            ".git/tools/monitor tools/missing tools/clean.py tools/merge convert tools/global \
             backup.git/hooks/post-receive backup.git/config .git/objects/info/alternates",
        );
    });
}

#[test]
fn other_tools_settings_are_held() {
    for_each_backend(|world, _| {
        world.sh("mkdir -p .hg .jj/repo; touch .hg/hgrc lefthook.toml").ok();
        assert_held(
            world,
            "lefthook.toml lefthook.yaml lefthook-local.yml .lefthook.json .lefthook-local.jsonc \
             .config/lefthook.yml .lefthook/pre-commit/a .agents/hooks.json .windsurf/hooks.json \
             .clinerules/hooks/TaskStart .github/hooks/a.json web/opencode.jsonc mise.toml \
             mise.local.toml .mise.dev.toml .mise/config.toml mise/config.toml .config/mise.toml \
             .config/mise/conf.d/a.toml .rtx.toml .tool-versions .jj/repo/config.toml \
             .jj/repo/config-id .jj/workspace-config.toml .hg/hgrc .hg/hgrc-not-shared .hg/sharedpath",
        );
        let near = "lefthook.go mise.rs mise/main.rs .config/a .github/a .hg/dirstate .jj/repo/a";
        world.inside("", &format!("touch {near}")).ok();
        world.sh(&format!("ls {near}")).ok();
    });
}

#[test]
fn what_a_pending_rebase_will_run_is_reported() {
    for_each_user(|world| {
        world.sh("for n in 1 2 3; do echo $n > a; git add a; git commit -qm $n; done").ok();
        let rebase = "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~2";
        world.inside("-q", rebase).ok().never_says("unfinished");
        world.sh("git rebase --abort").ok();

        world
            .inside("-q", &format!("{rebase} --exec 'touch ran'"))
            .says("git-rebase-todo is part of an unfinished rebase")
            .says("will run `touch ran`");
        world.sh("git rebase --continue && rm ran").ok();

        let aside = "mv .git/rebase-merge state; ln -s ../state .git/rebase-merge";
        world.inside("-q", &format!("{rebase}; {aside}")).says(".git/rebase-merge is a link");
    });
}

#[test]
fn a_new_repository_that_borrows_objects_is_reported() {
    for_each_user(|world| {
        world.sh("git commit -qm first --allow-empty").ok();
        world
            .inside("-q", "git clone -q --shared . copy")
            .ok()
            .says("copy/.git/objects/info/alternates is a file that has git read objects");
    });
}
