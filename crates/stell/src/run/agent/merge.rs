//! Decides what crosses between a host's file and the sandbox's copy of it. No file is touched here.

use serde_json::{Map, Value};
use stell_plan::net::{is_distinct, is_stand_in, replace_key, stand_in};
use stell_plan::{Carried, KeyPath};

/// The content of the three versions of a carried file. `None` is a missing file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Versions {
    pub host: Option<Vec<u8>>,
    /// What the sandbox was last shown of the host's.
    pub base: Option<Vec<u8>>,
    pub copy: Option<Vec<u8>>,
}

/// A place in a document, and its new value, or `None` if it was removed.
type Change<'a> = (Vec<&'a str>, Option<&'a Value>);

/// A missing file is an empty document.
pub(super) fn document(text: &Option<Vec<u8>>) -> Option<Value> {
    text.as_deref().map_or(Some(Map::new().into()), Carried::parse)
}

fn encode(document: &Value) -> Option<Vec<u8>> {
    Some(format!("{document:#}\n").into())
}

/// `text` with stand-ins for the API keys in it. What may hold one and cannot be read is not shown.
fn without_keys(file: &Carried, text: &Option<Vec<u8>>) -> Option<Vec<u8>> {
    let mut keys = file.known_keys.clone();
    let mut shown = text.clone()?;
    if !file.keys.is_empty() {
        let (original, mut document) = document(text).map(|it| (it.clone(), it))?;
        for key in file.keys.iter().flat_map(|at| replace_all(at, &mut document)) {
            keys.extend(is_distinct(&key).then_some(key));
        }
        shown = if document == original { shown } else { encode(&document)? };
    }
    match String::from_utf8(shown) {
        Ok(text) => Some(keys.iter().fold(text, |text, key| replace_key(&text, key)).into()),
        Err(other) => Some(other.into_bytes()),
    }
}

/// Returns the keys that were there.
fn replace_all(at: &KeyPath, document: &mut Value) -> Vec<String> {
    let replace = |key: &mut String| std::mem::replace(key, stand_in(key, key));
    at.texts(document).into_iter().filter(|key| !is_stand_in(key)).map(replace).collect()
}

fn has_stand_in(file: &Carried, text: &Option<Vec<u8>>) -> bool {
    let mut document = document(text).unwrap_or_default();
    file.keys.iter().any(|at| at.texts(&mut document).iter().any(|key| is_stand_in(key)))
}

impl Versions {
    /// The three once they are in step. Where both sides have changed, the host's stands.
    pub(super) fn merged(&self, file: &Carried) -> Self {
        let shown = without_keys(file, &self.host);
        let whole = file.harmless.is_none() && shown == self.host;
        let (host, copy) = match [&self.base, &shown, &self.copy].map(document) {
            _ if file.is_one_way() && shown == self.base => return self.clone(),
            _ if file.is_one_way() => (self.host.clone(), shown),
            // Someone is half-way through writing the host's.
            _ if document(&self.host).is_none() && document(&self.base).is_some() && !whole => {
                return self.clone();
            }
            [Some(base), Some(now), Some(copy)]
                if shown != self.base
                    && self.copy != self.base
                    && self.host.is_some()
                    && self.copy.is_some() =>
            {
                self.merge_keys(file, &base, &now, &copy)
            }
            _ if shown != self.base && (whole || self.copy == self.base) => {
                (self.host.clone(), shown)
            }
            // A copy that is missing or half-written is not carried back.
            _ if self.copy.is_none() => return self.clone(),
            [_, Some(_), None] => return self.clone(),
            // A login with the stand-in would be none on the host.
            _ if whole && has_stand_in(file, &self.copy) => return self.clone(),
            _ if whole => (self.copy.clone(), without_keys(file, &self.copy)),
            [base, Some(shown), Some(copy)] => {
                self.merge_keys(file, &base.unwrap_or_default(), &shown, &copy)
            }
            _ => return self.clone(),
        };
        Self { base: without_keys(file, &host), host, copy }
    }

