//! Finds out whether a folder ignores the case of names, by asking for one of its entries in the
//! other case. No flag tells it for every file system, and nothing may be written to find out.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::os::MetadataExt;
use crate::paths::{exists, from_bytes};
use crate::walk::list;

/// The one form of all the names that differ from `name` only in case.
pub fn folded(name: &OsStr) -> OsString {
    match name.to_str() {
        // By way of upper case, `ſ` and `s` come out the same.
        Some(text) if !text.is_ascii() => text.to_uppercase().to_lowercase().into(),
        _ => name.to_ascii_lowercase(),
    }
}

/// `None` if `name` has no ASCII letter.
fn in_other_case(name: &OsStr) -> Option<OsString> {
    let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let swapped: Vec<u8> = name.as_encoded_bytes().iter().map(swap).collect();
    Some(from_bytes(&swapped).as_os_str().to_owned()).filter(|other| other != name)
}

/// Whether `folder` ignores case. One with no name to try is taken to be like the folder above it.
/// `None` if there is none up to the top of its file system.
pub fn ignores_case(folder: &Path) -> Option<bool> {
    let mut names = Vec::new();
    // A folder that cannot be listed has no name to try.
    let _ = list(folder, |entry| names.push(entry.name.to_owned()));
    if let Some(other) = names.iter().find_map(|name| in_other_case(name)) {
        return Some(!names.contains(&other) && exists(&folder.join(other)));
    }
    if has_casefold_flag(folder) {
        return Some(true);
    }
    let above = folder.parent()?;
    match (folder.metadata(), above.metadata()) {
        (Ok(own), Ok(outer)) if own.dev() != outer.dev() => None,
        _ => ignores_case(above),
    }
}

/// Whether one look shows that the folder of `path`, which must exist, tells names apart by case.
pub fn is_told_apart(path: &Path) -> bool {
    let other = path.file_name().and_then(in_other_case);
    other.is_some_and(|other| !exists(&path.with_file_name(other)))
}

/// ext4, f2fs and tmpfs set it for single folders.
#[cfg(target_os = "linux")]
fn has_casefold_flag(folder: &Path) -> bool {
    const CASEFOLD: u32 = 0x4000_0000;
    let Ok(folder) = crate::os::open_without_waiting(folder) else { return false };
    rustix::fs::ioctl_getflags(folder).is_ok_and(|flags| flags.bits() & CASEFOLD != 0)
}

#[cfg(not(target_os = "linux"))]
fn has_casefold_flag(_: &Path) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn two_files_that_differ_in_case_are_not_taken_for_one() {
        let scratch = tempfile::tempdir().unwrap();
        for name in ["a", "A"] {
            std::fs::write(scratch.path().join(name), "").unwrap();
        }
        assert!(!is_told_apart(&scratch.path().join("a")));
        assert_eq!(ignores_case(scratch.path()), Some(false));
        assert_eq!(folded("Ä.ENV".as_ref()), "ä.env");
    }
}
