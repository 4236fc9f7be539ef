//! With any text in the place of one of its files, a sound ledger is found broken or has its old head.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use stell_ledger::{Checks, Head, Key, Keys, Ledger, Receipt};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/stell/tests/it/evidence-v1");
const PARTS: [&str; 6] = [
    "ledger.jsonl",
    "head.json",
    "events/12bc8f5d7af1.jsonl",
    "receipts/12bc8f5d7af1.json",
    "open/070432dfbc6a.jsonl",
    "claims/alice.jsonl",
];

static SOUND: LazyLock<(Ledger, Key, Head)> = LazyLock::new(|| {
    let folder = stell_fuzz::with_file("copied", b"");
    let copied = std::process::Command::new("cp").arg("-r").arg(format!("{SAMPLE}/.")).arg(&folder).status();
    assert!(copied.unwrap().success());
    let ledger = Ledger::new(&folder);
    let key = Keys::new(&folder).get(None).unwrap();
    let found = ledger.verify(Some(&key), &Checks::default(), |_| ()).unwrap();
    assert!(found.broken.is_none());
    (ledger, key, found.head)
});

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let _ = Receipt::parse(text, 1);
    let (ledger, key, head) = &*SOUND;
    for name in PARTS.map(|part| format!("ledger/{part}")) {
        stell_fuzz::with_file(&name, text);
        let found = ledger.verify(Some(key), &Checks::default(), |_| ()).unwrap();
        assert!(found.broken.is_some() || found.head == *head, "{name}");
        stell_fuzz::with_file(&name, &std::fs::read(Path::new(SAMPLE).join(&name)).unwrap());
    }
});
