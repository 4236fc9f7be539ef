//! Project-relative globs, matched one path component at a time.
//!
//! A walk carries the set of pattern positions that are still alive in each folder. That lets
//! all patterns share one walk, skips folders that nothing can match in, and builds no regular
//! expression unless a name uses `?` or `[`.

use std::ffi::OsStr;
use std::path::Path;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use stell_base::text::shown;
use stell_base::{Error, Result};

const MAX_ALTERNATIVES: usize = 256;

/// A glob for one name.
#[derive(Debug, Clone)]
pub enum Name {
    /// The name itself.
    Literal(String),
    /// A prefix, `*`, and a suffix.
    Ends(String, String),
    /// Anything more involved.
    Glob(Box<GlobMatcher>),
}

impl Name {
    /// Reads `text`, or says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.contains(['?', '[']) || text.matches('*').count() > 1 {
            let glob = GlobBuilder::new(text).literal_separator(true).build();
            let glob = glob.map_err(|error| error.kind().to_string())?;
            return Ok(Self::Glob(Box::new(glob.compile_matcher())));
        }
        Ok(match text.split_once('*') {
            Some((prefix, suffix)) => Self::Ends(prefix.into(), suffix.into()),
            None => Self::Literal(text.into()),
        })
    }

    /// Whether all of `name` matches.
    #[inline]
    pub fn matches(&self, name: &OsStr) -> bool {
        let bytes = name.as_encoded_bytes();
        match self {
            // This runs for every name in the project, and most differ in the first byte.
            Self::Literal(text) => {
                bytes.first() == text.as_bytes().first() && bytes == text.as_bytes()
            }
            Self::Ends(prefix, suffix) => {
                bytes.len() >= prefix.len() + suffix.len()
                    && prefix.bytes().zip(bytes).all(|(a, b)| a == *b)
                    && suffix.bytes().rev().zip(bytes.iter().rev()).all(|(a, b)| a == *b)
            }
            Self::Glob(glob) => glob.is_match(name),
        }
    }
}

#[derive(Debug, Clone)]
enum Part {
    /// `**`: any number of folders.
    Folders,
    Name(Name),
}

/// A checked `protect` or `hide` pattern.
#[derive(Debug, Clone)]
pub struct Pattern {
    text: String,
    alternatives: Vec<Vec<Part>>,
}

impl Pattern {
    /// The pattern in its normal form.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(written: &str) -> Result<Self> {
        let bad = |cause: &str, hint: &str| {
            Error::new(format!("bad pattern `{}`: {cause}", shown(written))).with_hint(hint)
        };
        const RELATIVE: &str = "patterns are relative to the project root, such as src/auth/**";
        let slashed = written.trim().replace('\\', "/");
        let text = components(&slashed).collect::<Vec<_>>().join("/");
        if text.starts_with('!') {
            return Err(bad("it cannot be negated", "list what the rule should cover"));
        }
        if text.starts_with('~') || text.contains(':') {
            return Err(bad("it names a place outside the project", RELATIVE));
        }
        if text.len() > 4096 {
            return Err(bad("it is longer than any path", RELATIVE));
        }
        let bad_glob = |cause: String| {
            bad(&cause, "to match `[`, `{`, `*` or `?` itself, put it in brackets: `[[]`")
        };
        let mut alternatives = Vec::new();
        for choice in expand_braces(&text).map_err(bad_glob)? {
            let mut names: Vec<&str> = components(&choice).collect();
            if names.contains(&"..") {
                return Err(bad("`..` leads out of the project", RELATIVE));
            }
            // A matched folder covers all beneath it, so `p/**` is `p`, and `**` is `*`.
            while names.len() > 1 && names.last() == Some(&"**") {
                names.pop();
            }
            match names[..] {
                [] => return Err(bad("it is empty", RELATIVE)),
                ["**"] => names = vec!["*"],
                _ => {}
            }
            let part = |name| match name {
                "**" => Ok(Part::Folders),
                _ => Name::new(name).map(Part::Name).map_err(bad_glob),
            };
            alternatives.push(names.into_iter().map(part).collect::<Result<_>>()?);
        }
        Ok(Self { text, alternatives })
    }
}

