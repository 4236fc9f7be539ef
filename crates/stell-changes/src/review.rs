//! What a review asks, and what comes of it.

use std::path::{Path, PathBuf};

use stell_base::RunId;
use stell_git::KeyChange;

/// Says which changes are harmless.
pub trait Reviewer {
    /// Whether the host may have a file with this `content` at `path`.
    fn accepts(&mut self, path: &Path, content: &[u8], is_executable: bool) -> bool;
    /// Whether the host may lose what it had at `path`. A regular file's content is given.
    fn accepts_removal(&mut self, path: &Path, file: Option<(&[u8], bool)>) -> bool;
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
