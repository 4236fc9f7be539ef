//! The quick way for an `fchmod` of a file that the caller has just made, as `tar` and `cp` call for
//! each file. Its making was allowed and is on record, so there is nothing more to judge.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use rustix::fs::Mode;

use super::caller::{Caller, identity};
use crate::sys::{Notification, Result};

const MOST: usize = 1024;

/// The device and inode of the file that each thread has made last.
#[derive(Default)]
pub(super) struct FreshFiles(HashMap<u32, (u64, u64)>);

impl FreshFiles {
    pub(super) fn add(&mut self, thread: u32, file: &OwnedFd) {
        if self.0.len() >= MOST {
            self.forget();
        }
        self.0.extend(identity(file).map(|file| (thread, file)));
    }

    /// To be called before a file may get another name or lose one, or the observer looks at any.
    pub(super) fn forget(&mut self) {
        self.0.clear();
    }

    /// Makes `call` if it is such a one.
    pub(super) fn set_mode(&mut self, call: &Notification, caller: &mut Caller) -> Option<Result> {
        if i64::from(call.data.nr) != libc::SYS_fchmod {
            return None;
        }
        let made = self.0.remove(&call.pid)?;
        let [number, mode, ..] = call.data.args;
        let file = caller.share(number as i32).ok().filter(|file| identity(file) == Ok(made))?;
        Some(rustix::fs::fchmod(file, Mode::from_bits_retain(mode as u32 & 0o7777)))
    }
}
