//! Gives what the broker makes the mode that it would have had from the caller.
//!
//! The kernel applies the broker's own umask, which belongs to the whole supervisor. A thread can
//! have one of its own only through `unshare`, which containers refuse.

use std::os::fd::OwnedFd;

use rustix::fs::Mode;

use super::caller::own_path;
use crate::sys::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Creation {
    /// The mode to ask the kernel for.
    mode: u32,
    /// The bits of that which the broker's umask will take away.
    lost: u32,
}

impl Creation {
    /// For something in `folder`, of which the caller has asked for `mode`.
    pub(super) fn new(folder: &OwnedFd, mode: u32, callers_umask: u32, own_umask: u32) -> Self {
        // A default access control list takes the place of any umask.
        let has_default_list = || {
            rustix::fs::getxattr(own_path(folder), c"system.posix_acl_default", &mut [0_u8; 0][..])
                .is_ok()
        };
        if mode & (callers_umask ^ own_umask) == 0 || has_default_list() {
            return Self { mode, lost: 0 };
        }
        let mode = mode & !callers_umask;
        Self { mode, lost: mode & own_umask }
    }

    pub(super) fn mode(self) -> Mode {
        Mode::from_bits_retain(self.mode & 0o7777)
    }

    /// Gives back to the new file, which `open` opens, what the broker's umask took.
    pub(super) fn complete<F: std::os::fd::AsFd>(self, open: impl FnOnce() -> Result<F>) {
        if self.lost == 0 {
            return;
        }
        // The file has been made, so the call must not fail now.
        let _ = open().and_then(|file| {
            let mode = rustix::fs::fstat(&file)?.st_mode & 0o7777;
            rustix::fs::chmod(own_path(&file), Mode::from_bits_retain(mode | self.lost))
        });
    }
}
