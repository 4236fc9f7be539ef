//! Binds the caller's Unix socket to a path.
//!
//! `bind` takes no folder to start from, and the socket keeps its path as it was spelled. So a child
//! process stands where the caller stands, and makes the call.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};

use stell_base::paths::bytes;

use super::Place;
use super::broker::Errand;
use super::caller::Base;
use super::found::{Entry, Found};
use crate::channel::{Channel, Message};
use crate::steps::drop_capabilities;
use crate::sys::{self, Result, SignalSet};

impl Errand<'_> {
    /// `text` is the path as the caller spelled it.
    pub(super) fn bind(&mut self, found: &Found, socket: i32, text: &Path) -> Result {
        let entry = match self.free_entry(found) {
            Err(Errno::EXIST) => return Err(Errno::ADDRINUSE),
            other => other?,
        };
        if entry.is_doomed || bytes(entry.name.as_ref()).ends_with(b"/") {
            return Err(Errno::NOENT);
        }
        let (start, address) = self.spelling(entry, text)?;
        let umask = Mode::from_bits_retain(self.caller.status()?.umask()?);
        let process = self.caller.process()?;
        let socket = self.caller.share(socket)?;
        let rulesets = self.broker.inner.rulesets_of(self.caller.thread)?;
        let has_mounts = self.broker.has_mounts;
        in_child(|| {
            if has_mounts {
                let namespaces = ThreadNameSpaceType::USER | ThreadNameSpaceType::MOUNT;
                move_into_thread_name_spaces(process.as_fd(), namespaces)?;
            }
            drop_capabilities()?;
            rulesets.enforce()?;
            rustix::process::fchdir(&start)?;
            rustix::process::umask(umask);
            rustix::net::bind(&socket, &address)
        })
    }

    /// A working folder, and a path from it that leads to `entry` whatever the command does meanwhile.
    /// Only the broker can change the folders above a brokered path, but a link may lie anywhere.
    fn spelling(&mut self, entry: &Entry, text: &Path) -> Result<(OwnedFd, SocketAddrUnix)> {
        let folder = rustix::io::fcntl_dupfd_cloexec(&entry.folder, 0)?;
        if entry.is_plain && text.is_absolute() {
            return Ok((folder, SocketAddrUnix::new(text)?));
        }
        if entry.is_plain {
            // Another thread may have changed the working folder since the path was resolved.
            let start = self.caller.open_base(Base::WorkingFolder)?;
            if let Found::File(Place { path, .. }, start) = self.view.name(self.caller, start)?
                && path.join(text) == entry.place.path
                && self.broker.areas.covers(&path)
            {
                return Ok((start, SocketAddrUnix::new(text)?));
            }
        }
        // The whole path is of more use to whoever asks the socket for its name.
        let path = &entry.place.path;
        let whole = self
            .view
            .open(self.caller, path.parent().unwrap_or(path), OFlags::empty())
            .and_then(|_| SocketAddrUnix::new(path));
        Ok((folder, whole.or_else(|_| SocketAddrUnix::new(&entry.name))?))
    }
}

/// `act` must not allocate.
fn in_child(act: impl FnOnce() -> Result) -> Result {
    let (ours, theirs) = Channel::pair()?;
    let mask = SignalSet::all().block();
    let child = sys::fork(0, || {
        theirs.send(act().map_or_else(Message::ForkFailed, |()| Message::Started));
        0
    });
    mask.install();
    drop(theirs);
    let child = child?;
    let answer = ours.receive();
    child.reap();
    match answer {
        Some(Message::Started) => Ok(()),
        Some(Message::ForkFailed(errno)) => Err(errno),
        _ => Err(Errno::IO),
    }
}
