//! Socket options.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::{Result, check};

/// The index of `lo`, in every network namespace.
pub(crate) const LOOPBACK_INTERFACE: u32 = 1;

/// Lets `socket` send and receive on the loopback interface alone. To set another takes a capability.
pub(crate) fn tie_to_loopback(socket: BorrowedFd) -> Result {
    const SO_BINDTOIFINDEX: c_int = 62;
    set_option(socket, libc::SOL_SOCKET, SO_BINDTOIFINDEX, &LOOPBACK_INTERFACE.to_ne_bytes())
}

/// Gives `to` the value that an option has on `from`. The option must be plain data of 16 bytes at most.
pub(crate) fn copy_option(from: BorrowedFd, to: BorrowedFd, level: c_int, name: c_int) -> Result {
    let mut value = [0u8; 16];
    let mut length = value.len() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `value`, and then how many to `length`.
    check(unsafe {
        libc::getsockopt(from.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &raw mut length)
    })?;
    set_option(to, level, name, &value[..length as usize])
}

fn set_option(socket: BorrowedFd, level: c_int, name: c_int, value: &[u8]) -> Result {
    let length = value.len() as libc::socklen_t;
    // SAFETY: the kernel reads `value` up to its length.
    check(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, value.as_ptr().cast(), length)
    })
    .map(drop)
}
