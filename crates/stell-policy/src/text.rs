//! Makes names and bytes safe to print.

use std::ffi::OsStr;
use std::fmt::Write;

use sha2::{Digest, Sha256};

/// `name` with control characters, direction overrides and invalid UTF-8 escaped, so that it
/// cannot act on a terminal or pass for another line.
pub fn shown(name: impl AsRef<OsStr>) -> String {
    let mut out = String::new();
    for chunk in name.as_ref().as_encoded_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if acts_on_terminal(c) {
                out.extend(c.escape_default());
            } else {
                out.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    out
}

/// Whether a terminal would obey `c` instead of drawing it.
fn acts_on_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// [`shown`], quoted where a shell would otherwise split or expand it.
pub fn shell_word(name: impl AsRef<OsStr>) -> String {
    let text = shown(name);
    let plain = |c: char| c.is_alphanumeric() || "/._-+=:,@".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text
    } else {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
}

/// "1 file", "2 files".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The first few of `names`, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = String>) -> String {
    const MOST: usize = 5;
    let mut names: Vec<String> = names.into_iter().collect();
    let more = names.len().saturating_sub(MOST);
    names.truncate(MOST);
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// Lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

/// How the keys of well-known services start, longer ones first.
const KEY_PREFIXES: [&str; 19] = [
    "sk-ant-api03-",
    "sk-ant-",
    "sk-proj-",
    "sk-or-",
    "sk-",
    "sk_live_",
    "github_pat_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "glpat-",
    "AIza",
    "AKIA",
    "xoxb-",
    "xoxp-",
    "npm_",
    "pypi-",
    "hf_",
];

/// The start of `key` that only says whose it is, or nothing.
pub(crate) fn key_prefix(key: &str) -> &'static str {
    KEY_PREFIXES.iter().find(|prefix| key.starts_with(**prefix)).unwrap_or(&"")
}

/// Points to the closest of `known`, or lists them all.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    let distance = |name: &&&str| strsim::damerau_levenshtein(&word.to_lowercase(), name);
    match known.iter().min_by_key(distance) {
        Some(name) if distance(&name) <= 2 => format!("did you mean `{name}`?"),
        _ => format!("use one of: {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn escapes_and_invalid_bytes_stay_text() {
        assert_eq!(shown("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
        assert_eq!(shown(OsStr::from_bytes(b"caf\xe9")), "caf\\xe9");
    }

    #[test]
    fn suggested_flags_can_be_pasted() {
        assert_eq!(shell_word("/srv/data"), "/srv/data");
        assert_eq!(shell_word("it's $(x)"), "'it'\\''s $(x)'");
    }
}
