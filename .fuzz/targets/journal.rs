//! Any journal opens, or is refused. It is only listed and loaded, so no file that it names is changed.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let folder = stell_fuzz::with_file("runs/1-a.jsonl", text);
    let store = stell_changes::Store::new(folder);
    // A journal with no end would be ended now, by looking at the files that it names.
    let ended = store.list().flatten().filter(|run| run.status == stell_changes::Status::Finished);
    ended.for_each(|run| drop(store.load(run)));
});
