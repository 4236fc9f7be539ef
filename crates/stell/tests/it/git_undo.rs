//! Undo and apply treat git's files by what they mean, with refs as files or as reftables.

use crate::story::story;

/// Tells `script` once with each way of storing refs. The repository must be whole afterwards.
#[track_caller]
fn for_each_format(script: &str) {
    for format in ["files", "reftable"] {
        story(&format!(
            "rm -rf .git; git init -qb main --ref-format={format}; commit first
            {script}
            git fsck --no-dangling; git log --all > /dev/null; git commit -qm later --allow-empty"
        ));
    }
}

#[test]
fn refs_go_back_though_git_has_packed_them_and_the_users_own_stay() {
    for_each_format(
        "git branch gone; git tag -a kept -m kept; refs=$(git show-ref)
        run 'git commit -qm agent --allow-empty; git branch -qD gone; git tag -d kept; git branch new/deep'; made=$(git show-ref)
        git tag mine HEAD; git gc -q
        stell undo; test \"$(git show-ref | grep -v mine)\" = \"$refs\"; git rev-parse mine
        stell undo; test \"$(git show-ref | grep -v mine)\" = \"$made\"",
    );
}

#[test]
fn a_branch_that_the_user_has_moved_since_is_a_conflict() {
    for_each_format(
        "first=$(git rev-parse HEAD); run 'git commit -qm agent --allow-empty'; git commit -qm mine --allow-empty; git gc -q
        exits 1 stell undo | grep -q refs/heads/main; test $(git log -1 --format=%s) = mine
        stell undo --force; test $(git rev-parse HEAD) = $first
        stell undo; test $(git log -1 --format=%s) = mine",
    );
}

#[test]
fn nothing_is_restored_that_names_an_object_that_is_gone() {
    for_each_format(
        "git checkout -qb old; echo work > w; commit work; echo staged > s; git add s
        run 'git rm -qf s; git checkout -q main; git branch -qD old; touch new'
        git reflog expire --expire=now --all; git gc -q --prune=now
        exits 1 stell undo | grep -q 'cannot.*refs/heads/old'; test -e new
        exits 1 stell undo --force; test ! -e new; is w work; test $(git branch --show-current) = main",
    );
}

#[test]
fn objects_that_the_run_pruned_come_back_with_their_refs() {
    for_each_format(
        "git checkout -qb old; echo work > w; commit work; git checkout -q main
        run 'git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now'
        stell undo; test $(git show old:w) = work",
    );
}

#[test]
fn an_index_that_was_only_refreshed_is_no_conflict_for_apply() {
    for_each_format(
        "echo b > b; commit b
        pause 'echo two >> a; git commit -qam agent' : --check true; touch -d yesterday b; git status -s; resume
        test $(git log -1 --format=%s) = agent
        touch -d '2 days ago' b; pause 'git status -s; echo 3 > c' : --check true; echo d > d; git add d; resume
        is c 3; git ls-files | grep -q d
        pause 'git add c' : --check true; git rm -q --cached d; exits 1 resume; stell discard",
    );
}

#[test]
fn apply_links_only_to_files_that_the_run_could_have_changed() {
    for_each_format(
        r#"config 'git: {protected_branches: [main]}'; git checkout -qb work; git pack-refs --all
        alone() { for name in "$@"; do test $(stat -c %h $name) = 1; done; }
        run 'ln a b' --check true; test a -ef b
        run 'ln .git/HEAD head' --check true; alone head; cmp head .git/HEAD
        run 'chmod 600 .git/description; ln .git/description changed' --check true; alone changed
        run 'echo alice > hers' --author alice; run 'ln hers his' --author bob --check true; alone his
        touch .envrc; run 'ln .envrc twin || cp .envrc twin' --check true; alone twin
        echo c > c; echo d > d
        echo '[{id: one, action: write, command: [sh, -c, "ln c c2; ln d d2"], outputs: [c2, d, d2]}]' > $OUTSIDE/steps.yaml
        stell step $OUTSIDE/steps.yaml; alone c2; test d -ef d2"#,
    );
}
