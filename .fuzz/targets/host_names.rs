//! Whatever is accepted prints as text that means the same.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    use stell_plan::net::{Endpoint, HostName, HostRule};
    if let Ok(name) = HostName::parse(text) {
        assert!(name.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(HostName::parse(&name.to_string()).ok(), Some(name));
    }
    if let Ok(to) = Endpoint::from_words(text) {
        assert_eq!(Endpoint::parse(&to.to_string(), None).ok(), Some(to));
    }
    if let Ok(rule) = text.parse::<HostRule>() {
        assert_eq!(rule.to_string().parse().ok(), Some(rule));
    }
});
