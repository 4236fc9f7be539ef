//! Masks a dotenv file: the text that the command reads in its place has the same names, and
//! stand-ins for the values. Nothing else of the file is copied.

mod parse;
#[cfg(test)]
mod tests;
mod values;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use stell_base::paths::read_bounded;
use stell_base::yaml;
use stell_git::IndexEntry;

const LARGEST: u64 = 256 << 10;

/// The masked text of the file at the link-free `path`. `None` if that cannot be read as a dotenv file.
pub fn masked_file(path: &Path) -> Option<String> {
    let file = open_without_links(path)?;
    let length = file.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST)?.len();
    let mut content = Vec::with_capacity(length as usize + 1);
    file.take(LARGEST).read_to_end(&mut content).ok()?;
    masked(&content)
}

/// Whether git's `entry` for the file at the link-free `path` has the masked text and not the real one,
/// as it does after `git add -f` in a run.
pub(crate) fn is_staged_masked(entry: &IndexEntry, path: &Path) -> bool {
    let Some(text) = masked_file(path) else { return false };
    text.contains(values::STAND_IN)
        && entry.holds(text.as_bytes())
        && read_bounded(path, LARGEST).is_ok_and(|real| !entry.holds(&real))
}

/// Another run could put a link on the way, to have the names in some other file shown.
#[cfg(target_os = "linux")]
fn open_without_links(path: &Path) -> Option<File> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok().map(File::from)
}

/// Only Linux has a backend that can show one file in the place of another.
#[cfg(not(target_os = "linux"))]
fn open_without_links(_: &Path) -> Option<File> {
    None
}

fn masked(content: &[u8]) -> Option<String> {
    let text = match yaml::decode(content, "") {
        Ok(text) => text,
        Err(_) if content.contains(&0) => return None,
        // In a legacy code page, all that is ever shown is still ASCII.
        Err(_) => String::from_utf8_lossy(content).into_owned(),
    };
    let mut masked = String::new();
    for assignment in parse::assignments(&text)? {
        let export = if assignment.is_exported { "export " } else { "" };
        let value = values::shown_value(assignment.name, assignment.value);
        masked += &format!("{export}{}={value}\n", assignment.name);
    }
    Some(masked)
}
