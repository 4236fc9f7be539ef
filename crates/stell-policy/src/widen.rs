//! `widen`: the most that `--yolo` or an approval can add.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use stell_base::text::shown;
use stell_base::{Error, Host, Result};
use stell_plan::Origin;
use stell_plan::net::HostRule;
use stell_plan::pattern::{Matcher, Pattern};

use crate::layer::{Place, or_empty};
use crate::preset::CATALOG;
use crate::{Flags, Manifest};

/// The keys of `widen`, and of a step's `grant`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GrantKeys {
    #[serde(deserialize_with = "or_empty")]
    read: Vec<Place>,
    #[serde(deserialize_with = "or_empty")]
    write: Vec<Place>,
    #[serde(deserialize_with = "or_empty")]
    hosts: Vec<HostRule>,
}

/// Rights beyond the policy's own. Paths are absolute.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    /// Paths to read.
    pub read: BTreeSet<PathBuf>,
    /// Paths to write.
    pub write: BTreeSet<PathBuf>,
    /// Hosts to reach.
    pub hosts: BTreeSet<HostRule>,
}

impl Grant {
    /// Adds `keys`, whose relative paths start from `root`.
    pub fn add(&mut self, keys: &GrantKeys, host: &Host, root: &Path) {
        let absolute = |place: &Place| stell_base::paths::lexical(root, host.expand(&place.0));
        self.read.extend(keys.read.iter().map(absolute));
        self.write.extend(keys.write.iter().map(absolute));
        self.hosts.extend(keys.hosts.iter().cloned());
    }

    /// Each right in it that `most` lacks, in words.
    pub fn beyond(&self, most: &Self, host: &Host) -> Vec<String> {
        let within = |path: &Path, list: &BTreeSet<PathBuf>| {
            list.iter().any(|it| host.resolve(path).real.starts_with(host.resolve(it).real))
        };
        let read =
            self.read.iter().filter(|path| !within(path, &most.read) && !within(path, &most.write));
        let write = self.write.iter().filter(|path| !within(path, &most.write));
        let hosts =
            self.hosts.iter().filter(|rule| !most.hosts.iter().any(|wider| wider.includes(rule)));
        let paths = read
            .map(|path| format!("read: {}", shown(path)))
            .chain(write.map(|path| format!("write: {}", shown(path))));
        paths.chain(hosts.map(|rule| format!("hosts: {rule}"))).collect()
    }

    /// Adds it to `flags`.
    pub fn give(&self, flags: &mut Flags) {
        flags.read.extend(self.read.iter().cloned());
        flags.write.extend(self.write.iter().cloned());
        flags.allow_hosts.extend(self.hosts.iter().map(ToString::to_string));
    }

    /// As JSON, escaped for display.
    pub fn to_json(&self) -> Value {
        let paths = |list: &BTreeSet<PathBuf>| list.iter().map(shown).collect::<Vec<_>>();
        json!({"read": paths(&self.read), "write": paths(&self.write), "hosts": self.hosts.iter().map(ToString::to_string).collect::<Vec<_>>()})
    }
}

impl Manifest {
    /// A deny always wins, so a `widen` that overlaps one promises what it could not give.
    pub(crate) fn check_widen(&self, host: &Host, root: &Path) -> Result<()> {
        let overlap = |key: &str, what: String, rule: String| {
            Err(Error::new(format!("widen.{key}: {what} overlaps {rule}"))
                .with_hint("a deny always wins; narrow one of the two"))
        };
        for rule in &self.widen.hosts {
            if let Some((deny, origin)) =
                self.egress.deny.iter().find(|(deny, _)| deny.overlaps(rule))
            {
                return overlap(
                    "hosts",
                    rule.to_string(),
                    format!("the deny `{deny}` from {origin}"),
                );
            }
        }
        for (key, paths, protect) in
            [("read", &self.widen.read, &[][..]), ("write", &self.widen.write, &self.protect)]
        {
            for real in paths.iter().map(|path| host.resolve(path).real) {
                let meets = |(pattern, _): &&(Pattern, Origin)| {
                    real.strip_prefix(root).is_ok_and(|relative| {
                        Path::new(pattern.as_str()).starts_with(relative)
                            || !Matcher::new([pattern]).covering(relative).is_empty()
                    })
                };
                if let Some((pattern, origin)) = self.hide.iter().chain(protect).find(meets) {
                    return overlap(
                        key,
                        shown(&real),
                        format!("`{}` from {origin}", shown(pattern.as_str())),
                    );
                } else if CATALOG.is_secret_path(&host.home.real, &real)
                    || real.starts_with(&host.state.real)
                {
                    return overlap(key, shown(&real), "a place that stell hides".into());
                }
            }
        }
        Ok(())
    }
}
