//! The library's error.

use std::fmt;

#[cfg(target_os = "linux")]
use stell_sandbox::{Failure, FailureKind};

/// Why a command did not start, or its output could not be read.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    inner: stell_base::Error,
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
}

impl Error {
    /// What kind of cause this has.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<&str> {
        self.inner.hint()
    }

    pub(crate) fn into_inner(self) -> stell_base::Error {
        self.inner
    }

    pub(crate) fn policy(inner: stell_base::Error) -> Self {
        Self { kind: ErrorKind::Policy, inner }
    }

    pub(crate) fn refused(inner: stell_base::Error) -> Self {
        Self { kind: ErrorKind::Refused, inner }
    }

    pub(crate) fn failed(inner: stell_base::Error) -> Self {
        Self { kind: ErrorKind::Failed, inner }
    }

    pub(crate) fn new(kind: ErrorKind, inner: stell_base::Error) -> Self {
        Self { kind, inner }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn launch(failure: Failure) -> Self {
        let kind = match failure.kind {
            FailureKind::SetUp | FailureKind::NoListener => ErrorKind::Failed,
            FailureKind::NotFound => ErrorKind::NotFound,
            FailureKind::NotExecutable => ErrorKind::NotExecutable,
        };
        Self { kind, inner: failure.error }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl std::error::Error for Error {}
