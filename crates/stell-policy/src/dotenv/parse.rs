//! Finds the assignments in a dotenv file.
//!
//! Loaders disagree on the format, and a name is shown to the command. So wherever a line could be
//! either a new assignment or a part of the value before it, it is taken for a part of that value.

const QUOTES: [char; 3] = ['"', '\'', '`'];
const LONGEST_NAME: usize = 128;
/// An unquoted value of this length may have been wrapped onto the next line.
const WRAPPED_LENGTH: usize = 32;

/// One `NAME=VALUE`.
pub(super) struct Assignment<'a> {
    pub is_exported: bool,
    pub name: &'a str,
    /// Without its quotes and comment. `None` if it spans lines.
    pub value: Option<&'a str>,
}

/// The assignments in `text`, or `None` if it has other text and not one of them.
pub(super) fn assignments(text: &str) -> Option<Vec<Assignment<'_>>> {
    let lines: Vec<&str> = text.lines().flat_map(|line| line.split('\r')).map(str::trim).collect();
    let last_pem_end = lines.iter().rposition(|line| line.contains("-----END")).unwrap_or(0);
    let mut found = Vec::new();
    let mut has_other_text = false;
    let mut may_be_wrapped = false;
    let mut at = 0;
    while let Some(line) = lines.get(at) {
        let rest = &lines[at + 1..];
        let mut further = if at < last_pem_end { rest_of_pem(line, rest) } else { 0 };
        if line.is_empty() || line.starts_with('#') {
            may_be_wrapped = false;
        } else if let Some((is_exported, name, value)) = split(line)
            && !is_end_of_base64(name, value, may_be_wrapped)
        {
            further = further.max(rest_of_value(value, rest));
            let whole = if further == 0 { Some(unquoted(value)) } else { None };
            found.push(Assignment { is_exported, name, value: whole });
            may_be_wrapped = !value.starts_with(QUOTES) && value.len() >= WRAPPED_LENGTH;
        } else {
            // What has no valid name can still have a value of several lines.
            if let Some((_, value)) = line.split_once('=')
                && !is_padding(value)
            {
                further = further.max(rest_of_value(value.trim_start(), rest));
            }
            has_other_text = true;
            may_be_wrapped = true;
        }
        at += 1 + further;
    }
    if found.is_empty() && has_other_text { None } else { Some(found) }
}

/// Whether `line` starts with `export`, its name, and all that follows the `=`.
fn split(line: &str) -> Option<(bool, &str, &str)> {
    let exported = line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
    let line = exported.map_or(line, str::trim_start);
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
    let (name, rest) = line.split_at(line.find(|it| !is_in_name(it))?);
    let value = match rest.strip_prefix(": ") {
        // Ruby's and Node's loaders take `NAME: value`. In lower case it is more likely a note.
        Some(value) if !name.contains(char::is_lowercase) => value,
        _ => rest.trim_start().strip_prefix('=')?,
    };
    let starts_well = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
    if !starts_well || name.len() > LONGEST_NAME {
        return None;
    }
    Some((exported.is_some(), name, value.trim_start()))
}

/// Whether `value` could be what follows the first `=` at the end of some base64.
fn is_padding(value: &str) -> bool {
    let value = without_comment(value);
    !matches!(value, "\"\"" | "''") && value.chars().all(|it| "=\"'`,;)\\".contains(it))
}

/// The last line of a key, such as `c2VjcmV0cw=`, reads as a name with no value.
fn is_end_of_base64(name: &str, value: &str, may_be_wrapped: bool) -> bool {
    const LONGEST_WORD: usize = 14;
    if !is_padding(value) {
        return false;
    }
    let has_one_case = !name.contains(char::is_lowercase) || !name.contains(char::is_uppercase);
    let is_one_word = name.len() <= LONGEST_WORD && !may_be_wrapped;
    let is_usual_name = has_one_case && (name.contains('_') || is_one_word);
    value.starts_with('=') || !is_usual_name
}

/// How many of the `rest` of the lines belong to a PEM block that begins in `line`.
fn rest_of_pem(line: &str, rest: &[&str]) -> usize {
    let is_open =
        line.rsplit_once("-----BEGIN").is_some_and(|(_, after)| !after.contains("-----END"));
    if !is_open {
        return 0;
    }
    let ends = |line: &&str| line.contains("-----END") && !line.contains("-----BEGIN");
    rest.iter().position(ends).map_or(rest.len(), |at| at + 1)
}

/// How many of the `rest` of the lines belong to the value that begins with `first`.
fn rest_of_value(first: &str, rest: &[&str]) -> usize {
    if let Some((_, word)) = first.split_once("<<") {
        let word = word.trim_matches(|it: char| !it.is_ascii_alphanumeric());
        let is_marker = !word.is_empty() && word.chars().all(|it| it.is_ascii_uppercase());
        if is_marker {
            return rest.iter().position(|line| *line == word).map_or(rest.len(), |at| at + 1);
        }
    }
    if let Some(quote) = first.chars().next().filter(|it| QUOTES.contains(it)) {
        return rest_of_quoted(quote, first, rest);
    }
    // A shell lets a quote open anywhere. To other loaders `O'Brien` is a whole value.
    for quote in QUOTES.into_iter().filter(|quote| ends_in_quotes(*quote, false, first)) {
        if let Some(at) = rest.iter().position(|line| !ends_in_quotes(quote, true, line))
            && rest[at].trim_end_matches(')').ends_with(quote)
        {
            return at + 1;
        }
    }
    let continued = [first].into_iter().chain(rest.iter().copied());
    continued.take_while(|line| line.ends_with('\\')).count().min(rest.len())
}

/// A quote that is never closed takes the rest of the file.
fn rest_of_quoted(quote: char, first: &str, rest: &[&str]) -> usize {
    if !ends_in_quotes(quote, false, first) {
        return 0;
    }
    // After a stray quote, the one that opens the next value must not pass for the closing one.
    let opens_another = |line: &str| {
        split(line).is_some_and(|(_, name, value)| {
            value.starts_with(quote) && !is_end_of_base64(name, value, true)
        })
    };
    let closes = |line: &&str| !ends_in_quotes(quote, true, line) && !opens_another(line);
    rest.iter().position(closes).map_or(rest.len(), |at| at + 1)
}

/// Whether `quote` is open at the end of `line`, given whether it `is_open` at the start.
fn ends_in_quotes(quote: char, mut is_open: bool, line: &str) -> bool {
    let mut chars = line.chars();
    let mut follows_space = false;
    while let Some(next) = chars.next() {
        match next {
            '\\' => drop(chars.next()),
            '#' if follows_space && !is_open => break,
            _ if next == quote => is_open = !is_open,
            _ => {}
        }
        follows_space = next.is_whitespace();
    }
    is_open
}

fn without_comment(value: &str) -> &str {
    let comment = [" #", "\t#"].into_iter().filter_map(|start| value.find(start)).min();
    value[..comment.unwrap_or(value.len())].trim_end()
}

/// What cannot be taken apart with certainty keeps a quote, and so never looks harmless.
fn unquoted(value: &str) -> &str {
    let value = without_comment(value);
    let inner = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    QUOTES.into_iter().find_map(inner).unwrap_or(value)
}
