//! Uses the run's quiet moments to note what it has left at each path. A later change there,
//! with no call to announce it, is then known to be someone else's.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use stell_changes::Journal;

/// A burst of changes beyond this goes unnoted.
const MOST: usize = 512;
const AT_A_TIME: usize = 8;
const SOON: Duration = Duration::from_millis(5);
const AT_THE_LATEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Unsettled {
    paths: Vec<OsString>,
    /// Paths that were still open for writing, to be tried in the next round.
    open: Vec<OsString>,
    /// The threads that may not yet have finished the call that they were allowed.
    threads: HashSet<u32>,
    pause: Duration,
}

impl Unsettled {
    pub(super) fn note_call(&mut self, thread: u32) {
        self.threads.insert(thread);
        self.pause = SOON;
        if self.threads.len() > MOST {
            self.threads.retain(|thread| may_be_in_a_call(*thread));
        }
    }

    pub(super) fn add(&mut self, path: &Path) {
        if self.paths.len() + self.open.len() < MOST
            && self.paths.last().is_none_or(|last| last != path)
        {
            self.paths.push(path.into());
        }
    }

    pub(super) fn patience(&self) -> Option<Duration> {
        (!self.paths.is_empty() || !self.open.is_empty()).then_some(self.pause)
    }

    pub(super) fn settle_some(&mut self, journal: &mut Journal) {
        self.threads.retain(|thread| may_be_in_a_call(*thread));
        if self.paths.is_empty() {
            self.paths.append(&mut self.open);
        }
        let ready = if self.threads.is_empty() { self.paths.len().min(AT_A_TIME) } else { 0 };
        for path in self.paths.split_off(self.paths.len() - ready) {
            if !journal.settle(path.as_ref(), stell_sandbox::has_writer)
                && !self.open.contains(&path)
            {
                self.open.push(path);
            }
        }
        let more_now = ready > 0 && !self.paths.is_empty();
        self.pause =
            if more_now { Duration::ZERO } else { (self.pause * 2).clamp(SOON, AT_THE_LATEST) };
    }
}

/// A thread that sleeps interruptibly, is stopped or is gone has finished with the file system.
fn may_be_in_a_call(thread: u32) -> bool {
    let stat = std::fs::read(format!("/proc/{thread}/stat")).unwrap_or_default();
    let after_name = stat.iter().rposition(|byte| *byte == b')').and_then(|end| stat.get(end + 2));
    matches!(after_name, Some(b'R' | b'D'))
}
