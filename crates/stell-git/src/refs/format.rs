//! How a repository stores its refs.

use std::path::{Path, PathBuf};

use stell_base::paths::{from_bytes, resolve};

use super::error::RefError;
use super::view::{self, View};
use crate::config;

/// The hash that names a repository's objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hash {
    Sha1,
    Sha256,
}

impl Hash {
    /// The length of an id, in bytes.
    pub fn width(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }
}

/// One of git's two ways to store refs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A file for each ref, and `packed-refs`.
    Files,
    /// A stack of tables in `reftable/`.
    Reftable(Hash),
}

impl Format {
    /// Goes by the config alone, as git does. A `reftable` folder proves nothing, since a command
    /// can make one.
    pub fn of(git_dir: &Path, view: View) -> Result<Self, RefError> {
        let file = common_dir(git_dir, view)?.join("config");
        let text = view::read(view, &file, config::MAX_BYTES)?.unwrap_or_default();
        // Git follows no includes for these keys.
        let entries = config::parse(&text);
        let extension = |key: &str| {
            let entry = entries.iter().rfind(|entry| entry.is("extensions", key))?;
            entry.value.as_deref()
        };
        let unknown = |name| RefError::UnknownFormat(String::from_utf8_lossy(name).into());
        match extension("refstorage") {
            None | Some(b"files") => Ok(Self::Files),
            Some(b"reftable") => match extension("objectformat") {
                None | Some(b"sha1") => Ok(Self::Reftable(Hash::Sha1)),
                Some(b"sha256") => Ok(Self::Reftable(Hash::Sha256)),
                Some(other) => Err(unknown(other)),
            },
            Some(other) => Err(unknown(other)),
        }
    }
}

/// The git folder that has the config and the objects of `git_dir`.
pub fn common_dir(git_dir: &Path, view: View) -> Result<PathBuf, RefError> {
    Ok(match view::read(view, &git_dir.join("commondir"), 1 << 16)? {
        Some(text) => resolve(git_dir, from_bytes(text.trim_ascii_end())).real,
        None => git_dir.into(),
    })
}
