//! Why a request came to nothing.

use stell_base::Error;

use crate::error::SealedError;

/// The kinds of [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    /// The request or its input is malformed.
    Invalid,
    /// It lacks the authority.
    Refused,
    /// Another stell holds a lock. Trying again may work.
    Busy,
    /// A step that it needs failed.
    Failed,
}

/// A request that made no job and changed nothing.
#[derive(Debug, Clone)]
pub struct Failure {
    /// The kind of cause.
    pub why: Why,
    /// The cause, and the next step.
    pub error: Error,
}

/// A result whose error is a [`Failure`].
pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    /// The request or its input is malformed.
    pub fn invalid(error: impl Into<Error>) -> Self {
        Self { why: Why::Invalid, error: error.into() }
    }

    pub(crate) fn refused(error: impl Into<Error>) -> Self {
        Self { why: Why::Refused, error: error.into() }
    }

    pub(crate) fn failed(error: impl Into<Error>) -> Self {
        Self { why: Why::Failed, error: error.into() }
    }

    pub(crate) fn busy() -> Self {
        Self { why: Why::Busy, error: SealedError::Busy.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::failed(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseBusy, DatabaseLocked};
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked) => Self::busy(),
            _ => Self::failed(SealedError::Database(error)),
        }
    }
}
