//! The names and values that a ref can have.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::error::RefError;
use crate::numbers::is_id;

/// No loose ref can have a longer name, and git's default block holds none.
pub const LONGEST_NAME: usize = 4096;

/// New values by name. `None` deletes the ref.
pub type Updates<'a> = BTreeMap<&'a str, Option<&'a RefValue>>;

/// A file and its new content. `None` removes it.
pub type Edit = (PathBuf, Option<Vec<u8>>);

/// What a ref points at. Its text is that of a loose ref's file, without the newline.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RefValue {
    /// An object, by its id in hex.
    Id(String),
    /// Another ref, by its full name.
    Symbolic(String),
}

impl RefValue {
    pub(super) fn is_valid(&self) -> bool {
        match self {
            Self::Id(id) => is_id(id),
            Self::Symbolic(target) => is_ref_name(target),
        }
    }
}

impl fmt::Display for RefValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => f.write_str(id),
            Self::Symbolic(target) => write!(f, "ref: {target}"),
        }
    }
}

impl FromStr for RefValue {
    type Err = RefError;

    fn from_str(text: &str) -> Result<Self, RefError> {
        let value = match text.strip_prefix("ref:") {
            Some(target) => Self::Symbolic(target.trim_ascii().into()),
            None => {
                // Git ignores whatever follows the id after a space.
                let id = text.split(|c: char| c.is_ascii_whitespace()).next().unwrap_or(text);
                Self::Id(id.to_ascii_lowercase())
            }
        };
        if value.is_valid() { Ok(value) } else { Err(RefError::BadValue(text.into())) }
    }
}

/// Whether git accepts `name` for a ref: beneath `refs/`, or in capitals like `ORIG_HEAD`. No such
/// name can lead out of a folder.
pub fn is_ref_name(name: &str) -> bool {
    if name.is_empty() || name.len() > LONGEST_NAME {
        return false;
    }
    let Some(rest) = name.strip_prefix("refs/") else {
        return name.bytes().all(|byte| byte.is_ascii_uppercase() || b"_-".contains(&byte));
    };
    let is_forbidden = |byte: u8| byte.is_ascii_control() || b" ~^:?*[\\".contains(&byte);
    let is_bad_part =
        |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    !(rest.bytes().any(is_forbidden)
        || rest.split('/').any(is_bad_part)
        || rest.contains("..")
        || rest.contains("@{")
        || rest.ends_with('.'))
}

/// Whether `name` is `HEAD` or a ref beneath `refs/`. Other files in capitals, such as
/// `COMMIT_EDITMSG`, cannot be told from refs by their names.
pub fn is_loose_name(name: &str) -> bool {
    name == "HEAD" || name.starts_with("refs/") && is_ref_name(name)
}
