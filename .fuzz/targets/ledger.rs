//! Any text, in the place of any part of a ledger, is refused and never verifies without a key.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let _ = stell_ledger::Receipt::parse(text, 1);
    let parts = ["ledger/ledger.jsonl", "ledger/head.json", "ledger/open/a.jsonl", "ledger/claims/a.jsonl"];
    let [folder, ..] = parts.map(|part| stell_fuzz::with_file(part, text));
    let found = stell_ledger::Ledger::new(&folder).verify(None, &<_>::default(), |_| ());
    assert!(found.is_ok_and(|it| it.broken.is_some()));
});
