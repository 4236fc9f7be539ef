//! The one error type: what went wrong, and what to do next.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use crate::text::shown;

/// A failure, with the next step where there is one.
#[derive(Debug, Clone)]
pub struct Error {
    message: String,
    hint: Option<String>,
}

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error that names the step, the object and the cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    /// Adds the next step.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// `EPERM` has the same kind, and is seldom about a path.
const EACCES: i32 = 13;

/// Names the step that an I/O error interrupted.
pub trait Context<T> {
    /// Fails with "cannot `step`: cause".
    fn step(self, step: &str) -> Result<T>;
    /// Fails with "cannot `verb` `path`: cause".
    fn on(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for Result<T, E> {
    fn step(self, step: &str) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let hint = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Some(
                    "make room on that disk; if it has stell's state, `stell gc` removes old runs",
                ),
                ErrorKind::ReadOnlyFilesystem => Some(
                    "make it writable; for stell's state, XDG_STATE_HOME can name another folder",
                ),
                ErrorKind::PermissionDenied if error.raw_os_error() == Some(EACCES) => {
                    Some("check the owner and mode of that path, and of the folders above it")
                }
                _ => None,
            };
            let cause = error.to_string();
            let cause = cause.split(" (os error").next().unwrap_or_default();
            Error { message: format!("cannot {step}: {cause}"), hint: hint.map(Into::into) }
        })
    }

    fn on(self, verb: &str, path: &Path) -> Result<T> {
        self.or_else(|error| Err(error).step(&format!("{verb} {}", shown(path))))
    }
}