    fn merge_keys(
        &self,
        file: &Carried,
        base: &Value,
        shown: &Value,
        copy: &Value,
    ) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
        let (outside, inside) = (changes(base, shown), changes(base, copy));
        let overlap = |a: &[&str], b: &[&str]| a.starts_with(b) || b.starts_with(a);
        // A key is often removed because it has moved to a file that is not carried.
        let carried = inside.iter().filter(|(_, value)| value.is_some()).filter(|(keys, _)| {
            // Half an entry would be of no use to the host's agent.
            let has_parent =
                |at: &KeyPath| lookup(shown, &keys[..at.depth() - 1]).is_some_and(Value::is_object);
            let harmless =
                |list: &Vec<KeyPath>| list.iter().any(|at| at.covers(keys) && has_parent(at));
            file.harmless.as_ref().is_none_or(harmless)
                && !file.keys.iter().any(|at| at.covers(keys))
                && !outside.iter().any(|(theirs, _)| overlap(keys, theirs))
        });
        (applied(&self.host, carried), applied(&self.copy, &outside))
    }

    /// The keys that the copy has changed since it was `before`, and that were not carried back.
    pub(super) fn held(&self, file: &Carried, before: &Option<Vec<u8>>) -> Vec<String> {
        let [Some(before), Some(base), Some(copy)] = [before, &self.base, &self.copy].map(document)
        else {
            return Vec::new();
        };
        let Some(harmless) = &file.harmless else { return Vec::new() };
        let is_held = |(keys, value): &Change| {
            let old = lookup(&base, keys);
            let is_default = old.is_none()
                && value.is_some_and(|value| {
                    matches!(value, Value::Null | Value::Bool(false))
                        || value.as_array().is_some_and(Vec::is_empty)
                });
            old != *value
                && !is_default
                && !harmless.iter().chain(&file.unreported).any(|at| at.covers(keys))
        };
        let name = |(keys, _): Change| keys[..keys.len().min(3)].join(".");
        let mut names: Vec<String> =
            changes(&before, &copy).into_iter().filter(is_held).map(name).collect();
        names.dedup();
        names
    }
}

fn lookup<'a>(document: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().try_fold(document, |value, key| value.get(key))
}

/// What is new is listed key by key, so that each can be judged.
fn changes<'a>(old: &'a Value, new: &'a Value) -> Vec<Change<'a>> {
    fn compare<'a>(
        old: Option<&'a Value>,
        new: &'a Value,
        keys: &mut Vec<&'a str>,
        found: &mut Vec<Change<'a>>,
    ) {
        let Some(entries) = new.as_object() else {
            return found.extend((old != Some(new)).then(|| (keys.clone(), Some(new))));
        };
        let gone = old.and_then(Value::as_object).into_iter().flat_map(Map::keys);
        for key in gone.filter(|key| !entries.contains_key(*key)) {
            found.push(([&keys[..], &[key]].concat(), None));
        }
        for (key, value) in entries {
            keys.push(key);
            compare(old.and_then(|old| old.get(key)), value, keys, found);
            keys.pop();
        }
    }
    let mut found = Vec::new();
    compare(Some(old), new, &mut Vec::new(), &mut found);
    found
}

/// `text` with `changes` made. If they change nothing, it keeps its bytes.
fn applied<'a>(
    text: &Option<Vec<u8>>,
    changes: impl IntoIterator<Item = &'a Change<'a>>,
) -> Option<Vec<u8>> {
    let Some(old) = document(text) else { return text.clone() };
    let mut new = old.clone();
    for (keys, value) in changes {
        let Some((last, above)) = keys.split_last() else { continue };
        let parent = above.iter().fold(&mut new, |parent, key| {
            let inner = &mut parent[key];
            if !inner.is_object() {
                *inner = Map::new().into();
            }
            inner
        });
        match value {
            Some(value) => parent[last] = (*value).clone(),
            None => drop(parent.as_object_mut().map(|entries| entries.remove(*last))),
        }
    }
    if new == old { text.clone() } else { encode(&new) }
}
