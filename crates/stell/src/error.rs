//! The library's error.

use std::fmt;
use std::path::PathBuf;

/// Why a command did not start, its output could not be read, or a run was not undone or applied.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    inner: stell_base::Error,
    conflicts: Vec<Conflict>,
}

/// The kinds of [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The policy is malformed.
    Policy,
    /// The policy is not trusted, asks for what is never granted, or asks for what this host
    /// cannot enforce.
    Refused,
    /// A step in setting up the sandbox, or in talking to the command, failed.
    Failed,
    /// There is no such program inside the sandbox.
    NotFound,
    /// The program cannot be executed.
    NotExecutable,
    /// Paths stand in the way of an undo or an apply. [`Error::conflicts`] lists them.
    Conflict,
}

/// A path that stands in the way of an undo or an apply.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Conflict {
    /// Its absolute path.
    pub path: PathBuf,
    /// What is wrong with it, in words for the user.
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{outcome}: {paths}")]
struct InTheWay {
    outcome: &'static str,
    paths: String,
}

impl stell_base::Cause for InTheWay {}

impl Error {
    /// What kind of cause this has.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<&str> {
        self.inner.hint()
    }

    /// The paths that stand in the way, if it is of the kind [`ErrorKind::Conflict`].
    pub fn conflicts(&self) -> &[Conflict] {
        &self.conflicts
    }

    pub(crate) fn of(error: impl Into<stell_engine::Error>) -> Self {
        use stell_engine::Error as Engine;
        let (kind, inner) = match error.into() {
            Engine::Policy(inner) => (ErrorKind::Policy, inner),
            Engine::Refused(inner) => (ErrorKind::Refused, inner),
            Engine::Failed(inner) => (ErrorKind::Failed, inner),
            Engine::NotFound(inner) => (ErrorKind::NotFound, inner),
            Engine::NotExecutable(inner) => (ErrorKind::NotExecutable, inner),
        };
        Self { kind, inner, conflicts: Vec::new() }
    }

    /// `outcome` says what the `conflicts` have led to.
    pub(crate) fn of_conflicts(outcome: &'static str, conflicts: Vec<Conflict>) -> Self {
        use stell_base::text::{shown, some_of};
        let paths =
            some_of(conflicts.iter().map(|it| format!("{} ({})", shown(&it.path), it.reason)));
        Self { kind: ErrorKind::Conflict, inner: InTheWay { outcome, paths }.into(), conflicts }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.inner.source()
    }
}
