//! A command can write anything into git's index and config.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = stell_fuzz::with_file(".git/config", bytes);
    let _ = stell_git::vet(&folder.join(".git/config"));
    let _ = stell_git::Index::read_file(&folder.join(".git/config"), &|_| true);
});
