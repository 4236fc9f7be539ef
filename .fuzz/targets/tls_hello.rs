//! A verdict on the first bytes stands, whatever follows them.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (whole, early) = (stell_net::fuzz::hello(bytes), stell_net::fuzz::hello(&bytes[..bytes.len() * 3 / 4]));
    assert!(early.is_none() || early == whole);
});
