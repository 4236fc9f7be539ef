//! Paths and arguments as the kernel takes them. They are converted before the `clone`, since
//! converting allocates.

use std::ffi::{CStr, CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use stell_base::paths::bytes;

use crate::error::SandboxError;
use crate::sys;

/// A path for the kernel.
pub(crate) fn c_path(path: &Path) -> CString {
    CString::new(bytes(path)).expect("a path from the file system holds no NUL")
}

/// Arguments or variables for the kernel.
pub(crate) fn c_strings(
    texts: impl Iterator<Item = OsString>,
) -> Result<Vec<CString>, SandboxError> {
    texts.map(|text| CString::new(text.into_encoded_bytes()).map_err(SandboxError::Nul)).collect()
}

/// Opens `path` for reference only. A link on the way is an error, and one at the end is itself opened.
pub(crate) fn locate(base: impl AsFd, path: &CStr) -> sys::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}
