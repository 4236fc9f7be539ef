//! Staged work survives whatever stops it, and never overrides the user's own.

use crate::story::story;

/// The last staged run is rejected, shows its work, and is applied only by its id.
const IS_KEPT: &str = "test ! -e w; id=$(stell log | grep rejected | head -n 1 | cut -c 1-12)
    stell diff $id | grep -q '^+work'; stell diff | grep -q '^+work' || test $(stell log | grep -c 'stell step') = 1
    exits 2 stell apply; test ! -e w; stell apply $id; is w work";

#[test]
fn work_survives_a_failure_a_timeout_and_a_mistyped_check() {
    for run in [
        "exits 1 run 'echo work > w' --check true --check false",
        "exits 1 run 'echo work > w' --check 'carg test'",
        "exits 7 run 'echo work > w; exit 7' --check true",
        "exits 124 run 'echo work > w; sleep 30' --check true --timeout 2s",
        "exits 1 run 'echo work > w' --check 'sleep 30' --timeout 2s",
        "echo '[{id: s, action: write, command: echo work > w, outputs: [w], checks: [\"false\"]}]' > $OUTSIDE/s.yaml
         exits 1 stell step $OUTSIDE/s.yaml",
    ] {
        story(&format!("{run}; {IS_KEPT}")).says("were rejected: the c");
    }
}

#[test]
fn work_survives_a_signal_during_the_command_or_its_check() {
    let wait = "echo waiting; exec sleep 30";
    for (command, check, signal, code) in
        [(wait, "true", "INT", 130), (":", wait, "INT", 1), (":", wait, "KILL", 137)]
    {
        story(&format!(
            "set -m; stell run --check '{check}' -- sh -c 'echo work > w; {command}' > ~/out & await grep -q waiting ~/out
            kill -{signal} $!; exits {code} wait $!; {IS_KEPT}"
        ));
    }
}

#[test]
fn a_bare_apply_takes_what_waits_and_passes_over_what_was_rejected() {
    story(
        "run 'touch good' --staged; exits 1 run 'touch bad' --check false
        stell apply; test -e good; test ! -e bad; exits 2 stell discard",
    );
}

#[test]
fn undoing_a_staged_run_undoes_its_applies_and_its_writes_to_grants() {
    story(
        "echo old > $OUTSIDE/f; grant=\"--env OUTSIDE --write $OUTSIDE\"
        run 'echo new > $OUTSIDE/f; echo two > a; echo 2 > b; echo 3 > c' --staged $grant; id=$(last)
        stell apply -- a; stell apply -- b
        stell undo $id | grep -q 'still there'; is a one; test ! -e b; is $OUTSIDE/f old
        stell undo; is a two; is b 2; is $OUTSIDE/f new
        run 'echo run >> $OUTSIDE/f; echo three > a' --check 'echo check >> $OUTSIDE/f' $grant
        stell undo; is a two; is $OUTSIDE/f new",
    );
}

#[test]
fn what_the_user_deleted_or_renamed_during_the_run_is_a_conflict() {
    for (flags, change, edit) in [
        ("", "echo two >> a", "rm a"),
        ("--no-watch", "echo two >> a", "rm a"),
        ("", "sed -i s/o/0/ a", "mv a renamed"),
        ("", "echo x > d/new", "mv d renamed"),
        ("", "mv a b", "rm a"),
        ("", "mv a d/old", "rm a"),
        ("--no-watch", "mv a d/b", "rm a"),
        ("", "mv a b; mv b d/c; mv d e", "rm a"),
    ] {
        story(&format!(
            "mkdir d; touch d/old; pause '{change}' : --staged {flags}; sleep .02; {edit}; before=$(ls -R); resume
            exits 1 stell apply; test \"$(ls -R)\" = \"$before\""
        ))
        .says("changed during the run");
    }
}

#[test]
fn a_file_that_the_user_adds_beside_a_moved_one_is_no_conflict() {
    story(
        "pause 'mv a b; ln b c' : --staged; touch mine; resume; stell apply; is b one; test b -ef c; test ! -e a",
    );
}

#[test]
fn discard_frees_the_layers_when_the_state_folder_is_behind_a_link() {
    story(
        "mkdir -p ~/.local ~/elsewhere; ln -s ~/elsewhere ~/.local/state
        run 'mkdir d; touch d/x; chmod 0 d' --staged; test -d $(state)/staged/*/upper0/d
        stell discard; test -z \"$(ls $(state)/staged)\"",
    );
}

#[test]
fn a_file_that_both_remove_is_no_conflict_for_the_runs_other_work() {
    story(
        "mkdir d; echo x > d/x; pause 'rm a; echo new > b; mv d e; echo new > e/a' : --staged; rm a; resume
        stell apply; is b new; is e/x x; is e/a new; test ! -e a",
    );
    story("pause 'mv a b; rm b; echo new > b' : --staged; rm a; resume; stell apply; is b new");
}

#[test]
fn a_tracked_file_that_went_before_the_run_began_is_no_conflict() {
    story(
        "rm a; sleep .02; pause 'echo two > a' : --staged; touch mine; resume; stell apply; is a two",
    );
}

#[test]
fn a_tracked_file_that_went_before_the_run_wrote_it_is_a_conflict() {
    story(
        "pause 'cat a' 'echo two > a' --staged; sleep .02; rm a; resume; exits 1 stell apply; test ! -e a
        mkdir d; touch d/x; commit more
        pause : 'mkdir d; echo y > d/x' --staged; sleep .02; rm -r d; resume; exits 1 stell apply; test ! -e d",
    );
}

#[test]
fn a_stage_that_is_discarded_during_its_check_is_not_applied() {
    story(
        "mkfifo $OUTSIDE/go; exec 8<> $OUTSIDE/go
        run 'rm a' --check 'echo checking; read _' <&8 > ~/out & await grep -q checking ~/out
        stell discard $(stell log | tail -n 1 | cut -c 1-12); echo >&8; exits 125 wait $!; is a one",
    );
}
