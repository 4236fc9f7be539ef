//! What `stell run` exits with.

use std::process::ExitStatus;

const TIMED_OUT: u8 = 124;
/// What `run` exits with when stell refuses or fails, so as not to pass for the command's own code.
pub const NOT_RUN: u8 = 125;

/// The code for a command that has ended so.
pub(crate) fn exit_code(status: ExitStatus, timed_out: bool) -> u8 {
    let own = status.code().unwrap_or_else(|| 128 + signal_of(status).unwrap_or_default());
    // Windows has wider codes, and a failure must not turn into 0.
    if timed_out { TIMED_OUT } else { u8::try_from(own).unwrap_or(u8::MAX) }
}

pub(crate) fn signal_of(_status: ExitStatus) -> Option<i32> {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::signal(&_status);
    #[cfg(not(unix))]
    None
}
