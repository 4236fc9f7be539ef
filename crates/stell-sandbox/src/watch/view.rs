//! Resolves a path as a sandboxed thread would.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use stell_base::mounts::Mounts;
use stell_base::paths::{MAX_LINKS, bytes, from_bytes};
use stell_plan::{Plan, Syscalls};

use super::Place;
use crate::sys::Result;

const REFERENCE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(super) struct View {
    pub proc: ProcFolder,
    /// The sandbox's root. It is the same for every thread, unless they can make mounts.
    root: Option<OwnedFd>,
    /// If they can: the folders whose changes are kept, which may then appear anywhere.
    movable: Option<Vec<PathBuf>>,
}

/// The `/proc` folder of the last thread that called, kept open since the next call is usually its too.
#[derive(Default)]
pub(super) struct ProcFolder(Option<(u32, OwnedFd)>);

impl ProcFolder {
    fn with<T>(&mut self, thread: u32, act: impl Fn(&OwnedFd) -> Result<T>) -> Result<T> {
        // If that thread has gone and another has its id, the old folder just fails.
        if let Some((last, folder)) = &self.0
            && *last == thread
            && let Ok(done) = act(folder)
        {
            return Ok(done);
        }
        let folder = rustix::fs::open(format!("/proc/{thread}"), REFERENCE, Mode::empty())?;
        act(&self.0.insert((thread, folder)).1)
    }

    /// The path that the link `name` stands for. `None` if it is no file's.
    pub(super) fn path_of(&mut self, thread: u32, name: &str) -> Result<Option<PathBuf>> {
        let text = self.with(thread, |folder| rustix::fs::readlinkat(folder, name, Vec::new()))?;
        Ok(Some(PathBuf::from(OsString::from_vec(text.into_bytes())))
            .filter(|path| path.is_absolute()))
    }

    /// Whether `fd` is open for writing, which its link shows in its own mode.
    pub(super) fn is_writable(&mut self, thread: u32, fd: i32) -> Result<bool> {
        let name = format!("fd/{fd}");
        let link = self
            .with(thread, |folder| rustix::fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW))?;
        Ok(link.st_mode & 0o200 != 0)
    }
}

impl View {
    pub(super) fn new(plan: &Plan) -> Self {
        let movable =
            if plan.syscalls == Syscalls::Nested { Some(plan.kept.clone()) } else { None };
        Self { proc: ProcFolder::default(), root: None, movable }
    }

    /// Where the absolute `path` leads. `None` if it is to a pipe or the like.
    pub(super) fn resolve(
        &mut self,
        thread: u32,
        path: &Path,
        follow: bool,
    ) -> Result<Option<Place>> {
        let root = match self.root.take().filter(|_| self.movable.is_none()) {
            Some(root) => root,
            None => rustix::fs::open(format!("/proc/{thread}/root"), REFERENCE, Mode::empty())?,
        };
        let root = self.root.insert(root);
        let place = match resolve_plain(root, path, follow)? {
            Some(place) => Some(place),
            None => resolve_links(root, thread, path, follow)?,
        };
        Ok(place.map(|place| Place {
            path: self.on_host(thread, &place.path).unwrap_or(place.path),
            ..place
        }))
    }

    /// The host's name for `path`, which a nested sandbox may have mounted somewhere else.
    fn on_host(&self, thread: u32, path: &Path) -> Option<PathBuf> {
        let kept = self.movable.as_ref()?;
        let theirs = Mounts::parse(&std::fs::read(format!("/proc/{thread}/mountinfo")).ok()?);
        theirs
            .translate(path, &Mounts::read().ok()?)
            .find(|path| kept.iter().any(|top| path.starts_with(top)))
    }
}

/// Nearly every path has no link and no `..` in it, and takes one call to confirm that.
fn resolve_plain(root: &OwnedFd, path: &Path, follow: bool) -> Result<Option<Place>> {
    let mut clean = Vec::with_capacity(bytes(path).len());
    for name in bytes(path).split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => return Ok(None),
            _ => {
                clean.push(b'/');
                clean.extend_from_slice(name);
            }
        }
    }
    let path = from_bytes(if clean.is_empty() { b"/" } else { &clean });
    let flags = if follow { REFERENCE } else { REFERENCE | OFlags::NOFOLLOW };
    let kind = match rustix::fs::openat2(
        root,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
    ) {
        Ok(found) => Some(FileType::from_raw_mode(rustix::fs::fstat(found)?.st_mode)),
        Err(Errno::NOENT) => None,
        Err(Errno::ACCESS) => Some(FileType::Unknown),
        Err(Errno::LOOP | Errno::AGAIN) => return Ok(None),
        Err(errno) => return Err(errno),
    };
    Ok(Some(Place { path: path.into(), kind, by_descriptor: false }))
}

/// Walks `path` one name at a time, as the kernel would for `thread`.
fn resolve_links(root: &OwnedFd, thread: u32, path: &Path, follow: bool) -> Result<Option<Place>> {
    let names = |path: &Path| -> VecDeque<OsString> {
        path.iter().filter(|name| *name != ".").map(Into::into).collect()
    };
    let mut place =
        Place { path: "/".into(), kind: Some(FileType::Directory), by_descriptor: false };
    let mut rest = names(path);
    let mut links = 0;
    while let Some(name) = rest.pop_front() {
        if name == "/" || name == ".." {
            place.kind.ok_or(Errno::NOENT)?;
            place.path =
                place.path.parent().filter(|_| name == "..").unwrap_or("/".as_ref()).into();
            place.kind = Some(FileType::Directory);
            continue;
        }
        place.path.push(name);
        let relative = from_bytes(&bytes(&place.path)[1..]);
        // Here `self` would be the watcher.
        let target = if matches!(bytes(relative), b"proc/self" | b"proc/thread-self") {
            let own = match rest.front().and_then(|name| name.to_str()) {
                Some("fd") if rest.len() > 1 => {
                    format!("fd/{}", rest.drain(..2).next_back().unwrap_or_default().display())
                }
                Some("cwd" | "root") => rest.pop_front().unwrap_or_default().display().to_string(),
                _ => return Ok(None),
            };
            place.by_descriptor = rest.is_empty();
            let Some(target) = ProcFolder::default().path_of(thread, &own)? else {
                return Ok(None);
            };
            target
        } else {
            place.kind = match rustix::fs::statat(root, relative, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) => Some(FileType::from_raw_mode(found.st_mode)),
                Err(Errno::NOENT) => None,
                Err(Errno::ACCESS) => Some(FileType::Unknown),
                Err(errno) => return Err(errno),
            };
            if place.kind != Some(FileType::Symlink) || rest.is_empty() && !follow {
                continue;
            }
            from_bytes(rustix::fs::readlinkat(root, relative, Vec::new())?.as_bytes()).into()
        };
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        // The link's text takes the place of its name.
        place.path.pop();
        place.kind = Some(FileType::Directory);
        rest = names(&target).into_iter().chain(rest).collect();
    }
    Ok(Some(place))
}
