//! The folders in which an agent keeps its login, history and settings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use stell_base::paths::read_bounded;
use stell_base::text::shown;
use stell_base::{Error, Host};

use super::KeyPath;
use crate::layer::{Place, Variable, or_empty, scalar};
use crate::pattern::Name;

/// An entry of a profile's `state`. Inside, the folder is private but for what is listed.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StateFolder {
    at: Place,
    /// A variable, and perhaps a path beneath it, that takes the place of `at` if it is set.
    moved_by: Option<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub write: Vec<Entry>,
    #[serde(default, deserialize_with = "or_empty")]
    pub settings: Vec<Entry>,
    /// Settings that the agent makes by itself if they are missing, which then stay private.
    #[serde(default, deserialize_with = "or_empty")]
    pub made_if_missing: Vec<Entry>,
    /// Settings that the sandbox is not shown at all.
    #[serde(default, deserialize_with = "or_empty")]
    pub unshown: Vec<Entry>,
    #[serde(default, deserialize_with = "or_empty")]
    pub carry: Vec<CarryKeys>,
}

/// A path within a state folder.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub path: PathBuf,
    /// Whether it was written with a `/` at its end.
    pub is_folder: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CarryKeys {
    pub file: Entry,
    pub harmless: Option<Vec<KeyPath>>,
    #[serde(default, deserialize_with = "or_empty")]
    pub unreported: Vec<KeyPath>,
    #[serde(default, deserialize_with = "or_empty")]
    pub keys: BTreeMap<Variable, KeyPath>,
    /// Where a login is that the agent prefers to any API key.
    login: Option<KeyPath>,
}

scalar! {
    KeyPath: str::parse;
    Entry: |text| {
        let path: PathBuf = PathBuf::from(text.trim()).components().collect();
        let within = path.components().all(|part| matches!(part, Component::Normal(_)));
        if !within || path.as_os_str().is_empty() || text.contains('\0') || path.starts_with("~") {
            return Err(Error::new(format!("`{}` is not a path within the folder", shown(text)))
                .with_hint("write it relative to `at`, with a `/` at the end of a folder"));
        }
        Ok(Entry { path, is_folder: text.trim().ends_with('/') })
    };
}

impl Entry {
    /// Its path in `folder`, or if its name has a `*`, those that match.
    pub(crate) fn paths_in(&self, folder: &Path) -> Vec<PathBuf> {
        let path = folder.join(&self.path);
        let pattern =
            self.path.file_name().and_then(|name| name.to_str()).filter(|name| name.contains('*'));
        let Some(Ok(pattern)) = pattern.map(Name::new) else { return vec![path] };
        let entries = path.with_file_name("").read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| pattern.matches(&entry.file_name()))
            .map(|entry| entry.path())
            .collect()
    }
}

impl StateFolder {
    fn move_parts(&self) -> Option<(&str, &str)> {
        self.moved_by.as_ref().map(|text| text.split_once('/').unwrap_or((text, "")))
    }

    /// The variable that has moved the folder on this host.
    pub(crate) fn moved(&self, host: &Host) -> Option<Variable> {
        let (name, _) = self.move_parts()?;
        host.path_var(name).map(|_| Variable(name.into()))
    }

    /// Where the agent looks for it.
    pub(crate) fn path(&self, host: &Host) -> PathBuf {
        let moved =
            self.move_parts().and_then(|(name, rest)| Some(host.path_var(name)?.join(rest)));
        moved.unwrap_or_else(|| host.home.real.join(host.expand(&self.at.0)))
    }

    /// The key for `variable` that the agent has stored here, if it has.
    pub(crate) fn stored_key(&self, host: &Host, variable: &str) -> Option<String> {
        let variable = Variable(variable.into());
        self.carry
            .iter()
            .find_map(|carried| self.stored(host, carried, carried.keys.get(&variable)?))
    }

    pub(crate) fn has_login(&self, host: &Host) -> bool {
        self.carry.iter().any(|it| it.login.iter().any(|at| self.stored(host, it, at).is_some()))
    }

    fn stored(&self, host: &Host, carried: &CarryKeys, at: &KeyPath) -> Option<String> {
        let text =
            read_bounded(&self.path(host).join(&carried.file.path), Carried::LARGEST).ok()?;
        at.texts(&mut Carried::parse(&text)?).pop().cloned()
    }
}

/// What a plan does with an agent's own files.
#[derive(Debug, Clone, Default)]
pub struct AgentFiles {
    /// The settings, present or not, which may not be written.
    pub settings: BTreeSet<PathBuf>,
    /// The paths that are writable as they are, each with whether it is a folder.
    pub shared: BTreeMap<PathBuf, bool>,
    /// The files that the sandbox has a copy of.
    pub carried: Vec<Carried>,
    /// The folders that must exist for a private one to be mounted on them.
    pub(crate) mount_points: Vec<PathBuf>,
}

/// A file of the host whose copy inside is kept in step with it.
#[derive(Clone)]
pub struct Carried {
    /// The host's file.
    pub path: PathBuf,
    /// The private folder that holds the copy. A command may have left anything in it.
    pub private: PathBuf,
    /// The copy's path in that folder.
    pub copy: PathBuf,
    /// Whether the copy is mounted by itself, and so cannot be replaced.
    pub mounted: bool,
    /// Where the content that both last had in common is kept.
    pub base: PathBuf,
    /// The keys that may be carried back. `None` means all of the file.
    pub harmless: Option<Vec<KeyPath>>,
    /// The keys that stay inside without a word, such as caches.
    pub unreported: Vec<KeyPath>,
    /// The API keys, for which the copy has stand-ins.
    pub keys: Vec<KeyPath>,
    /// Keys that have stand-ins wherever they are in it.
    pub known_keys: Vec<String>,
}

impl Carried {
    /// The most bytes in such a file.
    pub const LARGEST: u64 = 64 << 20;

    /// Reads a JSON object as the agents write it: perhaps under a comment, or with half of a
    /// surrogate pair in a string, which is read as the replacement character.
    pub fn parse(text: &[u8]) -> Option<Value> {
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        let heading: usize =
            lines.take_while(|line| line.starts_with(b"//")).map(<[u8]>::len).sum();
        let json = &text[heading..];
        let parsed = serde_json::from_slice(json)
            .or_else(|_| serde_json::from_slice(&mend_surrogates(json)));
        parsed.ok().filter(Value::is_object)
    }

    /// Whether nothing of it is carried back. Such a file need not be JSON.
    pub fn is_one_way(&self) -> bool {
        self.harmless.as_ref().is_some_and(Vec::is_empty)
    }
}

impl fmt::Debug for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Carried").field("path", &self.path).finish_non_exhaustive()
    }
}

fn mend_surrogates(json: &[u8]) -> Vec<u8> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (json.to_vec(), 0);
    while at < json.len() {
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                mended[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ if json[at] == b'\\' => 2,
            _ => 1,
        };
    }
    mended
}
