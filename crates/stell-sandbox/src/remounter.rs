//! Asks init to change the mounts of a running sandbox.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;
use stell_base::paths::bytes;

use crate::channel::{Channel, Message};
use crate::sys::Result;

/// The way to init.
#[derive(Debug, Clone)]
pub struct Remounter(pub(crate) Arc<Channel>);

/// What init is to do about the copy at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Show,
    Withdraw,
    Probe,
}

impl Remounter {
    /// Makes `path` read-only, or hides it, unless something is mounted on it already.
    pub fn hold(&self, path: &Path, hides: bool) {
        // It fails only once the run is over.
        let _ = self.0.send_with(Message::Hold(hides), bytes(path), &[]);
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
        self.0.send_with(Message::Copy(order), paths, &[theirs.as_fd()]).or(Err(Errno::SRCH))?;
        drop(theirs);
        match ours.receive() {
            Some(Message::Noted) => Ok(()),
            Some(Message::StepFailed(_, errno)) => Err(errno),
            _ => Err(Errno::SRCH),
        }
    }
}
