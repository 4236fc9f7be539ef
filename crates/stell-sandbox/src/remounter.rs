//! Asks init to change the mounts of a running sandbox.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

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

    /// The answer comes on a channel of its own, since another thread reads this one.
    fn ask(&self, order: Order, paths: &[u8]) -> Result {
        let (ours, theirs) = Channel::pair()?;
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
