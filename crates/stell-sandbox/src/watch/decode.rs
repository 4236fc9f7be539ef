//! Turns a waiting call into what it is about to do.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::io::Errno;
use stell_base::paths::from_bytes;

use super::view::View;
use super::{Action, Place};
use crate::seccomp::watched::{Follow, Form, PathArg};
use crate::sys::{self, Result};

const PATH_MAX: usize = 4096;

pub(super) struct Waiting<'a> {
    pub thread: u32,
    pub args: [u64; 6],
    pub view: &'a mut View,
}

impl Waiting<'_> {
    /// `None` if it does nothing of interest.
    pub(super) fn decode(&mut self, form: Form) -> Result<Option<Action>> {
        let make = |kind| move |place| Action::Make(place, kind);
        Ok(match form {
            Form::Open(path, flags) => self.open(path, self.args[flags] as i32)?,
            Form::OpenHow(path, how) => {
                let mut flags = [0; 4];
                sys::read_memory(self.thread, self.args[how], &mut flags)?;
                self.open(path, i32::from_ne_bytes(flags))?
            }
            Form::Creat(path) => self.open(path, libc::O_WRONLY | libc::O_CREAT)?,
            Form::Truncate(path) => self.open(path, libc::O_WRONLY)?,
            Form::Remove(path) => self.place(path)?.map(Action::Remove),
            Form::Folder(path) => self.place(path)?.map(make(FileType::Directory)),
            Form::Node(path) => self.place(path)?.map(make(FileType::Fifo)),
            Form::Symlink(path) => self.place(path)?.map(make(FileType::Symlink)),
            Form::Rename(from, to, flags) => {
                let flags = flags.map_or(0, |at| self.args[at] as u32);
                let from = self.place(from)?;
                let to = self.place(to)?;
                let (Some(from), Some(to)) = (from, to) else { return Ok(None) };
                let is_taken = to.kind.is_some_and(|kind| kind != FileType::Unknown);
                if is_taken && flags & libc::RENAME_NOREPLACE != 0 {
                    // The kernel will refuse it, so nothing changes.
                    return Ok(None);
                }
                Some(Action::Rename { from, to, swaps: flags & libc::RENAME_EXCHANGE != 0 })
            }
            Form::Link(from, to) => {
                let from = self.place(from)?.filter(|from| from.kind.is_some());
                self.place(to)?.map(|to| match from {
                    Some(from) => Action::Link { from, to },
                    // A file from `O_TMPFILE` has no name yet.
                    None => Action::Make(to, FileType::RegularFile),
                })
            }
            // The watcher saw this descriptor opened, and has dealt with its file already.
            Form::Mode(PathArg { text: None, .. }) | Form::Metadata(PathArg { text: None, .. })
                if self.view.proc.is_writable(self.thread, self.args[0] as i32)? =>
            {
                None
            }
            Form::Mode(path) => self.place(path)?.map(Action::Mode),
            Form::Metadata(path) => self.place(path)?.map(Action::Metadata),
            Form::Execute(path) => self.place(path)?.map(Action::Execute),
            Form::Bind => self
                .socket(make(FileType::Socket), false)?
                .filter(|action| matches!(action, Action::Make(..))),
            Form::Connect => self.socket(Action::ConnectPath, true)?,
        })
    }

    fn open(&mut self, path: PathArg, flags: i32) -> Result<Option<Action>> {
        let has = |flag| flags & flag == flag;
        if has(libc::O_PATH) || has(libc::O_TMPFILE) {
            return Ok(None);
        }
        let exclusive = has(libc::O_CREAT | libc::O_EXCL);
        let follow =
            if exclusive || has(libc::O_NOFOLLOW) { Follow::Never } else { Follow::Always };
        let writes = flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC) != 0;
        Ok(self.place(PathArg { follow, ..path })?.map(|place| match place.kind {
            None | Some(FileType::Unknown) if exclusive => {
                Action::Make(place, FileType::RegularFile)
            }
            None if has(libc::O_CREAT) => Action::Make(place, FileType::RegularFile),
            _ if writes && !exclusive => Action::Write(place),
            _ => Action::Read(place),
        }))
    }

    fn place(&mut self, arg: PathArg) -> Result<Option<Place>> {
        let has = |at: usize, flag: i32| self.args[at] as i32 & flag != 0;
        let follow = match arg.follow {
            Follow::Always => true,
            Follow::Never => false,
            Follow::Unless(flags) => !has(flags, libc::AT_SYMLINK_NOFOLLOW),
            Follow::If(flags) => has(flags, libc::AT_SYMLINK_FOLLOW),
        };
        let address = arg.text.map(|at| self.args[at]).filter(|address| *address != 0);
        let text = address.map(|address| self.text(address)).transpose()?.unwrap_or_default();
        let base = arg.base.map(|at| self.args[at] as i32).filter(|fd| *fd != libc::AT_FDCWD);
        self.resolve(base, text, follow)
    }

    fn resolve(&mut self, base: Option<i32>, text: PathBuf, follow: bool) -> Result<Option<Place>> {
        let by_descriptor = text.as_os_str().is_empty();
        let base = match base {
            _ if text.is_absolute() => Some(PathBuf::new()),
            Some(fd) => self.view.proc.path_of(self.thread, &format!("fd/{fd}"))?,
            None if by_descriptor => None,
            None => self.view.proc.path_of(self.thread, "cwd")?,
        };
        let Some(base) = base else { return Ok(None) };
        let place = self.view.resolve(self.thread, &base.join(text), follow && !by_descriptor)?;
        Ok(place
            .map(|place| Place { by_descriptor: place.by_descriptor || by_descriptor, ..place }))
    }

    fn text(&self, address: u64) -> Result<PathBuf> {
        // Most paths are short, and the cost grows with what is asked for.
        let mut short = [0; 256];
        let read = |buffer: &mut [u8]| {
            let length = sys::read_memory(self.thread, address, buffer)?;
            let end = buffer[..length].iter().position(|byte| *byte == 0);
            end.map(|end| from_bytes(&buffer[..end]).to_owned()).ok_or(Errno::NAMETOOLONG)
        };
        read(&mut short).or_else(|_| read(&mut vec![0; PATH_MAX]))
    }

    /// The address in the second and third arguments.
    fn socket(
        &mut self,
        by_path: impl Fn(Place) -> Action,
        follow: bool,
    ) -> Result<Option<Action>> {
        let mut address = [0; 128];
        let length = (self.args[2] as u32 as usize).min(address.len() - 1);
        sys::read_memory(self.thread, self.args[1], &mut address[..length])?;
        // In a `sockaddr` the family comes first, and then for IP the port.
        let port = u16::from_be_bytes([address[2], address[3]]);
        let to =
            |ip: Option<IpAddr>| ip.map(|ip| Action::ConnectAddress(SocketAddr::new(ip, port)));
        Ok(match i32::from(u16::from_ne_bytes([address[0], address[1]])) {
            libc::AF_INET => to(address[4..].first_chunk::<4>().map(|octets| (*octets).into())),
            libc::AF_INET6 => to(address[8..].first_chunk::<16>().map(|octets| (*octets).into())),
            libc::AF_UNIX => {
                let name = address[2..].split(|byte| *byte == 0).next().unwrap_or_default();
                self.resolve(None, from_bytes(name).into(), follow)?.map(by_path)
            }
            _ => None,
        })
    }
}
