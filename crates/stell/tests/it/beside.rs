//! A write beside the project reaches the host, is refused, or is named. It is never just lost.

use crate::world::{World, for_each_backend, for_each_user, users};

/// Moves the project to `folder`, and gives it a commit.
fn project_in(world: &World, folder: &str) {
    world
        .sh(&format!("git commit -qm first --allow-empty; mkdir -p {folder}; mv ~/app {folder}"))
        .ok();
}

#[test]
fn a_write_beside_the_project_is_refused_with_the_flag_that_allows_it() {
    for_each_backend(|world, backend| {
        project_in(world, "~/src/org");
        let org = world.home.join("src/org");
        let run = |flags: &str, script: &str| {
            world.sh_with(&format!("cd ~/src/org/app; $RUN {flags} -- sh -ec \"$1\""), &[script])
        };
        let flag = format!("allow with --write {}\n", org.display());
        for flags in ["", "--agent claude"] {
            for script in ["mkdir ../x", "echo > ../x", "ln -s app ../x", "mkdir -p ../x/y/z"] {
                run(flags, &format!("{script}; echo saved")).prints("").says(&flag);
            }
        }
        run("", "git worktree add -q --detach ../x; echo saved").prints("").says(&flag);
        run("", "touch f; mv f ../x; echo saved").prints("").says(&flag);
        run("", "mkdir ../../x; echo saved").prints("").says("allow with --write");
        if backend != "landlock" {
            run("--staged", "mkdir ../x; echo saved").prints("").says(&flag);
        }
        world.sh("find ~/src ~/.local/state/stell/projects/*/home* -name x").prints("");
        let why = world.sh(&format!("cd ~/src/org/app; stell why write ../x --backend {backend}"));
        why.exits(1).says(&flag);

        run("", "mkdir -p $PWD/sub ~/.cache/tool; touch $TMPDIR/t").ok().never_says("denied");
        run("--write ~/src/org", "git worktree add -q --detach ../x").ok();
        assert!(org.join("x/.git").is_file());
    });
}

#[test]
fn beside_a_project_in_home_itself_it_is_named_even_when_quiet() {
    for_each_user(|world| {
        let x = world.home.join("x");
        for flags in ["--quiet", "--quiet --agent claude"] {
            let ran = world.inside(flags, "mkdir -p ../x; echo kept > ../x/a").ok();
            ran.says(&format!("warning: {} went to the private home", x.display()))
                .says(&format!("--write {}\n", x.display()));
            let own_files = "mkdir -p ~/.cache/tool ~/go/pkg ../gone; rmdir ../gone";
            world.inside(flags, own_files).ok().never_says("private home");
        }
        assert!(!x.exists());
        world.sh("cat ~/.local/state/stell/projects/*/home/x/a").prints("kept\n");
        world.sh("mkdir ~/x").ok();
        world.inside("--write ~/x", "echo real > ../x/a").ok().never_says("private home");
        assert_eq!(world.read(x.join("a")), "real\n");
    });
}

#[test]
fn in_the_temp_folder_it_is_refused_or_a_work_tree_is_named() {
    let world = World::beneath("/tmp".as_ref(), *users().last().unwrap());
    project_in(&world, "$OUTSIDE");
    for preset in ["standard", "writes"] {
        let script = "touch /tmp/own && echo temp; mkdir ../x && echo saved";
        world
            .sh(&format!("cd $OUTSIDE/app; stell run --preset {preset} -- sh -c '{script}'"))
            .prints("temp\n")
            .says(&format!("allow with --write {}\n", world.outside.display()));
    }

    let at_top = "top=$(mktemp -d -p /tmp); cp -a $OUTSIDE/app/. $top; cd $top
        stell run -q -- sh -c 'touch ../plain; git worktree add -q --detach ../tree'; rm -rf $top";
    world.sh(at_top).says("/tmp/tree went to the private temp folder").never_says("plain");
}