stell_base::scalar!(Pattern: str::parse;);

fn components(text: &str) -> impl Iterator<Item = &str> {
    text.split('/').filter(|name| !name.is_empty() && *name != ".")
}

/// `a{b,c/d}` as `ab` and `ac/d`. Done first, because a choice may span components.
fn expand_braces(text: &str) -> Result<Vec<String>, String> {
    let mut done = Vec::new();
    let mut todo = vec![text.to_owned()];
    while let Some(text) = todo.pop() {
        match first_group(&text)? {
            None => done.push(text),
            Some(cuts) => {
                let head = &text[..cuts[0]];
                let tail = &text[cuts[cuts.len() - 1] + 1..];
                let choices = cuts.windows(2).map(|cut| &text[cut[0] + 1..cut[1]]);
                todo.extend(choices.map(|choice| format!("{head}{choice}{tail}")));
            }
        }
        if done.len() + todo.len() > MAX_ALTERNATIVES {
            return Err(format!("its braces give more than {MAX_ALTERNATIVES} choices"));
        }
    }
    Ok(done)
}

/// The offsets of the first group's `{`, its own commas, and its `}`.
fn first_group(text: &str) -> Result<Option<Vec<usize>>, String> {
    let mut cuts = Vec::new();
    let mut depth = 0;
    // Where the `[` is that is still open. Within one, braces and commas are plain characters.
    let mut class = None;
    for (at, byte) in text.bytes().enumerate() {
        match (byte, class) {
            (b']', Some(start)) if at > start + 1 => class = None,
            (_, Some(_)) => {}
            (b'[', _) => class = Some(at),
            (b'{', _) => {
                depth += 1;
                if depth == 1 {
                    cuts.push(at);
                }
            }
            (b',', _) if depth == 1 => cuts.push(at),
            (b'}', _) if depth == 0 => return Err("a `}` has no `{`".into()),
            (b'}', _) if depth > 1 => depth -= 1,
            (b'}', _) => return Ok(Some([cuts, vec![at]].concat())),
            _ => {}
        }
    }
    if depth > 0 { Err("a `{` has no `}`".into()) } else { Ok(None) }
}

/// Many patterns, matched together. A pattern is known by its index.
#[derive(Debug, Clone, Default)]
pub struct Matcher {
    nodes: Vec<Node>,
    start: Alive,
}

/// One component of one alternative of a pattern. The next component is the next node.
#[derive(Debug, Clone)]
struct Node {
    part: Part,
    pattern: usize,
    /// Whether the alternative ends here.
    last: bool,
}

/// The positions in a [`Matcher`] that the next name is compared with.
#[derive(Debug, Clone, Default)]
pub struct Alive(Vec<usize>);

