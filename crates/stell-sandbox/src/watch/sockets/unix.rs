//! Unix sockets that lead only to the run's own servers.
//!
//! The command never holds one that could be connected. `socket` gives it one end of a pair, which
//! is connected for good. `bind` puts one in its place that already listens, and `connect` one that
//! is connected. So no call that is left to the kernel can reach a socket of the host.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use stell_plan::{Plan, Right};

use super::slot::Slot;
use crate::sys::Result;
use crate::watch::broker::{Errand, Reply};
use crate::watch::call::{Call, NewSocket};
use crate::watch::caller::{REFERENCE, identity, own_path};
use crate::watch::delivery::hand_over;
use crate::watch::found::{Entry, Found};
use crate::watch::view::Stat;

/// Each holds a descriptor. An older server can no longer be reached.
const MOST_FILES: usize = 256;

/// The names that the run's Unix sockets have been bound to.
pub(in crate::watch) struct OwnServers {
    /// The socket files. While one is held open, no other file can get its inode.
    files: VecDeque<((u64, u64), OwnedFd)>,
    /// The folders that the command can change without the broker.
    private: Vec<PathBuf>,
    /// Drawn for this run, to give its abstract names a space of their own.
    key: RandomState,
}

impl OwnServers {
    pub(in crate::watch) fn new(plan: &Plan) -> Option<Self> {
        if !plan.fence.brokers_unix_sockets {
            return None;
        }
        let writable = plan.fence.rules.iter().filter(|(_, right)| *right == Right::Write);
        let private = writable.map(|(path, _)| path.clone()).collect();
        Some(Self { files: VecDeque::new(), private, key: RandomState::new() })
    }

    /// Whether the command has a right of its own to make a socket at `path`.
    pub(in crate::watch) fn is_private(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.private.iter().any(|top| folder.starts_with(top)))
    }

    /// Notes the socket that has just been bound at `entry`.
    pub(in crate::watch) fn add(&mut self, entry: &Entry) -> Result {
        let flags = REFERENCE | OFlags::NOFOLLOW;
        let file = rustix::fs::openat(&entry.folder, &entry.name, flags, Mode::empty())?;
        self.files.retain(|(_, file)| Stat::of(file).is_ok_and(|stat| stat.links > 0));
        if self.files.len() == MOST_FILES {
            self.files.pop_front();
        }
        self.files.push_back((identity(&file)?, file));
        Ok(())
    }

    /// The address of what has been `found`, if the run has bound it.
    fn address_of(&self, found: &Found) -> Result<SocketAddrUnix> {
        let (file, kind) = found.file()?;
        let wanted = identity(file)?;
        if kind != FileType::Socket || self.files.iter().all(|(own, _)| *own != wanted) {
            // It is what a socket that an earlier run has left behind would give.
            return Err(Errno::CONNREFUSED);
        }
        SocketAddrUnix::new(own_path(file))
    }

    /// What stands for the abstract `name` on the host. A socket reports that as its own name, so
    /// it stands for itself too.
    fn alias(&self, name: &[u8]) -> Result<SocketAddrUnix> {
        let prefix = format!("stell-{:016x}-", self.key.hash_one(()));
        if name.starts_with(prefix.as_bytes()) {
            return SocketAddrUnix::new_abstract_name(name);
        }
        let alias = format!("{prefix}{:016x}", self.key.hash_one(name));
        SocketAddrUnix::new_abstract_name(alias.as_bytes())
    }
}

/// The command's own `listen` then only sets the backlog.
pub(in crate::watch) fn listen(socket: &OwnedFd) -> Result {
    rustix::net::listen(socket, libc::SOMAXCONN)
}

impl Errand<'_> {
    fn own_servers(&self) -> Result<&OwnServers> {
        self.broker.own_servers.as_ref().ok_or(Errno::ACCESS)
    }

    /// Whether `call` connects to a socket file that the run has bound.
    pub(in crate::watch) fn is_to_own_server(&self, call: &Call) -> bool {
        let Call::ConnectPath(found) = call else { return false };
        self.own_servers().and_then(|own| own.address_of(found)).is_ok()
    }

    pub(in crate::watch) fn make_unix_socket(&mut self, new: &NewSocket) -> Result<Reply> {
        // A datagram can be sent to any path, connected or not.
        if ![SocketType::STREAM, SocketType::SEQPACKET].contains(&new.kind) {
            return Err(Errno::ACCESS);
        }
        let flags = new.flags | SocketFlags::CLOEXEC;
        let (socket, _) = rustix::net::socketpair(AddressFamily::UNIX, new.kind, flags, None)?;
        let number = hand_over(self.listener, self.notification, socket, new.descriptor_flags())?;
        Ok(Reply::Return(Ok(number)))
    }

    pub(in crate::watch) fn bind_abstract(&mut self, name: &[u8]) -> Result<Reply> {
        let slot = Slot::of(self.listener, self.notification)?;
        let socket = slot.new_unix_socket()?;
        rustix::net::bind(&socket, &self.own_servers()?.alias(name)?)?;
        listen(&socket)?;
        slot.fill(&socket, self.caller.share(slot.number).ok(), self.caller)?;
        Ok(Reply::Return(Ok(0)))
    }

    pub(in crate::watch) fn connect_abstract(&mut self, name: &[u8]) -> Result<Reply> {
        self.connect_unix(&self.own_servers()?.alias(name)?)
    }

    pub(in crate::watch) fn connect_path(&mut self, found: &Found) -> Result<Reply> {
        self.connect_unix(&self.own_servers()?.address_of(found)?)
    }

    fn connect_unix(&mut self, address: &SocketAddrUnix) -> Result<Reply> {
        let slot = Slot::of(self.listener, self.notification)?;
        let socket = slot.new_unix_socket()?;
        let rulesets = self.broker.inner.rulesets_of(self.caller.thread)?;
        match rulesets.apply_to(|| rustix::net::connect(&socket, address)) {
            // The backlog is full.
            Err(Errno::AGAIN) if slot.blocks() => return Ok(Reply::Later),
            other => other?,
        }
        slot.fill(&socket, self.caller.share(slot.number).ok(), self.caller)?;
        Ok(Reply::Return(Ok(0)))
    }
}
