//! Takes secrets out of text that is about to be recorded.

use std::ops::Range;

use stell_base::text::key_prefix;

const MASK: &str = "***";
const LONGEST_TEXT: usize = 256;
const MOST_ARGUMENTS: usize = 64;
/// A shorter value would be found in all sorts of text.
const SHORTEST_VALUE: usize = 6;
/// What follows a name that ends so is a secret.
const SECRET_NAMES: [&str; 11] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "_key",
    "-key",
    "_pass",
    "-pass",
    "authorization",
];

/// Knows what one run must not put on record.
#[derive(Clone, Default)]
pub struct Redactor {
    /// In lower case, as a host's name would have them.
    values: Vec<String>,
    names: Vec<String>,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-".contains(c)
}

fn names_a_secret(word: &str) -> bool {
    SECRET_NAMES.iter().any(|name| word.to_ascii_lowercase().ends_with(name))
}

impl Redactor {
    /// `values` are known secrets, and `names` the variables that were kept from the command.
    pub fn new(
        values: impl IntoIterator<Item = String>,
        names: impl IntoIterator<Item = String>,
    ) -> Self {
        let values = values.into_iter().filter(|value| value.len() >= SHORTEST_VALUE);
        let mut values: Vec<String> = values.map(|value| value.to_ascii_lowercase()).collect();
        // Longest first, so that one within another does not leave the rest of that one showing.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let mut names: Vec<String> = names.into_iter().filter(|name| name.len() > 1).collect();
        names.sort_by_key(|name| std::cmp::Reverse(name.len()));
        Self { values, names }
    }

    /// `text` without known secrets, or anything that has a secret's shape.
    pub fn mask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for value in &self.values {
            let found: Vec<usize> =
                text.to_ascii_lowercase().match_indices(value).map(|(at, _)| at).collect();
            // From the end, so that the earlier positions stay right.
            for at in found.into_iter().rev() {
                text.replace_range(at..at + value.len(), MASK);
            }
        }
        mask_shapes(&text)
    }

    /// [`Redactor::mask`] for a command, in which a secret may follow its flag as a word of its own.
    pub fn mask_command(&self, words: &[String]) -> Vec<String> {
        let mut masked = Vec::new();
        let mut before = "";
        for word in words {
            let follows_secret_flag =
                before.starts_with('-') && names_a_secret(before) && before.chars().all(is_word);
            let is_login = matches!(before, "-u" | "--user") && word.contains(':');
            if follows_secret_flag || is_login || before == "Bearer" {
                masked.push(MASK.into());
            } else {
                masked.push(self.mask(word));
            }
            before = word;
        }
        masked
    }

    /// `text` as an event may hold it: masked, without the names of dropped variables, and short.
    pub fn for_event(&self, text: &str) -> String {
        // A short name is in all sorts of words, and counts only as one of its own.
        let mut masked = self.mask(text);
        for name in self.names.iter().filter(|name| name.len() > 3) {
            masked = masked.replace(name, MASK);
        }
        let mut out = String::new();
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for part in masked.split_inclusive(|c| !is_name(c)) {
            let (word, end) = part.split_at(part.trim_end_matches(|c| !is_name(c)).len());
            let is_dropped = self.names.iter().any(|name| name == word);
            out.push_str(if is_dropped { MASK } else { word });
            out.push_str(end);
            // Bytes are counted first, since that is cheaper than counting characters.
            if out.len() > LONGEST_TEXT
                && let Some((cut, _)) = out.char_indices().nth(LONGEST_TEXT)
            {
                return format!("{}…", &out[..cut]);
            }
        }
        out
    }

    /// A command as an event may hold it.
    pub fn command_for_event(&self, words: &[String]) -> Vec<String> {
        let masked = self.mask_command(&words[..words.len().min(MOST_ARGUMENTS)]);
        let mut shown: Vec<String> = masked.iter().map(|word| self.for_event(word)).collect();
        if words.len() > MOST_ARGUMENTS {
            shown.push("…".into());
        }
        shown
    }
}

/// `rest` with everything masked that has the shape of a secret.
fn mask_shapes(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some(start) = rest.find(is_word) {
        // The letters of an escape are no part of the word that follows it.
        let escape = match (&rest.as_bytes()[..start], &rest.as_bytes()[start..]) {
            ([.., b'\\'], [b'n' | b'r' | b't', ..]) => 1,
            ([.., b'%'], [b'0'..=b'7', low, ..]) if low.is_ascii_hexdigit() => 2,
            _ => 0,
        };
        out.push_str(&rest[..start + escape]);
        rest = &rest[start + escape..];
        let word = &rest[..rest.find(|c| !is_word(c)).unwrap_or(rest.len())];
        match secret_at(word, rest) {
            Some(secret) if !secret.is_empty() => {
                out.push_str(&rest[..secret.start]);
                out.push_str(MASK);
                rest = &rest[secret.end..];
            }
            _ => {
                out.push_str(word);
                rest = &rest[word.len()..];
            }
        }
    }
    out + rest
}

/// The length of `text` up to its first white space, or the first of `ends`.
fn length_up_to(text: &str, ends: &str) -> usize {
    text.find(|c: char| c.is_whitespace() || ends.contains(c)).unwrap_or(text.len())
}