impl Alive {
    /// Whether nothing can match from here on.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Matcher {
    /// Numbers `patterns` from 0, in order.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> Self {
        let mut matcher = Self::default();
        let mut starts = Vec::new();
        for (index, pattern) in patterns.into_iter().enumerate() {
            for parts in &pattern.alternatives {
                starts.push(matcher.nodes.len());
                matcher.nodes.extend(parts.iter().enumerate().map(|(at, part)| Node {
                    part: part.clone(),
                    pattern: index,
                    last: at + 1 == parts.len(),
                }));
            }
        }
        matcher.start = matcher.close(starts.into_iter());
        matcher
    }

    /// What is alive in the project root.
    pub fn start(&self) -> &Alive {
        &self.start
    }

    /// The patterns that end at the entry `name`.
    pub fn matched<'a>(
        &'a self,
        alive: &'a Alive,
        name: &'a OsStr,
    ) -> impl Iterator<Item = usize> + 'a {
        let nodes = alive.0.iter().map(|&at| &self.nodes[at]);
        nodes
            .filter(move |node| node.last && matches!(&node.part, Part::Name(n) if n.matches(name)))
            .map(|node| node.pattern)
    }

    /// What is alive inside the folder `name`. `**` enters neither a link nor `.git`.
    pub fn enter(&self, alive: &Alive, name: &OsStr, is_link: bool) -> Alive {
        self.close(alive.0.iter().filter_map(|&at| match &self.nodes[at] {
            Node { part: Part::Folders, .. } => (!is_link && name != ".git").then_some(at),
            Node { part: Part::Name(glob), last, .. } => {
                (!last && glob.matches(name)).then_some(at + 1)
            }
        }))
    }

    /// The patterns that could still match beneath a folder.
    pub fn patterns<'a>(&'a self, alive: &'a Alive) -> impl Iterator<Item = usize> + 'a {
        alive.0.iter().map(|&at| self.nodes[at].pattern)
    }

    /// Gives up on the patterns that `is_wanted` turns down.
    pub fn retain(&self, alive: &mut Alive, is_wanted: impl Fn(usize) -> bool) {
        alive.0.retain(|&at| is_wanted(self.nodes[at].pattern));
    }

    /// Each pattern that matches `relative` or a folder above it, with the number of components
    /// that it matched.
    pub fn covering(&self, relative: &Path) -> Vec<(usize, usize)> {
        let mut alive = self.start.clone();
        let mut found = Vec::new();
        for (depth, name) in relative.iter().enumerate() {
            found.extend(self.matched(&alive, name).map(|pattern| (pattern, depth + 1)));
            alive = self.enter(&alive, name, false);
        }
        found
    }

    /// `**` also matches no folder at all, so the position after it is alive as well.
    fn close(&self, positions: impl Iterator<Item = usize>) -> Alive {
        let mut alive = Vec::new();
        for mut at in positions {
            // Positions arrive in order, so one that is not past the last is already there.
            while alive.last().is_none_or(|last| *last < at) {
                alive.push(at);
                at += usize::from(matches!(self.nodes[at].part, Part::Folders));
            }
        }
        Alive(alive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn covers(pattern: &str, path: &str) -> bool {
        !Matcher::new([&pattern.parse().unwrap()]).covering(Path::new(path)).is_empty()
    }

    #[test]
    fn patterns_follow_the_agent_lock_rules() {
        for (pattern, path, expected) in [
            (".env", ".env", true),
            (".env", "a/.env", false),
            ("**/.env", ".env", true),
            ("**/.env", "a/b/.env", true),
            ("src/*.ts", "src/a/b.ts", false),
            ("config", "config/deep/x", true),
            ("config/**", "config", true),
            (" ./src\\auth/ ", "src/auth", true),
            ("/src", "src", true),
            ("{a,b/{c,d}}/x", "b/d/x", true),
            ("app/[[]id[]]", "app/[id]", true),
            ("**", "any/thing", true),
            ("**/*.lock", ".git/index.lock", false),
            (".git/**/*.lock", ".git/index.lock", true),
        ] {
            assert_eq!(covers(pattern, path), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn patterns_that_leave_the_project_or_do_not_parse_are_rejected() {
        let bomb = "{a,b}".repeat(30);
        for bad in
            ["", " ", "/", "!a", "~/a", "a/../b", "{..,a}/b", "C:\\a", "[a", "{a", "a}", &bomb]
        {
            assert!(bad.parse::<Pattern>().is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn matching_agrees_with_globset(
            pattern in r"((\*\*|[ab]{0,2}\*[ab]?|[ab?]{1,2})/){0,4}[ab?]\*?",
            path in "([ab]{1,3}/){0,4}[ab]{1,3}",
        ) {
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build().unwrap();
            let glob = glob.compile_matcher();
            let expected = Path::new(&path).ancestors().any(|folder| glob.is_match(folder));
            prop_assert_eq!(covers(&pattern, &path), expected);
        }
    }
}
