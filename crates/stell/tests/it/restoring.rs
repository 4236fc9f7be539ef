//! Undo and apply give the right bytes in the right files, or say that they cannot.

use crate::story::{story, story_for_each_user};

/// An access control list that lets this user's own id read, and the owning group do nothing.
const ACL: &str = "acl=0200000001000600ffffffff02000400$(printf %08x $(id -u) | fold -w2 | tac | tr -d '\\n')04000000ffffffff10000400ffffffff20000000ffffffff";

#[test]
fn a_write_or_a_mode_through_a_build_folders_link_is_undone() {
    story_for_each_user(
        "echo node_modules > .gitignore; mkdir node_modules; ln a node_modules/a
        for change in 'echo x > node_modules/a' 'chmod 777 node_modules/a' 'sed -i s/o/0/ a' 'rm a; echo x >> node_modules/a'; do
            run \"$change\"; stell undo; is a one; test a -ef node_modules/a; test $(stat -c %a a) = 644
        done",
    );
}

#[test]
fn names_of_one_file_come_back_as_one_across_runs() {
    story_for_each_user(
        "ln a b; run 'rm a'; first=$(last); run 'printf X | dd of=b conv=notrunc status=none; rm b'
        stell undo; stell undo $first; is a one; test a -ef b
        run 'rm a'; echo mine >> b; stell undo; is a one; is b $'one\\nmine'
        ln a $OUTSIDE/a; run 'rm a'; stell undo; test a -ef $OUTSIDE/a
        run 'mv a c; rm c'; stell undo; test a -ef $OUTSIDE/a
        cp a twin; run 'ln -f a twin'; stell undo; test ! a -ef twin",
    );
}

#[test]
fn a_staged_link_over_another_file_is_applied_as_a_link() {
    story(
        "echo two > b; sleep .05; run 'ln -f a b' --staged; stell apply; test a -ef b; stell undo; is b two; is a one",
    );
}

#[test]
fn a_backup_that_the_user_has_linked_since_keeps_what_it_has() {
    story("run 'echo two > a'; ln a $OUTSIDE/backup; stell undo; is a one; is $OUTSIDE/backup two");
}

#[test]
fn a_file_that_was_edited_in_place_keeps_its_inode() {
    story_for_each_user(
        "exec 7>> a
        run 'echo agent >> a'; stell undo; echo 1 >&7
        run 'mv a b; echo agent > b'; stell undo; echo 2 >&7; is a $'one\\n1\\n2'
        run 'echo agent >> a' --check true; echo 3 >&7; is a $'one\\n1\\n2\\nagent\\n3'",
    );
}

#[test]
fn a_program_that_is_running_is_replaced() {
    story(
        "cp /bin/sleep tool; run 'echo >> tool'; ./tool 30 & await test /proc/$!/exe -ef tool
        stell undo; kill $!; cmp tool /bin/sleep",
    );
}

#[test]
fn a_database_that_another_process_has_open_is_a_conflict() {
    story(
        r#"sql='import sqlite3, sys; db = sqlite3.connect("data", isolation_level=None); db.execute(sys.argv[1])'
        python3 -c "$sql" 'create table t(x)'; cp data $OUTSIDE/data
        stell run -- python3 -c "$sql" 'insert into t values (1)'; live=$(last)
        stell run --staged -- python3 -c "$sql" 'insert into t values (2)'
        python3 -c "$sql; print(flush=True); __import__('time').sleep(30)" 'select * from t' > ~/out & await test -s ~/out
        exits 1 stell undo $live | grep -q 'data (another process has this database open)'
        exits 1 stell apply | grep -q 'data (another process has this database open)'
        kill $!; wait $! || true; stell undo $live; cmp data $OUTSIDE/data"#,
    );
}

#[test]
fn attributes_and_access_control_lists_survive_undo_and_apply() {
    story_for_each_user(&format!(
        r#"{ACL}; mkdir d; for it in a d; do attribute $it user.tag 76; done
        attribute a system.posix_acl_access $acl; attribute d system.posix_acl_default $acl
        all() {{ for it in a d; do attributes $it; stat -c %a $it; done; }}; before=$(all)
        strip='python3 -c "import os; [os.removexattr(f, n) for f in (\"a\", \"d\") for n in os.listxattr(f)]"'
        for change in 'echo b >> a' 'rm -r a d' 'cat a > b; mv b a' 'chmod 777 a d' "$strip"; do
            run "$change"; test "$(all 2>&1; cat a)" != "$before"$'\none'; stell undo; diff <(all) - <<< "$before"
        done
        run 'echo b >> a; touch d/new' --check true; test "$(all)" = "$before"; attributes d/new | grep -q posix_acl_access"#
    ));
}

