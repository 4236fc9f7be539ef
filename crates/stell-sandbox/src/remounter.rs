//! Asks init to change the mounts of a running sandbox.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use stell_base::paths::bytes;

use crate::channel::{Channel, Message, Order};
use crate::sys::Result;

/// The way to init.
#[derive(Debug, Clone)]
pub struct Remounter(pub(crate) Arc<Channel>);

/// Each order fails with `ESRCH` once the run is over.
impl Remounter {
    /// Makes `path` read-only, or hides it, unless something is mounted on it already.
    pub fn hold(&self, path: &Path, hides: bool) -> Result {
        self.ask(if hides { Order::Hide } else { Order::Protect }, bytes(path))
    }

    /// Covers `path` with `text`, on top of whatever is mounted there. No two calls may give the same
    /// `serial`.
    pub fn mask(&self, path: &Path, text: &str, serial: usize) -> Result {
        let file = rustix::fs::memfd_create(c"mask", MemfdFlags::CLOEXEC)?;
        if rustix::io::write(&file, text.as_bytes())? != text.len() {
            return Err(Errno::NOSPC);
        }
        // It is sent ahead of the order, so that init never waits for it.
        let (ours, theirs) = Channel::pair()?;
        ours.send_with(Message::Noted, &[], &[file.as_fd()])?;
        let name = format!("late-mask{serial}");
        self.ask_on((ours, theirs), Order::Mask, &[bytes(path), name.as_bytes()].join(&0))
    }

    /// Kills the whole tree.
    pub fn end_run(&self) {
        self.0.hang_up();
    }

    /// Mounts `source` on `path`. It is relative to the project's folder of staged changes.
    pub fn show(&self, source: &Path, path: &Path) -> Result {
        self.ask(Order::Show, &[bytes(path), bytes(source)].join(&0))
    }

    /// Unmounts all that is on `path`.
    pub fn withdraw(&self, path: &Path) -> Result {
        self.ask(Order::Withdraw, bytes(path))
    }

    /// Succeeds if something is mounted on `path` that nothing has open. If something has, the
    /// error is `EBUSY`.
    pub fn probe(&self, path: &Path) -> Result {
        self.ask(Order::Probe, bytes(path))
    }

    fn ask(&self, order: Order, paths: &[u8]) -> Result {
        self.ask_on(Channel::pair()?, order, paths)
    }

    /// The answer comes on a channel of its own, since another thread reads this one.
    fn ask_on(&self, (ours, theirs): (Channel, Channel), order: Order, paths: &[u8]) -> Result {
        match self.0.send_with(Message::Remount(order), paths, &[theirs.as_fd()]) {
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(Errno::SRCH),
            other => other?,
        }
        drop(theirs);
        match ours.receive() {
            Some(Message::Done(result)) => result,
            _ => Err(Errno::SRCH),
        }
    }
}
