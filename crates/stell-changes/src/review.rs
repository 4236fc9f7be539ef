//! What a review asks, and what comes of it.

use std::path::{Path, PathBuf};

use stell_base::RunId;
use stell_base::paths::bytes;
use stell_git::{Blob, BlobMode, KeyChange};

use crate::state::Kind;
use crate::tree::{Tree, content_of};

/// Says which changes are harmless.
pub trait Reviewer {
    /// Whether the host may have `blob` at `path`.
    fn accepts(&mut self, path: &Path, blob: &Blob) -> bool;
    /// Whether the host may lose what it had at `path`, which is given if git could store it.
    fn accepts_removal(&mut self, path: &Path, blob: Option<&Blob>) -> bool;
    /// Whether a commit of the user's has `blob` at `path`.
    fn is_tracked(&mut self, path: &Path, blob: &Blob) -> bool;
}

/// The regular file or link at `source`, if it is one and can be read.
pub fn blob_at(source: &Path) -> Option<Blob> {
    let found = Tree::default().look(source).ok()?;
    if found.kind == Kind::Link {
        return Some(Blob { mode: BlobMode::Link, content: bytes(&found.target.0).into() });
    }
    let mode = if found.is_executable() { BlobMode::Program } else { BlobMode::File };
    Some(Blob { mode, content: content_of(source).ok()? })
}

/// A change that waits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Waits {
    /// A new or changed file or folder.
    Copy(PathBuf),
    /// These keys of a config of git's.
    Keys(PathBuf, Vec<KeyChange>),
    /// The removal of a file or folder.
    Removal(PathBuf),
}

impl Waits {
    /// The path that it changes.
    pub fn path(&self) -> &Path {
        let (Self::Copy(path) | Self::Keys(path, _) | Self::Removal(path)) = self;
        path
    }
}

/// A change that waits from an earlier run.
#[derive(Debug, Clone)]
pub struct Earlier {
    /// That run.
    pub run: RunId,
    /// Where its copy is. `None` if the change is a removal.
    pub source: Option<PathBuf>,
}
