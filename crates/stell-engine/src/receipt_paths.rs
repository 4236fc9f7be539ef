//! Paths and files as a receipt has them.

use std::path::Path;

use stell_base::paths::bytes;
use stell_base::text::{digest_of, sha256, shown};
use stell_ledger::Written;

/// What a receipt calls `path`.
pub fn name_in(root: &Path, path: &Path) -> String {
    let relative = path.strip_prefix(root).unwrap_or(path);
    if cfg!(windows) {
        return shown(relative).replace('\\', "/");
    }
    // A backslash of its own must not pass for the start of an escape.
    let parts = bytes(relative).split(|byte| *byte == b'\\');
    parts.map(|part| shown(stell_base::paths::from_bytes(part))).collect::<Vec<_>>().join("\\\\")
}

/// What is at `path` now, as a receipt would have it. `None` unless it is a readable file or a link.
pub fn written_at(path: &Path) -> Option<Written> {
    match std::fs::read_link(path) {
        Ok(text) => Some(Written { digest: sha256(bytes(&text)), link: true }),
        Err(_) => Some(Written {
            digest: stell_base::paths::open_regular(path).and_then(digest_of).ok()?,
            link: false,
        }),
    }
}