/// Where in `text` a secret is, if one starts at or right after `word`, which `text` begins with.
fn secret_at(word: &str, text: &str) -> Option<Range<usize>> {
    let after = &text[word.len()..];
    // The first `length` bytes of `tail`, which is an end of `text`.
    let start_of = |tail: &str, length: usize| {
        let start = text.len() - tail.len();
        start..start + length
    };

    // The key of a well-known service.
    let prefix = key_prefix(word);
    if !prefix.is_empty() && word.len() >= prefix.len() + 8 {
        return Some(0..word.len());
    }
    // A JSON web token.
    if word.starts_with("eyJ") && word.len() >= 10 && after.starts_with('.') {
        return Some(0..text.find(|c| !is_word(c) && c != '.').unwrap_or(text.len()));
    }
    // A PEM block, and all that follows it.
    if word == "PRIVATE" && (after.starts_with(" KEY-----") || after.starts_with(" KEY BLOCK-----"))
    {
        return Some("PRIVATE KEY".len()..text.len());
    }
    // The login in a URL.
    if let Some(url) = after.strip_prefix("://") {
        let authority = &url[..length_up_to(url, "/?#'\"")];
        return Some(start_of(url, authority.rfind('@')?));
    }
    // An HTTP authentication scheme. In prose, a short or plain word follows it.
    if ["bearer", "basic"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
        && let Some(tail) = after.strip_prefix(' ')
    {
        let value = &tail[..length_up_to(tail, "'\"")];
        let is_prose = value.len() < 8 || value.bytes().all(|byte| byte.is_ascii_lowercase());
        return if is_prose { None } else { Some(start_of(tail, value.len())) };
    }
    // curl's `-u name:password`.
    if matches!(word, "-u" | "--user") {
        let tail = after.strip_prefix([' ', '='])?.trim_start_matches(['"', '\'']);
        let login = &tail[..length_up_to(tail, "'\"")];
        return if login.contains(':') { Some(start_of(tail, login.len())) } else { None };
    }
    if names_a_secret(word) {
        let (tail, length) = value_of(word, after)?;
        return Some(start_of(tail, length));
    }
    None
}

/// The value in `name=value`, `"name": "value"` or `--name value`, given what comes `after` the
/// name. Returns the text from the value on, and the value's length.
fn value_of<'a>(name: &str, after: &'a str) -> Option<(&'a str, usize)> {
    let from_sign = after.trim_start_matches(['"', '\'']).trim_start_matches(' ');
    let tail = match from_sign.strip_prefix(['=', ':']) {
        Some(tail) => tail.trim_start_matches(' '),
        None if name.starts_with('-') && after.starts_with(' ') => from_sign,
        None => return None,
    };
    let (tail, mut length) = match tail.strip_prefix(['"', '\'']) {
        Some(inner) => {
            let quote = &tail[..1];
            (inner, inner.find(quote).unwrap_or(inner.len()))
        }
        None => (tail, length_up_to(tail, "'\"&;")),
    };
    // This header's value is two words: a scheme and a token.
    if name.eq_ignore_ascii_case("authorization")
        && let Some(token) = tail[length..].strip_prefix(' ')
    {
        length += 1 + length_up_to(token, "'\"");
    }
    Some((tail, length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_shapes_are_masked_and_ordinary_text_is_not() {
        let redactor = Redactor::new(["Hunter2Hunter2".into(), "1".into()], []);
        for (text, masked) in [
            ("echo sk-ant-api03-abcdefghijkl, ghp_0123456789abcdef", "echo ***, ***"),
            ("AKIAIOSFODNN7EXAMPLE eyJhbGciOiJIUzI1.eyJzdWIi.c2ln", "*** ***"),
            (
                "git clone https://me:p%40ss@example.com/a@b",
                "git clone https://***@example.com/a@b",
            ),
            (
                "curl -H 'Authorization: token abc' -H \"X: Bearer Ab1.cd_ef\"",
                "curl -H 'Authorization: ***' -H \"X: Bearer ***\"",
            ),
            (
                "DB_PASSWORD='a b' run --api-key xyz --token=t&x=1",
                "DB_PASSWORD='***' run --api-key *** --token=***&x=1",
            ),
            (r#"{"client_secret": "s3"}"#, r#"{"client_secret": "***"}"#),
            ("-----BEGIN RSA PRIVATE KEY-----\\nMIIE", "-----BEGIN RSA PRIVATE KEY***"),
            (r"true\nghp_0123456789abcdef %20ghp_0123456789abcdef", r"true\n*** %20***"),
            (
                "SECRET_KEY=x a --pass y; curl -u me:pw --user=me:pw",
                "SECRET_KEY=*** a --pass ***; curl -u *** --user=***",
            ),
            ("hunter2hunter2.example.com 1", "***.example.com 1"),
        ] {
            assert_eq!(redactor.mask(text), masked);
        }
        for text in [
            "fix the token parser",
            "a basic implementation",
            "task-list risk-analysis",
            "https://a.com/@b",
        ] {
            assert_eq!(redactor.mask(text), text);
        }
    }

    #[test]
    fn a_command_in_an_event_is_short_and_names_no_dropped_variable() {
        let mut words =
            ["x", "--password", "pw", "echo $MINE ${MINE}x -eMINE"].map(String::from).to_vec();
        words.extend(vec!["é".repeat(1000); 100]);
        let shown = Redactor::new([], ["MINE".into()]).command_for_event(&words);
        assert_eq!(shown[..4], ["x", "--password", "***", "echo $*** ${***}x -e***"]);
        assert_eq!((shown.len(), shown[4].chars().count()), (MOST_ARGUMENTS + 1, LONGEST_TEXT + 1));
    }

    proptest::proptest! {
        #[test]
        fn a_known_value_is_gone_from_any_text(around in "(token|Bearer|PRIVATE KEY|a://|[-=:'\" é@]){0,12}", at in 0usize..12) {
            let start: String = around.chars().take(at).collect();
            let end: String = around.chars().skip(at).collect();
            let masked = Redactor::new(["s3cr3t!".into()], []).for_event(&format!("{start}s3cr3t!{end}"));
            proptest::prop_assert!(!masked.contains("s3cr3t"));
        }
    }
}