#[test]
fn a_sparse_file_stays_sparse_and_counts_by_the_room_that_it_takes() {
    story(
        "config 'undo: {max_size: 1MiB}'; truncate -s 20M hole; echo x >> hole; truncate -s 30M hole; sum=$(cksum hole)
        for change in 'rm hole' 'head -c 2M /dev/urandom 1<> hole' 'echo > hole'; do
            run \"$change\"; stell undo; test \"$(cksum hole)\" = \"$sum\"; test $(stat -c %b hole) -lt 100
        done
        run 'cp hole copy' --check true; cmp hole copy; test $(stat -c %b copy) -lt 100",
    );
}

#[test]
fn a_move_is_moved_back_with_no_copy() {
    story(
        "config 'undo: {max_size: 4KiB}'; mkdir -p old/deep; for n in $(seq 1200); do echo one > old/deep/$n; done
        head -c 99K /dev/urandom > old/big; head -c 99K /dev/urandom > big
        inodes() { find old big -type f -printf '%p %i %s\\n' | sort; }; before=$(inodes)
        for change in 'mv old new' 'mv big x; mv old/big big; mv x old/big' 'mv big x; mkdir big; mv x big/in'; do
            run \"$change\"; stell undo; test \"$(inodes)\" = \"$before\"; stell undo; stell undo; test \"$(inodes)\" = \"$before\"
        done
        run 'mv old new'; moved=$(last); config ''; run 'echo two > new/deep/1200; rm new/deep/1199 new/deep/1'
        stell undo --force $moved; cat old/deep/* | uniq -c | grep -q '1200 one'",
    );
}

#[test]
fn kept_content_that_was_damaged_is_never_restored() {
    story(
        "echo two > b; run 'echo x > a; rm b; touch new'; id=$(last)
        for kept in $(state)/kept/*/*; do echo odd > $kept; done
        exits 1 stell undo > ~/said; test $(grep -c '^cannot' ~/said) = 2; test -e new
        exits 1 stell undo --force; is a x; test ! -e b; test ! -e new",
    )
    .says("2 paths could not be restored");
}

#[test]
fn staged_content_that_was_damaged_is_never_applied() {
    story("run 'echo two > a' --staged; : > $(state)/staged/*/upper0/a; exits 1 stell apply; is a one")
        .says("its staged content has been damaged");
}

#[test]
fn a_run_is_not_charged_with_a_file_that_it_only_opened() {
    for (open, edit) in [
        ("exec 3>> a", "echo mine >> a"),
        ("exec 3<> a", "sed -i '$ a mine' a"),
        ("true >> a", "echo mine >> a"),
    ] {
        for setup in [":", "head -c 2M /dev/urandom > a; echo >> a"] {
            story(&format!(
                "{setup}; pause '{open}; touch b; sleep 0.5'; {edit}; resume
                stell undo; test ! -e b; test $(tail -n 1 a) = mine"
            ))
            .says("1 file changed (stell diff");
        }
    }
}

#[test]
fn a_file_that_both_wrote_while_the_run_held_it_open_is_a_conflict() {
    story(
        "pause 'exec 3>> a; sleep 0.5' 'echo agent >&3'; echo mine >> a; resume
        exits 1 stell undo; grep -q mine a
        pause 'exec 3>> a; sleep 0.5' 'echo again >&3'; cat a; resume; stell undo; is a $'one\\nmine\\nagent'",
    )
    .says("someone else changed it too");
}

#[test]
fn deleting_from_a_build_folder_is_mentioned() {
    story(
        "echo node_modules > .gitignore; mkdir node_modules; echo x > node_modules/old; sleep .02
        run 'touch node_modules/new; rm node_modules/new' 2> ~/said; test ! -s ~/said
        run 'chmod 600 node_modules/old; rm node_modules/old'",
    )
    .says("deleted files in node_modules; undo does not bring back build output");
}

