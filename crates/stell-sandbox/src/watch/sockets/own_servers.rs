//! Tells the Unix sockets that the run has bound from those of the host.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use stell_plan::{Plan, Right};

use crate::sys::Result;
use crate::watch::caller::{REFERENCE, identity, own_path};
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
    pub(super) fn address_of(&self, found: &Found) -> Result<SocketAddrUnix> {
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
    pub(super) fn alias(&self, name: &[u8]) -> Result<SocketAddrUnix> {
        let prefix = format!("stell-{:016x}-", self.key.hash_one(()));
        if name.starts_with(prefix.as_bytes()) {
            return SocketAddrUnix::new_abstract_name(name);
        }
        let alias = format!("{prefix}{:016x}", self.key.hash_one(name));
        SocketAddrUnix::new_abstract_name(alias.as_bytes())
    }
}
