//! Changes which entries of git's index are assumed to be unchanged.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use stell_git::{IndexEntry, assume_unchanged};

use crate::content::Intent;
use crate::journal::Journal;
use crate::tree::Tree;

/// How long git on the host may take to finish with the index.
const PATIENCE: Duration = Duration::from_secs(1);
const LARGEST: u64 = 1 << 30;

/// Takes the mark off the entry `name` of `index`, if that is still there.
pub(crate) fn unmark(journal: Option<&mut Journal>, index: &Path, name: &[u8]) -> io::Result<()> {
    // A git that has the lock has read the marks, and would write them back.
    let begun = Instant::now();
    while index.with_extension("lock").exists() && begun.elapsed() < PATIENCE {
        std::thread::sleep(PATIENCE / 50);
    }
    mark(journal, index, &mut |entry, is_assumed| is_assumed && entry.path != name)
}

/// Sets the marks in `file` as `judge` says. The file keeps its time, which git compares with those of its entries.
pub(crate) fn mark(
    journal: Option<&mut Journal>,
    file: &Path,
    judge: &mut dyn FnMut(&IndexEntry, bool) -> bool,
) -> io::Result<()> {
    let Ok(mut open) = Tree::default().open(file, OFlags::RDONLY) else { return Ok(()) };
    let found = open.metadata()?;
    if !found.is_file() || found.len() > LARGEST {
        return Ok(());
    }
    let mut data = Vec::new();
    open.read_to_end(&mut data)?;
    if !assume_unchanged(&mut data, judge) {
        return Ok(());
    }
    if let Some(journal) = journal {
        journal
            .keep(file, Intent::Write)
            .map_err(|refusal| io::Error::other(refusal.to_string()))?;
    }
    let open = Tree::default().open(file, OFlags::WRONLY)?;
    open.write_all_at(&data, 0)?;
    open.set_modified(found.modified()?)
}
