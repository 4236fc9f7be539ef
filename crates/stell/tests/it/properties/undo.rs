//! Whatever runs did, undo gives back the tree, and never costs the user their own work.

use std::path::{Path, PathBuf};

use super::operations::{Builds, TREE, USERS_OWN, edits};
use super::project::Project;
use super::seeds::{Random, for_each_seed};
use super::snapshot::Snapshot;

#[test]
fn random_operations_are_undone_byte_for_byte() {
    for_each_seed(18, |seed, random| {
        let project = Project::new(seed, random);
        let before = project.snapshot();
        project.run(random, 40, Builds::Any);
        let after = project.snapshot();
        for (expected, when) in [(&before, "undone"), (&after, "redone"), (&before, "undone again")]
        {
            project.undo("");
            project.assert_restored(expected, when);
        }
    });
}

#[test]
fn several_runs_are_undone_and_redone_in_turn_around_the_users_edits() {
    for_each_seed(9, |seed, random| {
        let project = Project::new(seed, random);
        let mut runs = Vec::new();
        for _ in 0..3 {
            let before = project.snapshot();
            runs.push((project.run(random, 16, Builds::Linked), before));
            project.sh(&edits(random, USERS_OWN, 4)).ok();
        }
        // The undos are runs too, so taking them back newest first redoes it all.
        for when in ["undone in turn", "redone in turn"] {
            let mut undos = Vec::new();
            for (run, before) in runs.iter().rev() {
                project.sh(&edits(random, USERS_OWN, 4)).ok();
                let now = project.snapshot();
                let undo = project.undo(run);
                project.assert_restored(&before.with(USERS_OWN, &now), when);
                undos.push((undo, now));
            }
            runs = undos;
        }
    });
}

#[test]
fn the_users_edits_beside_the_runs_are_no_conflict_and_stay() {
    for_each_seed(9, |seed, random| {
        let project = Project::new(seed, random);
        let before = project.snapshot();
        project.run(random, 16, Builds::Any);
        let after = project.snapshot();
        let is_untouched = |path: &&PathBuf| {
            path.starts_with(TREE)
                && before.files.get(*path) == after.files.get(*path)
                && before.entries.get(*path) == after.entries.get(*path)
                && [&before, &after].iter().all(|it| it.names_of(path).len() == 1)
        };
        let mut edited: Vec<_> = after.files.keys().filter(is_untouched).cloned().collect();
        edited.push(Path::new(TREE).join("mine"));
        for path in &edited {
            project.sh(&edit(random, path));
        }
        let now = project.snapshot();
        assert!(!now.differences(&after).is_empty(), "the user changed nothing");

        project.undo("");
        let expected = edited.iter().fold(before, |expected, path| expected.with(path, &now));
        project.assert_restored(&expected, "undone");
        project.undo("");
        project.assert_restored(&now, "redone");
    });
}

#[test]
fn the_users_edits_over_the_runs_are_a_conflict_and_outlive_a_forced_undo() {
    for_each_seed(12, |seed, random| {
        let project = Project::new(seed, random);
        let before = project.snapshot();
        let mut run = project.run(random, 30, Builds::Any);
        let after = project.snapshot();
        let count = random.below(12);
        project.sh(&edits(random, TREE, count)).ok();
        let (path, before) = match edit_a_change(&project, random, &before, &after) {
            Some(path) => (path, before),
            // Nothing that the run changed is in the user's reach.
            None => {
                let before = project.snapshot();
                project.sh("stell run -- touch t/late && echo mine > t/late").ok();
                run.clear();
                ("t/late".into(), before)
            }
        };
        let users = project.snapshot();

        let refused = project.sh(&format!("stell undo {run}"));
        assert!(refused.code == 1, "no conflict: {refused:#?}");
        refused.says("conflict   ");
        project.snapshot().assert_is(&users, "refused");

        let forced = project.undo(&format!("--force {run}"));
        let at_path = |snapshot: &Snapshot| snapshot.only(|it| it == path);
        at_path(&project.snapshot()).assert_is(&at_path(&before), "forced");
        project.undo(&forced);
        project.assert_restored(&users, "the forced undo undone");
    });
}

/// An edit of `path` to a state that no run gives it.
fn edit(random: &mut Random, path: &Path) -> String {
    let path = path.display();
    let change = match random.below(5) {
        0 => format!("echo mine > {path}"),
        1 => format!("rm -f {path} && echo mine > {path}"),
        2 => format!("chmod 641 {path}"),
        3 => format!("probe call {} {path} user.mine v 1 0", libc::SYS_setxattr),
        _ => format!("echo mine >> {path}"),
    };
    format!("true >> {path} && {change}")
}

/// Edits one of the files that differ between `before` and `after`, if the user can.
fn edit_a_change(
    project: &Project,
    random: &mut Random,
    before: &Snapshot,
    after: &Snapshot,
) -> Option<PathBuf> {
    let now = project.snapshot();
    let is_changed = |path: &&PathBuf| {
        path.starts_with(TREE) && before.entries.get(*path) != after.entries.get(*path)
    };
    let mut paths: Vec<_> = now.files.keys().filter(is_changed).collect();
    while !paths.is_empty() {
        let path = paths.swap_remove(random.below(paths.len()));
        if project.sh(&edit(random, path)).code == 0 {
            return Some(path.clone());
        }
    }
    None
}
