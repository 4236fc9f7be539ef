//! Waits at a named pipe in the place of each caller that wants to write to it.
//!
//! The broker cannot block, so it tries such a call again and again. But a reader that does not block
//! either would find no writer, and take that for the end. So a thread blocks there meanwhile.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

use super::caller::{identity, own_path};
use crate::sys::Result;

const MOST: usize = 64;
/// A caller that still waits is tried far more often than this.
const ABANDONED: Duration = Duration::from_millis(100);

/// By the pipe's device and inode.
#[derive(Default)]
pub(super) struct Waiters(HashMap<(u64, u64), Waiter>);

struct Waiter {
    pipe: OwnedFd,
    thread: Option<JoinHandle<Result<OwnedFd>>>,
    last_wanted: Instant,
}

impl Waiters {
    /// Notes that a caller waits to write to `pipe`.
    pub(super) fn wait_at(&mut self, pipe: &OwnedFd) -> Result {
        let key = identity(pipe)?;
        if let Some(waiter) = self.0.get_mut(&key) {
            waiter.last_wanted = Instant::now();
        } else if self.0.len() < MOST {
            let pipe = rustix::io::fcntl_dupfd_cloexec(pipe, 0)?;
            let own = rustix::io::fcntl_dupfd_cloexec(&pipe, 0)?;
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            let wait = move || rustix::fs::open(own_path(&own), flags, Mode::empty());
            let thread = std::thread::Builder::new().spawn(wait).ok();
            self.0.insert(key, Waiter { pipe, thread, last_wanted: Instant::now() });
        }
        Ok(())
    }

    /// Notes that `pipe` has been opened for a caller.
    pub(super) fn leave(&mut self, pipe: &OwnedFd) {
        if !self.0.is_empty()
            && let Ok(key) = identity(pipe)
        {
            self.0.remove(&key);
        }
    }

    /// Leaves the pipes whose callers are gone. `any_waits` is whether any call is still to be tried.
    pub(super) fn leave_abandoned(&mut self, any_waits: bool) {
        self.0.retain(|_, waiter| any_waits && waiter.last_wanted.elapsed() < ABANDONED);
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // Only a reader ends the thread's wait.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if let Ok(_reader) = rustix::fs::open(own_path(&self.pipe), flags, Mode::empty())
            && let Some(thread) = self.thread.take()
        {
            drop(thread.join());
        }
    }
}
