//! Reads what real git writes, and has real git read what is written here.

use std::fs;
use std::io::ErrorKind;

use super::*;
use crate::scratch::Scratch;
use crate::{Becomes, Branches, Repo};

const FORMATS: [&str; 4] = [
    "--ref-format=files",
    "--ref-format=files --object-format=sha256",
    "--ref-format=reftable",
    "--ref-format=reftable --object-format=sha256",
];

fn with_two_commits(format: &str) -> Scratch {
    let repo = Scratch::init(format);
    repo.sh("git commit -qm one --allow-empty; git commit -qm two --allow-empty");
    repo
}

fn create_many(count: usize) -> String {
    format!("seq -f 'create refs/heads/many/%g HEAD' {count} | git update-ref --stdin")
}

fn listed_by_git(repo: &Scratch) -> BTreeMap<String, RefValue> {
    let listed = repo.sh("git for-each-ref --include-root-refs \
        --format='%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)'");
    let pairs = listed.lines().map(|line| line.split_once(' ').unwrap());
    pairs.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

fn assert_reads_as_git_does(repo: &Scratch) {
    let expected = listed_by_git(repo);
    assert_eq!(read_refs(&repo.git_dir, &as_it_is, &[]).unwrap(), expected);
    for (name, value) in &expected {
        assert_eq!(read_ref(&repo.git_dir, &as_it_is, name).unwrap().as_ref(), Some(value));
    }
    for name in ["refs/a", "refs/heads/many/10x", "refs/heads/gone", "refs/zz"] {
        assert_eq!(read_ref(&repo.git_dir, &as_it_is, name).unwrap(), None);
    }
    if let Format::Reftable(hash) = Format::of(&repo.git_dir, &as_it_is).unwrap() {
        let stack = Stack::new(&repo.git_dir, hash, &as_it_is);
        for table in stack.tables().unwrap() {
            stack.verify(&table).unwrap();
        }
    }
}

fn update(repo: &Scratch, updates: &[(String, Option<RefValue>)]) {
    for (path, content) in edits_for(&repo.git_dir, updates).unwrap() {
        match content {
            Some(content) => {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, content).unwrap();
            }
            None if path.is_dir() => fs::remove_dir(path).unwrap(),
            None => fs::remove_file(path).unwrap(),
        }
    }
}

fn newest_table(repo: &Scratch) -> PathBuf {
    repo.git_dir.join("reftable").join(repo.sh("tail -n 1 .git/reftable/tables.list"))
}

