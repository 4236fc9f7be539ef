//! What a watched call is about to do, and who decides on it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::FileType;
use rustix::io::Errno;

/// A path that a call names, with links resolved as the caller sees them.
#[derive(Debug, Clone)]
pub struct Place {
    /// The absolute path.
    pub path: PathBuf,
    /// What is there. `Unknown` if a folder on the way is closed.
    pub kind: Option<FileType>,
    /// Whether it was named by a descriptor that the caller already has.
    pub by_descriptor: bool,
}

/// What a call is about to do.
#[derive(Debug, Clone)]
pub enum Action {
    /// Write to what is there.
    Write(Place),
    /// Make something of this type, unless something is there.
    Make(Place, FileType),
    /// Make a file with no name in this folder.
    MakeNameless(Place),
    /// Remove it.
    Remove(Place),
    /// Move it.
    Rename {
        /// The old name.
        from: Place,
        /// The new name.
        to: Place,
        /// Whether what is at `to` moves to `from`.
        swaps: bool,
    },
    /// Give it a second name.
    Link {
        /// The old name.
        from: Place,
        /// The new name.
        to: Place,
    },
    /// Change its mode.
    Mode(Place),
    /// Change its owner, times or attributes.
    Metadata(Place),
    /// Read it.
    Read(Place),
    /// Execute it.
    Execute(Place),
    /// Connect to the Unix socket.
    ConnectPath(Place),
    /// Connect to the address.
    ConnectAddress(SocketAddr),
    /// Something that the watcher could not read, for this reason.
    Unreadable(Errno),
}

/// Decides on calls.
pub trait Observer {
    /// The error to refuse the call with, or `None` to let it go ahead.
    fn decide(&mut self, thread: u32, action: Action) -> Option<Errno>;
    /// How long no call may come before [`Observer::idle`] is called.
    fn patience(&self) -> Option<Duration>;
    /// Does a little work that can wait.
    fn idle(&mut self);
}
