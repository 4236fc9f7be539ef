//! What each of the user's tools keeps outside the project: `presets/tools.txt`, and the user's own
//! file of that name.

mod locate;

use std::sync::LazyLock;

use stell_base::text::{sha256, shown, suggest};
use stell_base::{Error, Host, Result, yaml};
use stell_plan::pattern::Name;

pub(crate) use locate::{Found, locate};

use crate::settings::{Format, Keys};

const FILE: &str = "tools.txt";

/// What a path is to its tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A file of settings, or a folder of them.
    Settings(Format),
    /// It is only read.
    Installed,
    /// A cache that builds work from, so that an empty one is no substitute.
    Packages,
    /// Downloads that only save time.
    Cache,
    Secret,
}

const KINDS: [(&str, Kind); 9] = [
    ("ini", Kind::Settings(Format::Ini)),
    ("json", Kind::Settings(Format::Json)),
    ("toml", Kind::Settings(Format::Toml)),
    ("xml", Kind::Settings(Format::Xml)),
    ("yaml", Kind::Settings(Format::Yaml)),
    ("installed", Kind::Installed),
    ("packages", Kind::Packages),
    ("cache", Kind::Cache),
    ("secret", Kind::Secret),
];

/// A place that a variable may move.
#[derive(Debug, Clone, Copy, Default)]
struct Place<'a> {
    variable: Option<&'a str>,
    /// Where it is otherwise.
    usual: Option<&'a str>,
}

#[derive(Debug)]
struct Part<'a> {
    kind: Kind,
    place: Place<'a>,
    /// The way from there.
    rest: &'a str,
}

#[derive(Debug, Default)]
pub(crate) struct Tool<'a> {
    parts: Vec<Part<'a>>,
    /// The variables that pass, besides those that locate it.
    pass: Vec<&'a str>,
    pub keys: Keys<'a>,
    /// Whether it opens its settings by the path of the real home, whatever `HOME` says.
    by_real_path: bool,
}

impl Tool<'_> {
    fn passes(&self, variable: &str) -> bool {
        self.pass.contains(&variable)
            || self.parts.iter().any(|part| part.place.variable == Some(variable))
    }
}

static BUILT_IN: LazyLock<Vec<Tool<'static>>> = LazyLock::new(|| {
    parse(include_str!("../../presets/tools.txt"), FILE).expect("the built-in tools parse")
});

/// The built-in tools and the user's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tools {
    /// The text of the user's file, which parses.
    own: String,
}

impl Tools {
    pub(crate) fn load(host: &Host) -> Result<Self> {
        let file = host.config.real.join(FILE);
        let own = yaml::read(&file, &shown(&file))?.unwrap_or_default().replace('\r', "\n");
        parse(&own, &shown(&file))?;
        Ok(Self { own })
    }

    /// That of the user's file, if there is one.
    pub(crate) fn digest(&self) -> Option<String> {
        if self.own.is_empty() { None } else { Some(sha256(&self.own)) }
    }

    fn own(&self) -> Vec<Tool<'_>> {
        parse(&self.own, FILE).unwrap_or_default()
    }

    /// Whether `variable` locates a tool, or is one of its settings.
    pub(crate) fn passes(&self, variable: &str) -> bool {
        BUILT_IN.iter().chain(&self.own()).any(|tool| tool.passes(variable))
    }
}

fn parse<'a>(text: &'a str, file: &str) -> Result<Vec<Tool<'a>>> {
    let mut tools = Vec::new();
    let mut folder = None;
    for (at, line) in text.lines().enumerate() {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(first) = words.next() else { continue };
        if first.starts_with('[') && line.contains(']') {
            tools.push(Tool::default());
            folder = None;
            continue;
        }
        let added = match tools.last_mut() {
            Some(tool) => add_line(tool, &mut folder, first, words),
            None => Err(Error::new("this line belongs to no tool")
                .with_hint("put a line such as `[my-tool]` above it")),
        };
        added.map_err(|error| {
            Error::new(format!("{file}:{}: {error}", at + 1))
                .with_hint(error.hint().unwrap_or_default())
        })?;
    }
    Ok(tools)
}

/// `folder` is what the last `in` line has named.
fn add_line<'a>(
    tool: &mut Tool<'a>,
    folder: &mut Option<Place<'a>>,
    first: &str,
    words: impl Iterator<Item = &'a str>,
) -> Result<()> {
    match first {
        "pass" => tool.pass.extend(words),
        "by-real-path" => tool.by_real_path = true,
        "only" | "without" => {
            let list = if first == "only" { &mut tool.keys.only } else { &mut tool.keys.without };
            for word in words {
                if Name::new(word).is_err() {
                    return Err(Error::new(format!("`{}` is not a pattern", shown(word)))
                        .with_hint("name a key, with `*` for any text"));
                }
                list.push(word);
            }
        }
        "in" => {
            let mut both = Place::default();
            for word in words {
                let one = place(word)?.ok_or_else(|| no_start(word))?;
                both.variable = both.variable.or(one.variable);
                both.usual = both.usual.or(one.usual);
            }
            *folder = Some(both);
        }
        _ => {
            let Some((_, kind)) = KINDS.into_iter().find(|(name, _)| *name == first) else {
                let known = [
                    &KINDS.map(|(name, _)| name)[..],
                    &["in", "pass", "only", "without", "by-real-path"],
                ];
                return Err(Error::new(format!("unknown word `{}`", shown(first)))
                    .with_hint(suggest(first, &known.concat())));
            };
            for word in words {
                tool.parts.push(match place(word)? {
                    Some(place) => Part { kind, place, rest: "." },
                    None => Part { kind, place: folder.ok_or_else(|| no_start(word))?, rest: word },
                });
            }
        }
    }
    Ok(())
}

/// `None` for a relative path.
fn place(word: &str) -> Result<Option<Place<'_>>> {
    let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    let is_odd = word.contains(['?', '[', '"', '\'', '$', ','])
        || word.contains("..")
        || (word.contains('*') && word.starts_with(['~', '/']));
    match word.strip_prefix('$') {
        Some(name) if is_name(name) => Ok(Some(Place { variable: Some(name), usual: None })),
        _ if is_odd => Err(Error::new(format!("`{}` is not a plain path", shown(word)))
            .with_hint("write paths apart by spaces, with no quotes or `..`; a `$NAME` stands alone, and only a relative path may have a `*`")),
        _ if word.starts_with("~/") || word.starts_with('/') => {
            Ok(Some(Place { variable: None, usual: Some(word) }))
        }
        _ => Ok(None),
    }
}

fn no_start(word: &str) -> Error {
    Error::new(format!("it is not said where `{}` is", shown(word)))
        .with_hint("start it with `~/` or `/`, or put a line such as `in ~/.my-tool` above it")
}
