//! Places within a JSON document.

use std::str::FromStr;

use serde_json::Value;
use stell_base::text::shown;
use stell_base::{Error, Result};

use crate::pattern::Name;

/// Keys joined by dots, each of which may hold a `*`, as in `projects.*.last*`.
#[derive(Debug, Clone)]
pub struct KeyPath(Vec<Name>);

impl FromStr for KeyPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = |key: &str| Name::new(key).ok().filter(|_| !key.is_empty());
        text.trim().split('.').map(key).collect::<Option<_>>().map(Self).ok_or_else(|| {
            Error::new(format!("`{}` is not a path of keys", shown(text)))
                .with_hint("join the keys with dots, as in projects.*.lastCost")
        })
    }
}

stell_base::scalar!(KeyPath: str::parse;);

impl KeyPath {
    /// Whether the value at `keys` is one that it names, or lies within one.
    pub fn covers(&self, keys: &[&str]) -> bool {
        // A key may be a path, and a pattern's `*` stops at a `/`.
        let matches = |(own, key): (&Name, &&str)| own.matches(key.replace('/', "_").as_ref());
        self.0.len() <= keys.len() && self.0.iter().zip(keys).all(matches)
    }

    /// How many keys it has.
    pub fn depth(&self) -> usize {
        self.0.len()
    }

    /// The values that it names in `document`.
    pub fn values<'a>(&self, document: &'a mut Value) -> Vec<&'a mut Value> {
        let mut found = vec![document];
        for name in &self.0 {
            let entries = found.into_iter().filter_map(Value::as_object_mut).flatten();
            found = entries
                .filter(|(key, _)| name.matches(key.replace('/', "_").as_ref()))
                .map(|(_, value)| value)
                .collect();
        }
        found
    }

    /// The texts among them.
    pub fn texts<'a>(&self, document: &'a mut Value) -> Vec<&'a mut String> {
        let text = |value: &'a mut Value| match value {
            Value::String(text) if !text.is_empty() => Some(text),
            _ => None,
        };
        self.values(document).into_iter().filter_map(text).collect()
    }
}
