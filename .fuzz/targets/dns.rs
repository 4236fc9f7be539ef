//! An answer is for its query, and adds at most one record.
#![no_main]

libfuzzer_sys::fuzz_target!(|query: &[u8]| {
    let answer = stell_net::fuzz::dns(query);
    assert!(answer.is_none_or(|it| it[..2] == query[..2] && it.len() <= query.len() + 16));
});
