//! Which runs are kept, and what is said of those that are not.

use crate::story::story;

#[test]
fn a_run_that_began_first_and_ends_last_is_not_collected_by_its_own_end() {
    story(
        "config 'undo: {max_size: 100KiB}'; for f in x y z; do head -c 40K /dev/urandom > $f; done
        pause 'rm a x' 2> ~/said; long=$(last); run 'rm y'; short=$(last); run 'rm z'; resume
        grep -q \"dropped 1 run .* $short can no longer be undone\" ~/said
        stell undo $long; is a one; test -s x",
    );
}

#[test]
fn age_counts_from_the_end_and_nothing_in_use_expires() {
    story(
        "config 'undo: {keep: 1ms}'
        pause 'echo work > b' : --check true; stell gc; resume; is b work
        mkfifo $OUTSIDE/go; exec 8<> $OUTSIDE/go
        run 'echo more > c' --check 'echo checking; read _' <&8 > ~/out & await grep -q checking ~/out
        stell gc; echo >&8; wait $!; is c more
        config 'undo: {keep: 1h}'; run 'rm a'; id=$(last)
        sed -i 's/\"started_ms\":[0-9]*/\"started_ms\":1/' $(state)/runs/*$id*; mv $(state)/runs/*$id* $(state)/runs/00000000000000000001-$id.jsonl
        mv $(state)/kept/*$id $(state)/kept/00000000000000000001-$id; stell gc; stell undo $id; is a one",
    );
}

#[test]
fn only_what_frees_the_room_is_dropped_and_never_what_waits() {
    story(
        "config 'undo: {max_size: 100KiB}'; mkdir ~/side; for f in x y ~/side/z; do head -c 45K /dev/urandom > $f; done
        run 'rm a'; small=$(last)
        run 'rm ~/side/z; echo work > w' --staged --write ~/side; waiting=$(last)
        run 'rm x'; large=$(last); run 'rm y'
        exits 1 kept $large; stell apply $waiting; is w work; stell undo $small; is a one",
    )
    .says("to stay within undo.max_size");
}

#[test]
fn a_line_appended_to_a_large_file_costs_no_history() {
    story(
        "config 'undo: {max_size: 3MiB}'; seq 300000 > log; cp log $OUTSIDE/log; head -c 2M /dev/urandom > data
        run 'rm data'; deleted=$(last)
        run 'echo 1 >> log'; first=$(last); run 'echo 2 >> log'
        test $(du -sk $(state)/kept | cut -f 1) -lt 2200; stell diff | grep -aq '^+2'
        stell undo $deleted; test -s data
        run 'rm data' 2> /dev/null; deleted=$(last); run 'echo 3 >> log'; stell undo; run 'touch x' 2> /dev/null; kept $deleted
        exits 1 stell undo $first; stell undo --force $first; cmp log $OUTSIDE/log",
    )
    .never_says("dropped");
}

#[test]
fn an_apply_obeys_the_cap_as_a_live_run_does() {
    story(
        "config 'undo: {max_size: 10KiB}'; head -c 20K /dev/urandom > big
        exits 1 run 'rm big a' --check true; test -s big; is a one
        config 'undo: {max_size: 1MiB}'; stell apply; test ! -e big; stell undo; test -s big
        config 'undo: {max_size: 10KiB}'; inode=$(stat -c %i big)
        run 'mv big moved' --check true; test $(stat -c %i moved) = $inode; stell undo; test -s big",
    )
    .says("more than undo.max_size");
}

#[test]
fn runs_keep_their_order_when_the_clock_goes_back() {
    story(
        "run 'echo two > a'; future=$(state)/runs/09000000000000000000-$(last).jsonl
        mv $(state)/runs/* $future; mv $(state)/kept/* $(state)/kept/$(basename $future .jsonl)
        for damage in '' garbage; do
            echo $damage > $(state)/counters; run 'echo three > a'; stell undo; is a two
        done",
    );
}

#[test]
fn waiting_and_rejected_changes_expire_with_a_word() {
    story(
        "run 'touch b' --staged; waiting=$(last); exits 1 run 'touch c' --check false
        config 'undo: {keep: 1ms}'; run true -q 2> ~/said
        grep -q \"dropped the staged changes of $waiting, .* which have expired\" ~/said; test -z \"$(ls $(state)/staged)\"",
    );
}

#[test]
fn a_project_that_was_moved_is_told_where_its_history_is() {
    story(
        "run 'rm a'; id=$(last); cd ..; mv app renamed; cd renamed
        exits 2 stell undo 2> ~/said; grep -q \"$HOME/app\" ~/said
        run true; stell log 2>&1 | grep -q \"$HOME/app\"; exits 2 stell undo $id 2> ~/said
        eval \"$(grep -o 'mv .*' ~/said)\"; cd ~/app; stell undo $id; is a one
        mkdir ~/other; cd ~/other; git init -q; test -z \"$(stell log 2>&1 | grep \"$HOME/app\")\"",
    );
}

#[test]
fn history_is_not_dropped_while_redos_would_free_the_room() {
    story(
        "config 'undo: {max_size: 1MiB}'; head -c 400K /dev/urandom > x; head -c 300K /dev/urandom > y
        run 'rm x'; first=$(last)
        for _ in 1 2 3 4 5; do run 'head -c 100K /dev/urandom > new'; stell undo; done
        run 'rm y'; kept $first",
    );
}

#[test]
fn a_line_in_a_large_log_costs_no_history_however_it_gets_there() {
    story(
        "config 'undo: {max_size: 4MiB}'; head -c 200K /dev/urandom > x; head -c 4000K /dev/urandom > log
        run 'rm x'; first=$(last)
        pause 'echo line >> log'; stell gc; resume; kept $first
        run 'echo line >> log' --check true; kept $first
        run 'echo line >> log'; stell undo; stell gc; kept $first",
    );
}
