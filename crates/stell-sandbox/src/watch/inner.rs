//! Keeps a Landlock sandbox inside this one in force. Its rules bind the threads that took them on,
//! and the broker, which makes those threads' changes, is not among them.
//!
//! So the broker keeps each ruleset that is put in force, and makes such a process's changes on a
//! thread that it has put under the same ones. The kernel does not say which rulesets a process has.
//! It is marked with a limit that nothing else uses: that on file locks, which its children inherit
//! and which the filter lets none of them change.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit};

use crate::sys::{self, Result, Ruleset};

/// Each holds a descriptor. The processes of an older one can change nothing.
const MOST: usize = 256;

/// The rulesets that bind one process, outermost first.
#[derive(Clone, Default)]
pub(super) struct Rulesets(Vec<Arc<Ruleset>>);

impl Rulesets {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes a `call` as a process that they bind.
    pub(super) fn apply_to<T: Send>(&self, call: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if self.is_empty() { call() } else { on_own_thread(self, call)? }
    }

    /// Binds this thread for good. It does not allocate.
    pub(super) fn enforce(&self) -> Result {
        rustix::thread::set_no_new_privs(true)?;
        self.0.iter().try_for_each(|ruleset| ruleset.enforce(0))
    }
}

pub(super) struct InnerSandboxes {
    /// The mark of a process that is in none.
    unmarked: u64,
    /// Each with its mark, which is lower than all before it, since a limit cannot be raised.
    marked: VecDeque<(u64, Rulesets)>,
}

impl InnerSandboxes {
    pub(super) fn new() -> Self {
        let unmarked = rustix::process::getrlimit(Resource::Locks).maximum.unwrap_or(u64::MAX);
        Self { unmarked, marked: VecDeque::new() }
    }

    pub(super) fn rulesets_of(&self, thread: u32) -> Result<Rulesets> {
        if self.marked.is_empty() {
            return Ok(Rulesets::default());
        }
        let mark = sys::most_locks(thread)?;
        if mark == self.unmarked {
            return Ok(Rulesets::default());
        }
        let found = self.marked.iter().find(|(other, _)| *other == mark);
        found.map(|(_, rulesets)| rulesets.clone()).ok_or(Errno::ACCESS)
    }

    /// Notes that `thread` is about to take on `ruleset`. All of its process counts as bound.
    pub(super) fn add(&mut self, thread: u32, ruleset: OwnedFd) -> Result {
        let mut rulesets = self.rulesets_of(thread)?;
        rulesets.0.push(Arc::new(Ruleset(ruleset)));
        on_own_thread(&rulesets, || ())?;
        let last = self.marked.back().map_or(self.unmarked, |(mark, _)| *mark);
        let mark = last.checked_sub(1).ok_or(Errno::TOOBIG)?;
        let limit = Rlimit { current: Some(mark), maximum: Some(mark) };
        let thread = Pid::from_raw(thread as i32).ok_or(Errno::SRCH)?;
        rustix::process::prlimit(Some(thread), Resource::Locks, limit)?;
        if self.marked.len() == MOST {
            self.marked.pop_front();
        }
        self.marked.push_back((mark, rulesets));
        Ok(())
    }
}

/// Calls `act` on a new thread that `rulesets` bind.
pub(super) fn on_own_thread<T: Send>(
    rulesets: &Rulesets,
    act: impl FnOnce() -> T + Send,
) -> Result<T> {
    std::thread::scope(|scope| {
        let bound = || rulesets.enforce().map(|()| act());
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, bound).or(Err(Errno::NOMEM))?;
        thread.join().expect("the broker does not panic")
    })
}
