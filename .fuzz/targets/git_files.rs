//! A command can write anything into git's index, config and refs.
#![no_main]

use std::path::Path;

use stell_git::{Branches, Objects, read_ref, read_refs, ref_edits};

const MAIN: &str = "refs/heads/main";

fn as_it_is(path: &Path) -> Option<std::path::PathBuf> {
    Some(path.into())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = stell_fuzz::with_file(".git/config", bytes);
    let input = folder.join(".git/config");
    let _ = stell_git::vet(&input);
    let _ = stell_git::Index::read_file(&input, &|_| true);

    stell_fuzz::with_file("files/packed-refs", bytes);
    let files = folder.join("files");
    let _ = ref_edits(&files, &[(MAIN.into(), None)], None, &Objects::open(&files));

    // The stack is empty, and a view puts the input on it.
    stell_fuzz::with_file("tables/config", b"[extensions]\nrefStorage = reftable\n");
    stell_fuzz::with_file("list", b"input.ref\n");
    let git_dir = folder.join("tables");
    let view = |path: &Path| match path.file_name()?.to_str()? {
        "tables.list" => Some(folder.join("list")),
        "input.ref" => Some(input.clone()),
        _ => as_it_is(path),
    };
    let all = read_refs(&git_dir, &view, &[]);
    let _ = read_ref(&git_dir, &view, MAIN);
    // A table that is let through must not hold the protected branch, however it is read.
    let branches = Branches { common_dir: git_dir, names: vec!["main".into()] };
    if branches.moved_if(view).next().is_none() {
        assert!(!all.is_ok_and(|all| all.contains_key(MAIN)));
    }
});
