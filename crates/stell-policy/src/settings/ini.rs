//! Files with a key and a value to each line, and perhaps sections.

use super::Sieve;

pub(super) fn clean(text: &str, sieve: &mut Sieve) -> Option<String> {
    let mut out = String::new();
    let mut keeps_section = true;
    // The indentation of the last setting, and whether it has stayed.
    let mut last: Option<(usize, bool)> = None;
    let mut has_sections = false;
    for line in joined(text) {
        let indent = line.len() - line.trim_start().len();
        let setting = without_comment(line.trim());
        if setting.is_empty() {
            continue;
        }
        // A value over several lines could pass for settings.
        if setting.matches('"').count() % 2 == 1
            || setting.contains(|it: char| it.is_control() && it != '\t')
        {
            return None;
        }
        if let Some(name) = setting.strip_prefix('[') {
            keeps_section = sieve.keeps(name.strip_suffix(']')?, 1);
            last = None;
            has_sections = true;
            if keeps_section {
                out.extend([setting, "\n"]);
            }
            continue;
        }
        // Python continues a value so, and needs sections. To npm it is a line like any other.
        let continued = last.filter(|(above, _)| has_sections && indent > *above);
        let (key, separator, value) = split(setting);
        let stays = keeps_section
            && continued.is_none_or(|(_, has_stayed)| has_stayed)
            && (key.is_empty()
                || sieve.is_reference(value)
                || sieve.keeps(key.trim_matches('"'), continued.map_or(0, |_| 1)));
        let value = if stays { sieve.value(key, value) } else { None };
        if let Some(value) = &value {
            out.extend([&line[..indent], key, separator, value, "\n"]);
        }
        if continued.is_none() {
            // Only a switch, such as npm's `save-exact`, stands alone.
            if key.is_empty() && !setting.bytes().all(|it| it.is_ascii_lowercase() || it == b'-') {
                return None;
            }
            last = Some((indent, value.is_some()));
        }
    }
    Some(out)
}

/// The lines, each with those that a `\` at its end adds to it.
fn joined(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for line in text.split(['\n', '\r']) {
        let last = lines.last_mut().expect("there is one from the start");
        match line.strip_suffix('\\').filter(|_| without_comment(line) == line) {
            Some(start) => last.push_str(start),
            None => {
                last.push_str(line);
                lines.push(String::new());
            }
        }
    }
    lines
}

fn without_comment(line: &str) -> &str {
    let starts_comment = |(at, mark): &(usize, char)| {
        let before = &line[..*at];
        let is_apart = before.is_empty() || before.ends_with([' ', '\t']);
        let is_mark = matches!(mark, '#' | ';') || (*mark == '!' && before.is_empty());
        is_mark && is_apart && before.matches('"').count().is_multiple_of(2)
    };
    line.char_indices().find(starts_comment).map_or(line, |(at, _)| line[..at].trim_end())
}

/// The key, what follows it, and the value. A line that is only a value has neither of the first two.
fn split(setting: &str) -> (&str, &str, &str) {
    let is_url = |key: &&str| key.contains("://");
    let key = setting
        .split_once(['=', ' ', '\t'])
        .or_else(|| setting.split_once(':').filter(|(_, value)| !value.starts_with("//")))
        .map(|(key, _)| key);
    let Some(key) = key.filter(|it| !is_url(it)) else {
        return ("", "", setting);
    };
    let value = setting[key.len()..].trim_start_matches(['=', ':', ' ', '\t']);
    (key, &setting[key.len()..setting.len() - value.len()], value)
}
