//! Keeps git's automatic maintenance in the foreground. Detached, it would be killed with the run,
//! and its lock would stop all later maintenance without a word.

use std::ffi::{OsStr, OsString};

/// The variable in which `git -c` passes settings on. Unlike the numbered ones, it cannot be left
/// incomplete by a program that filters its environment.
pub const PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";

/// The same settings for a config file. Git drops the variable for the far side of a local push.
pub const CONFIG: &str = "[gc]\n\tautoDetach = false\n[maintenance]\n\tautoDetach = false\n";

/// The value for [`PARAMETERS`]. What the user `passed` in it comes last, and so wins.
pub fn parameters(passed: Option<&OsStr>, trusts_change_times: bool) -> OsString {
    let mut value = OsString::from("'gc.autoDetach=false' 'maintenance.autoDetach=false'");
    if !trusts_change_times {
        value.push(" 'core.trustctime=false'");
    }
    if let Some(passed) = passed.filter(|passed| !passed.is_empty()) {
        value.push(" ");
        value.push(passed);
    }
    value
}