#[test]
fn refs_are_read_as_git_reads_them() {
    for format in FORMATS {
        let repo = with_two_commits(format);
        repo.sh(&create_many(400));
        repo.sh("git branch gone; git tag -a -m note annotated; git tag light; git pack-refs --all
            export GIT_TEST_REFTABLE_AUTOCOMPACTION=0
            git branch -qD gone; git branch -f many/7 HEAD~; git branch größe
            git symbolic-ref refs/remotes/origin/HEAD refs/heads/main");
        assert_reads_as_git_does(&repo);
        repo.sh("git gc -q");
        assert_reads_as_git_does(&repo);
    }
}

#[test]
fn an_index_of_several_levels_is_followed() {
    let repo = with_two_commits("--ref-format=reftable");
    repo.sh("git config reftable.blockSize 256; git config core.logAllRefUpdates false");
    repo.sh(&create_many(1500));
    repo.sh("git pack-refs");
    assert_reads_as_git_does(&repo);
}

#[test]
fn a_linked_worktree_has_its_own_head() {
    for format in FORMATS {
        let repo = with_two_commits(format);
        repo.sh("git worktree add -q -b side w HEAD~; git -C w update-ref refs/bisect/bad HEAD
            git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/trunk");
        let linked = Repo::at(&repo.top.join("w")).unwrap();
        let own = read_refs(&linked.git_dir, &as_it_is, &[]).unwrap();
        assert_eq!(own["HEAD"], RefValue::Symbolic("refs/heads/side".into()));
        assert!(own.contains_key("refs/bisect/bad") && !own.contains_key("refs/heads/side"));
        assert_eq!(linked.branch().as_deref(), Some("side"));
        assert_eq!(linked.head_commit(), Some(repo.sh("git rev-parse side")));
        assert_eq!(linked.default_branches(), ["trunk"]);

        let detached = RefValue::Id(repo.sh("git rev-parse main"));
        let edits = edits_for(&linked.git_dir, &[("HEAD".into(), Some(detached.clone()))]);
        for (path, content) in edits.unwrap() {
            fs::write(path, content.unwrap()).unwrap();
        }
        assert_eq!(repo.sh("git -C w rev-parse HEAD"), detached.to_string());
        assert_eq!(linked.branch(), None);
    }
}

#[test]
fn a_view_shows_the_refs_as_they_were() {
    for format in FORMATS {
        let repo = with_two_commits(format);
        repo.sh("git branch old; cp -a .git before");
        let before = listed_by_git(&repo);
        repo.sh("git branch -qD old; git checkout -qb new HEAD~; git gc -q");
        let view = |path: &Path| {
            Some(repo.top.join("before").join(path.strip_prefix(&repo.git_dir).unwrap()))
        };
        let also = ["refs/heads/old", "refs/heads/main"].map(|name| repo.git_dir.join(name));
        assert_eq!(read_refs(&repo.git_dir, &view, &also).unwrap(), before);
        let head = Repo::at(&repo.top).unwrap().head_if(view).unwrap();
        assert_eq!(head, ("refs/heads/main".into(), before["refs/heads/main"].to_string()));
    }
}

#[test]
fn git_accepts_the_edits_and_works_on() {
    for format in FORMATS {
        let repo = with_two_commits(format);
        repo.sh("git branch a/b/c; git branch flat; git tag -a -m 1 inner; git tag -a -m 2 kept
            git tag -a -m 3 outer inner 2> /dev/null; git pack-refs --all; git branch -f a/b/c HEAD~
            rm -rf .git/logs");
        let mut expected = listed_by_git(&repo);
        let older = Some(RefValue::Id(repo.sh("git rev-parse HEAD~")));
        let mut updates = vec![
            ("HEAD".to_owned(), Some(RefValue::Symbolic("refs/heads/a".into()))),
            ("refs/heads/a".into(), older.clone()),
            ("refs/heads/a/b/c".into(), None),
            ("refs/heads/flat".into(), None),
            ("refs/heads/flat/deep".into(), older.clone()),
            ("refs/heads/never".into(), None),
            ("refs/tags/inner".into(), None),
            ("refs/tags/again".into(), Some(expected["refs/tags/outer"].clone())),
        ];
        updates.extend((0..500).map(|n| (format!("refs/heads/many/{n}"), older.clone())));
        update(&repo, &updates);
        for (name, value) in updates.clone() {
            match value {
                Some(value) => expected.insert(name, value),
                None => expected.remove(&name),
            };
        }
        assert_eq!(listed_by_git(&repo), expected, "{format}");
        assert_reads_as_git_does(&repo);
        assert_eq!(edits_for(&repo.git_dir, &updates).unwrap(), []);

        let peeled = format!("{} refs/tags/again^{{}}", expected["refs/heads/main"]);
        assert!(repo.sh("git show-ref -d again").ends_with(&peeled), "{format}");
        repo.sh("git rev-parse many/499 many/0; git fsck --strict
            git commit -qm three --allow-empty; git gc -q; git fsck --strict");
        expected.insert("refs/heads/a".into(), RefValue::Id(repo.sh("git rev-parse HEAD")));
        assert_eq!(listed_by_git(&repo), expected, "{format}");
    }
}

#[test]
fn what_git_would_refuse_is_refused() {
    for format in FORMATS {
        let repo = with_two_commits(format);
        repo.sh("git branch a/b");
        let tip = RefValue::Id(repo.sh("git rev-parse HEAD"));
        let refusal = |name: &str, value: &RefValue| {
            edits_for(&repo.git_dir, &[(name.into(), Some(value.clone()))]).unwrap_err().kind()
        };
        for name in ["", "config", "refs/../config", "/refs/x", "refs/x.lock", "refs/a\nb"] {
            assert_eq!(refusal(name, &tip), ErrorKind::InvalidInput);
            assert!(read_ref(&repo.git_dir, &as_it_is, name).is_err());
        }
        for value in [RefValue::Id("abc".into()), RefValue::Symbolic("../x".into())] {
            assert_eq!(refusal("refs/heads/x", &value), ErrorKind::InvalidInput);
        }
        for name in ["refs/heads/a", "refs/heads/a/b/c"] {
            assert_eq!(refusal(name, &tip), ErrorKind::AlreadyExists);
        }
    }
}

#[test]
fn a_damaged_table_is_an_error_or_means_one_thing() {
    let repo = with_two_commits("--ref-format=reftable");
    repo.sh("git config reftable.blockSize 200; git config core.logAllRefUpdates false");
    repo.sh(&create_many(25));
    repo.sh("git reflog expire --expire=all --all; git pack-refs");
    let table = newest_table(&repo);
    let sound = fs::read(&table).unwrap();
    let mut refused = 0;
    for at in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(&table, &bytes).unwrap();
        let stack = Stack::new(&repo.git_dir, format::Hash::Sha1, &as_it_is);
        let found = stack.find("refs/heads/main");
        match (stack.verify(&table), stack.read_all()) {
            (Ok(()), Ok(all)) => assert_eq!(found.unwrap().as_ref(), all.get("refs/heads/main")),
            _ => refused += 1,
        }
        fs::write(&table, &sound[..at]).unwrap();
        assert!(stack.read_all().is_err());
    }
    assert!(refused > 100);
    repo.sh("echo ../config > .git/reftable/tables.list");
    let error = read_refs(&repo.git_dir, &as_it_is, &[]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
}

#[test]
fn a_planted_stack_means_nothing_where_git_uses_files() {
    let repo = with_two_commits("--ref-format=files");
    repo.sh("git init -q --ref-format=reftable other; cp -r other/.git/reftable .git");
    assert_reads_as_git_does(&repo);
}

#[test]
fn a_new_list_of_tables_is_judged_by_what_it_means() {
    let repo = with_two_commits("--ref-format=reftable");
    let branches = Branches { common_dir: repo.git_dir.clone(), names: vec!["main".into()] };
    assert_eq!(branches.tips(), [Some(repo.sh("git rev-parse main"))]);
    let list = repo.git_dir.join("reftable/tables.list");
    let lock = list.with_extension("list.lock");
    let older = Some(RefValue::Id(repo.sh("git rev-parse HEAD~")));
    let prepare = |name: &str| {
        let edits = edits_for(&repo.git_dir, &[(name.into(), older.clone())]).unwrap();
        let [(table, Some(content)), (_, Some(new_list))] = &edits[..] else { panic!() };
        assert_eq!(branches.moved_by(table, Becomes::Unknown), None);
        fs::write(table, content).unwrap();
        fs::write(&lock, new_list).unwrap();
        table.clone()
    };
    let verdict = || {
        let view = |path: &Path| Some(if path == list { lock.clone() } else { path.into() });
        let moved = branches.moved_by(&list, Becomes::File(&lock));
        assert_eq!(branches.moved_if(view).next().map(|(_, name)| name), moved);
        moved
    };
    prepare("refs/heads/main");
    assert_eq!(verdict(), Some("main"));
    let table = prepare("refs/heads/work");
    assert_eq!(verdict(), None);
    // The same table as a link, whose target could be written later.
    repo.sh(&format!("mv {0} elsewhere; ln -s ../../elsewhere {0}", table.display()));
    assert_eq!(verdict(), Some("main"));

    for becomes in [Becomes::Missing, Becomes::Unknown, Becomes::File(&table)] {
        assert_eq!(branches.moved_by(&newest_table(&repo), becomes), Some("main"));
        assert_eq!(branches.moved_by(&list, becomes), Some("main"));
        assert_eq!(branches.moved_by(&lock, becomes), None);
    }
}

fn edits_for(
    git_dir: &Path,
    updates: &[(String, Option<RefValue>)],
) -> io::Result<Vec<(PathBuf, Option<Vec<u8>>)>> {
    ref_edits(git_dir, updates, None, &Objects::open(&crate::Repo::common_dir_of(git_dir)))
}
