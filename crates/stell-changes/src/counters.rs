//! What a run needs to know of all earlier ones, in one small file, so that its cost does not grow
//! with their number. All of it can be worked out again, and is if the file is damaged.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use stell_base::state;

/// The file always has this length, so that one write replaces all of it.
const LENGTH: usize = 160;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counters {
    /// The number of the last run that began.
    pub sequence: u64,
    /// The bytes of old content that runs have kept.
    pub kept_bytes: u64,
    /// When old runs were last looked for, in milliseconds since 1970.
    pub collected_ms: u64,
}

#[derive(Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    counters: Counters,
}

/// Calls `change` on the counters in a project's state `folder`, under a lock. They are all 0 if
/// none could be read.
pub(crate) fn update<T>(folder: &Path, change: impl FnOnce(&mut Counters) -> T) -> io::Result<T> {
    let mut options = File::options();
    let file =
        options.read(true).write(true).create(true).mode(0o600).open(folder.join("counters"))?;
    file.lock()?;
    let mut text = [0; LENGTH];
    let length = file.read_at(&mut text, 0)?;
    let found = match serde_json::from_slice(&text[..length]) {
        Ok(Stored { version: state::VERSION, counters }) => counters,
        _ => Counters::default(),
    };
    let mut counters = found;
    let result = change(&mut counters);
    if counters != found {
        let mut text = state::encode(state::VERSION, &counters)?;
        text.resize(LENGTH, b' ');
        file.write_all_at(&text, 0)?;
    }
    // A process that another thread has just forked shares the lock, so closing may not release it.
    file.unlock()?;
    Ok(result)
}
