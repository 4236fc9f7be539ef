//! Takes secrets out of text that is about to be recorded.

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
            found.into_iter().rev().for_each(|at| text.replace_range(at..at + value.len(), MASK));
        }
        mask_shapes(&text)
    }

    /// [`Redactor::mask`] for a command, in which a secret may follow its flag as a word of its own.
    pub fn mask_command(&self, words: &[String]) -> Vec<String> {
        let before = [""].into_iter().chain(words.iter().map(String::as_str));
        let mask = |(before, word): (&str, &String)| match before {
            _ if before.starts_with('-')
                && names_a_secret(before)
                && before.chars().all(is_word) =>
            {
                MASK.into()
            }
            "-u" | "--user" if word.contains(':') => MASK.into(),
            "Bearer" => MASK.into(),
            _ => self.mask(word),
        };
        before.zip(words).map(mask).collect()
    }

    /// `text` as an event may hold it: masked, without the names of dropped variables, and short.
    pub fn for_event(&self, text: &str) -> String {
        // A short name is in all sorts of words, and counts only as one of its own.
        let long_names = self.names.iter().filter(|name| name.len() > 3);
        let masked = long_names.fold(self.mask(text), |text, name| text.replace(name, MASK));
        let mut out = String::new();
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for part in masked.split_inclusive(|c| !is_name(c)) {
            let (word, end) = part.split_at(part.trim_end_matches(|c| !is_name(c)).len());
            out.extend([if self.names.iter().any(|name| name == word) { MASK } else { word }, end]);
            if let Some((cut, _)) =
                (out.len() > LONGEST_TEXT).then(|| out.char_indices().nth(LONGEST_TEXT)).flatten()
            {
                return format!("{}…", &out[..cut]);
            }
        }
        out
    }

    /// A command as an event may hold it.
    pub fn command_for_event(&self, words: &[String]) -> Vec<String> {
        let shown = self.mask_command(&words[..words.len().min(MOST_ARGUMENTS)]);
        let more = (words.len() > MOST_ARGUMENTS).then(|| "…".into());
        shown.iter().map(|word| self.for_event(word)).chain(more).collect()
    }
}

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
        let (kept, masked) =
            secret_at(word, rest).filter(|(_, masked)| *masked > 0).unwrap_or((word.len(), 0));
        out.extend([&rest[..kept], if masked > 0 { MASK } else { "" }]);
        rest = &rest[kept + masked..];
    }
    out + rest
}

/// If a secret starts at or right after `word`, the first of `text`: the bytes before it, and its own.
fn secret_at(word: &str, text: &str) -> Option<(usize, usize)> {
    let up_to = |text: &str, ends: &str| {
        text.find(|c: char| c.is_whitespace() || ends.contains(c)).unwrap_or(text.len())
    };
    let (after, prefix) = (&text[word.len()..], key_prefix(word));
    let is_scheme =
        |word: &str| ["bearer", "basic"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    if !prefix.is_empty() && word.len() >= prefix.len() + 8 {
        Some((0, word.len()))
    } else if word.starts_with("eyJ") && word.len() >= 10 && after.starts_with('.') {
        Some((0, text.find(|c| !is_word(c) && c != '.').unwrap_or(text.len())))
    } else if word == "PRIVATE"
        && [" KEY-----", " KEY BLOCK-----"].iter().any(|end| after.starts_with(end))
    {
        Some((word.len() + 4, after.len() - 4))
    } else if let Some(url) = after.strip_prefix("://") {
        Some((word.len() + 3, url[..up_to(url, "/?#'\"")].rfind('@')?))
    } else if is_scheme(word) && after.starts_with(' ') {
        // In prose, a plain word follows.
        let value = &after[1..][..up_to(&after[1..], "'\"")];
        (value.len() >= 8 && !value.bytes().all(|byte| byte.is_ascii_lowercase()))
            .then_some((word.len() + 1, value.len()))
    } else if ["-u", "--user"].contains(&word) {
        let login = after.strip_prefix([' ', '='])?.trim_start_matches(['"', '\'']);
        let length = up_to(login, "'\"");
        login[..length].contains(':').then_some((text.len() - login.len(), length))
    } else if names_a_secret(word) {
        let sign = after.trim_start_matches(['"', '\'']).trim_start_matches(' ');
        let value = sign
            .strip_prefix(['=', ':'])
            .or((word.starts_with('-') && after.starts_with(' ')).then_some(sign))?;
        let value = value.trim_start_matches(' ');
        let quoted = value
            .strip_prefix(['"', '\''])
            .map(|inner| (inner, inner.find(&value[..1]).unwrap_or(inner.len())));
        let (value, mut length) = quoted.unwrap_or((value, up_to(value, "'\"&;")));
        if let Some(token) =
            value[length..].strip_prefix(' ').filter(|_| word.eq_ignore_ascii_case("authorization"))
        {
            length += 1 + up_to(token, "'\"");
        }
        Some((text.len() - value.len(), length))
    } else {
        None
    }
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
            let (start, end): (String, String) = (around.chars().take(at).collect(), around.chars().skip(at).collect());
            let masked = Redactor::new(["s3cr3t!".into()], []).for_event(&format!("{start}s3cr3t!{end}"));
            proptest::prop_assert!(!masked.contains("s3cr3t"));
        }
    }
}
