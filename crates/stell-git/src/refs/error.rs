//! The ways in which reading or changing refs fails.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use stell_base::text::shown;
use stell_base::{Cause, errno_text};

/// Why refs cannot be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum RefError {
    /// The system refused to read a file.
    #[error("cannot read {}: {}", shown(path), errno_text(source))]
    Unreadable {
        /// The file, as git knows it.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    },
    /// A file is not as git writes it.
    #[error("{} is damaged", shown(.0))]
    Damaged(PathBuf),
    /// There is more at this path than any real repository has.
    #[error("{} holds too many refs", shown(.0))]
    TooLarge(PathBuf),
    /// The config names a way to store refs, or a hash, that is not known here.
    #[error("the repository uses the unknown format `{}`", shown(.0))]
    UnknownFormat(String),
    /// Git would refuse this name.
    #[error("`{}` is not the name of a ref", shown(.0))]
    BadName(String),
    /// This is neither an id of the repository's kind nor `ref: NAME`.
    #[error("`{}` is not a value for a ref", shown(.0))]
    BadValue(String),
    /// One name is a folder of the other.
    #[error("the ref {} cannot exist beside {}", shown(name), shown(other))]
    Clash {
        /// The ref that was to be set.
        name: String,
        /// The ref in its way.
        other: String,
    },
}

impl Cause for RefError {}

impl RefError {
    pub(crate) fn unreadable(path: &Path, source: io::Error) -> Self {
        Self::Unreadable { path: path.into(), source }
    }
}

impl From<RefError> for io::Error {
    fn from(error: RefError) -> Self {
        let kind = match &error {
            RefError::Unreadable { source, .. } => source.kind(),
            RefError::Damaged(_) => ErrorKind::InvalidData,
            RefError::TooLarge(_) => ErrorKind::FileTooLarge,
            RefError::UnknownFormat(_) => ErrorKind::Unsupported,
            RefError::BadName(_) | RefError::BadValue(_) => ErrorKind::InvalidInput,
            RefError::Clash { .. } => ErrorKind::AlreadyExists,
        };
        Self::new(kind, error)
    }
}
