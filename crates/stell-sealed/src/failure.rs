//! Why a request came to nothing.

use stell_base::Error;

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
    pub(crate) fn invalid(error: Error) -> Self {
        Self { why: Why::Invalid, error }
    }

    pub(crate) fn refused(message: String, hint: impl Into<String>) -> Self {
        Self { why: Why::Refused, error: Error::new(message).with_hint(hint) }
    }

    pub(crate) fn busy() -> Self {
        Self {
            why: Why::Busy,
            error: Error::new("busy: another stell is using the tool store").with_hint("try again"),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { why: Why::Failed, error }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseBusy, DatabaseLocked};
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked) => Self::busy(),
            _ => Error::new(format!("cannot use the tool store: {error}"))
                .with_hint("it is tools/tools.db in stell's state folder; check that it is whole, and that its disk has room")
                .into(),
        }
    }
}
