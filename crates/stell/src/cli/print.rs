//! All output goes through here, so that a closed pipe is never an error.

use std::fmt::{Display, Write as _};
use std::io::Write as _;

use crate::Error;

/// Lines with a label in the first column.
#[derive(Default)]
pub(super) struct Table(String);

impl Table {
    pub(super) fn row(&mut self, label: &str, text: impl Display) {
        let _ = writeln!(self.0, "{label:<10} {text}");
    }

    pub(super) fn line(&mut self, text: impl Display) {
        let _ = writeln!(self.0, "{text}");
    }

    pub(super) fn print(&self) {
        out(&self.0);
    }
}

pub(super) fn out(text: impl AsRef<[u8]>) {
    let mut stdout = std::io::stdout().lock();
    let _ = stdout.write_all(text.as_ref()).and_then(|()| stdout.flush());
}

pub(super) fn json(value: &serde_json::Value) {
    out(format!("{value:#}\n"));
}

pub(super) fn err(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub(super) fn note(text: impl Display) {
    err(&format!("stell: {text}\n"));
}

pub(super) fn warning(text: impl Display) {
    note(format_args!("warning: {text}"));
}

pub(super) fn error(error: &Error) {
    let hint = error.hint().map(|hint| format!("hint: {hint}\n"));
    err(&format!("error: {error}\n{}", hint.unwrap_or_default()));
}
