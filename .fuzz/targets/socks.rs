//! A request never yields a name that a resolver could read in another way.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let to = stell_net::fuzz::socks(bytes);
    assert!(to.is_none_or(|to| to.to_string().bytes().all(|byte| byte.is_ascii_graphic())));
});
