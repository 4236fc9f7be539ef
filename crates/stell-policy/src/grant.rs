//! Rights beyond a policy's own: what `widen` offers, or a step asks for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use stell_base::Host;
use stell_base::text::shown;
use stell_base::yaml::or_empty;
use stell_plan::net::HostRule;

use crate::scalars::Place;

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
        let mut rights = Vec::new();
        for path in &self.read {
            // What may be written may be read.
            if !within(path, &most.read) && !within(path, &most.write) {
                rights.push(format!("read: {}", shown(path)));
            }
        }
        for path in &self.write {
            if !within(path, &most.write) {
                rights.push(format!("write: {}", shown(path)));
            }
        }
        for rule in &self.hosts {
            if !most.hosts.iter().any(|wider| wider.includes(rule)) {
                rights.push(format!("hosts: {rule}"));
            }
        }
        rights
    }

    /// As JSON, escaped for display.
    pub fn to_json(&self) -> Value {
        let paths = |list: &BTreeSet<PathBuf>| list.iter().map(shown).collect::<Vec<_>>();
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        json!({"read": paths(&self.read), "write": paths(&self.write), "hosts": hosts})
    }
}