#[test]
fn a_folder_is_moved_back_with_whoever_works_in_it() {
    story_for_each_user(
        "mkdir -p d/deep d/empty; echo x > d/deep/f; ln -s deep d/link; inodes=$(stat -c %i d d/deep d/empty)
        run 'mv d e'; stell undo; test \"$(stat -c %i d d/deep d/empty)\" = \"$inodes\"; is d/link/f x; test ! -e e",
    );
}

#[test]
fn a_database_with_a_newer_log_beside_it_is_a_conflict() {
    story(
        r#"sql='import os, sqlite3, sys; db = sqlite3.connect("data", isolation_level=None); db.executescript(sys.argv[1])'
        python3 -c "$sql; db.close()" 'pragma journal_mode=wal; create table t(x); insert into t values (1)'
        stell run -- python3 -c "$sql; db.close()" 'delete from t'
        python3 -c "$sql; os._exit(0)" 'insert into t values (2)'; test -s data-wal; exits 1 stell undo
        python3 -c "$sql; db.close()" 'select 1 from t'; mv data old; run 'mv old data'
        python3 -c "$sql; os._exit(0)" 'insert into t values (3)'; exits 1 stell undo; test -e data"#,
    )
    .says("data (this database has newer changes in a file beside it)");
}

#[test]
fn the_users_quieter_edits_during_a_run_are_conflicts_too() {
    for (setup, change, edit) in [
        (":", "echo two > a", "chmod 600 a"),
        ("head -c 2M /dev/zero > a", "echo two 1<> a", "echo six 1<> a"),
        (":", "exec 3<> a", "exec 7>> a; echo mine >&7"),
    ] {
        story(&format!("{setup}; pause '{change}; sleep 0.5'; {edit}; resume; exits 1 stell undo"))
            .says("a (someone else changed it too)");
    }
}

#[test]
fn a_damaged_journal_is_undone_as_far_as_it_goes_and_says_so() {
    story(
        "echo two > b; run 'rm a b'; sed -i '2s/.*/garbage/' $(state)/runs/*
        exits 1 stell undo; exits 1 stell undo --force; is b two; run true",
    )
    .says("a part of the run's journal is damaged");
}

#[test]
fn the_users_work_on_any_file_that_the_run_holds_open_is_theirs() {
    story(
        "pause 'exec 3>> b; echo run >&3'; sleep .3; echo mine >> b; resume; exits 1 stell undo; rm b
        pause 'exec 3<> a'; sleep .3; chmod 600 a; resume; stell undo $(last) || true; test $(stat -c %a a) = 600
        pause 'exec 3> log; echo x >&3' 'echo y >> /dev/fd/3; echo z >> log; chmod 600 log'; sleep .3; resume
        stell undo; test ! -e log",
    );
}

#[test]
fn content_that_lives_on_only_in_the_project_is_read_before_it_is_replaced() {
    story(
        "config 'undo: {max_size: 16MiB}'; mkdir d; (cd d; touch $(seq 1001))
        for f in x y; do yes $f | head -c 1100000 > $f || true; done; sha256sum x y > ~/sums
        run 'echo 1 >> x; echo 2 >> y'; grown=$(last); run 'mv d e; mv x t; mv y x; mv t y'
        stell undo --force $grown; sha256sum -c ~/sums",
    );
}

#[test]
fn a_file_that_the_user_deletes_while_a_staged_run_moves_it_is_a_conflict() {
    story(
        "mkdir d; echo x > d/x; echo y > d/y; sleep .05
        pause 'mv d e' : --staged; rm d/x; resume; exits 1 stell apply; test ! -e e/x
        pause 'mv a b; sed -i s/o/0/ b' : --staged; rm a; resume; exits 1 stell apply; test ! -e b",
    );
}

#[test]
fn the_runs_own_work_on_a_file_that_it_holds_open_is_no_conflict() {
    story(
        r#"stell run -- python3 -c 'import os, time; f = open("b", "w"); f.write("x"); f.flush(); time.sleep(.3); os.fchmod(f.fileno(), 0o755)'
        stell undo; test ! -e b
        run 'exec 3> log; sleep .3; ln log twin; echo y >> twin; sleep .3'; stell undo; test ! -e log"#,
    );
}

#[test]
fn a_hard_linked_file_that_the_run_only_opened_keeps_the_users_edit() {
    story(
        "ln a twin; pause 'exec 3>> a; touch made; sleep .3'; echo mine >> twin; resume
        stell undo; test ! -e made; grep -q mine a; test a -ef twin",
    );
}
