//! Reaches paths that a command had its way with. No link is followed, and a folder or file whose
//! owner has been locked out of it is opened up for just as long as it takes.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use stell_base::paths::from_bytes;
use stell_base::text::digest_of;
use stell_git::Index;

use crate::record::Inode;
use crate::{Header, Kind, State, Text};

const REFERENCE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Dropping it puts back every mode that it loosened.
#[derive(Default)]
pub(crate) struct Tree {
    last: Option<(PathBuf, Rc<OwnedFd>)>,
    /// Folders in the order in which they were loosened, with their own modes.
    loosened: Vec<(PathBuf, u32)>,
    /// If set, no folder is opened up, and this says whether one would have been.
    refused: Option<bool>,
}

/// Changes the mode of an open file that need not be open for reading.
pub(crate) fn set_mode(file: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::chmod(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()), Mode::from(mode))?)
}

/// Opens the regular file `name`, whatever its mode, if it is this user's.
pub(crate) fn open_file(folder: impl AsFd, name: &OsStr, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::openat(&folder, name, flags, Mode::empty()) {
        Err(Errno::ACCESS) => {
            let file = rustix::fs::openat(&folder, name, REFERENCE, Mode::empty())?;
            let mode = rustix::fs::fstat(&file)?.st_mode & 0o7777;
            set_mode(&file, mode | 0o600).map_err(|_| Errno::ACCESS)?;
            let opened = rustix::fs::openat(&folder, name, flags, Mode::empty());
            set_mode(&file, mode)?;
            Ok(opened?.into())
        }
        other => Ok(other?.into()),
    }
}

/// [`digest_of`], or for git's index a digest of what it stages.
pub(crate) fn meaning_of(file: File, is_index: bool) -> io::Result<String> {
    let staged =
        || Index::read_file(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), &|_| true);
    match is_index.then(staged).flatten() {
        Some(index) => Ok(format!("index:{}", index.digest())),
        None => digest_of(file),
    }
}

impl Tree {
    /// One that opens up no folder.
    pub(crate) fn timid() -> Self {
        Self { last: None, loosened: Vec::new(), refused: Some(false) }
    }

    pub(crate) fn was_refused(&self) -> bool {
        self.refused == Some(true)
    }

    /// The folder that `path` is in, and its name there.
    pub(crate) fn parent<'a>(&mut self, path: &'a Path) -> io::Result<(Rc<OwnedFd>, &'a OsStr)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.folder(folder)?, name))
    }

    fn folder(&mut self, folder: &Path) -> io::Result<Rc<OwnedFd>> {
        if let Some((_, open)) =
            self.last.as_ref().filter(|(last, _)| last.as_os_str() == folder.as_os_str())
        {
            return Ok(open.clone());
        }
        let flags = REFERENCE | OFlags::DIRECTORY;
        let open =
            match rustix::fs::openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
            {
                // Go one name at a time, past a locked folder or beyond the longest path.
                Err(Errno::ACCESS | Errno::NAMETOOLONG) => self.within(folder, |above, name| {
                    Ok(rustix::fs::openat(above, name, flags, Mode::empty())?)
                })?,
                other => other?,
            };
        Ok(self.last.insert((folder.into(), Rc::new(open))).1.clone())
    }

    /// Calls `act` on the entry at `path`, and again with its folder opened up if that refuses.
    pub(crate) fn within<T>(
        &mut self,
        path: &Path,
        act: impl Fn(&OwnedFd, &OsStr) -> io::Result<T>,
    ) -> io::Result<T> {
        let (folder, name) = self.parent(path)?;
        match act(&folder, name) {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && self.loosen(path.parent().unwrap_or(path), &folder) =>
            {
                act(&folder, name)
            }
            other => other,
        }
    }

    fn loosen(&mut self, path: &Path, folder: &OwnedFd) -> bool {
        if let Some(refused) = &mut self.refused {
            *refused = true;
            return false;
        }
        let Ok(mode) = rustix::fs::fstat(folder).map(|stat| stat.st_mode & 0o7777) else {
            return false;
        };
        let loosened = mode & 0o700 != 0o700 && set_mode(folder, mode | 0o700).is_ok();
        self.loosened.extend(loosened.then(|| (path.into(), mode)));
        loosened
    }

    /// Forgets the open folder, which has been removed or replaced.
    pub(crate) fn forget(&mut self, removed: &Path) {
        self.last = None;
        self.loosened.retain(|(folder, _)| folder != removed);
    }

    /// What is at `path`, without reading a file's content.
    pub(crate) fn look(&mut self, path: &Path) -> io::Result<State> {
        let stat = match self.within(path, |folder, name| {
            Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
        }) {
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG)
                ) =>
            {
                return Ok(State::default());
            }
            other => other?,
        };
        #[allow(
            clippy::unnecessary_cast,
            reason = "the fields' types differ between architectures"
        )]
        let inode = Inode {
            id: (stat.st_dev, stat.st_ino),
            links: stat.st_nlink as u64,
            owner: (stat.st_uid, stat.st_gid),
            modified: (stat.st_mtime, stat.st_mtime_nsec as i64),
            changed: (stat.st_ctime, stat.st_ctime_nsec as i64),
        };
        let mut state = State { mode: stat.st_mode & 0o7777, inode, ..State::default() };
        state.kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link,
            FileType::Fifo => Kind::Pipe,
            _ => Kind::Socket,
        };
        match state.kind {
            Kind::File => state.size = stat.st_size as u64,
            Kind::Folder => {
                state.mode = self
                    .loosened
                    .iter()
                    .find(|(folder, _)| folder == path)
                    .map_or(state.mode, |(_, own)| *own)
            }
            Kind::Link => {
                let text = self
                    .within(path, |folder, name| Ok(rustix::fs::readlinkat(folder, name, [])?))?;
                state.target = Text(from_bytes(text.as_bytes()).into());
            }
            _ => {}
        }
        Ok(state)
    }

    pub(crate) fn open(&mut self, path: &Path, access: OFlags) -> io::Result<File> {
        self.within(path, |folder, name| open_file(folder, name, access))
    }

    /// [`Tree::look`], with a file's digest.
    pub(crate) fn read(&mut self, path: &Path, header: &Header) -> io::Result<State> {
        let mut state = self.look(path)?;
        if state.kind == Kind::File {
            state.digest =
                Some(meaning_of(self.open(path, OFlags::RDONLY)?, header.is_index(path))?);
        }
        Ok(state)
    }

    /// Every path beneath the folder `top`, each folder before its entries.
    pub(crate) fn descendants(&mut self, top: &Path) -> io::Result<Vec<PathBuf>> {
        let (mut found, mut todo) = (Vec::new(), vec![top.to_owned()]);
        while let Some(folder) = todo.pop() {
            let listing = self.within(&folder.join("entry"), |open, _| {
                Ok(rustix::fs::openat(
                    open,
                    ".",
                    OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
                    Mode::empty(),
                )?)
            });
            for entry in Dir::new(listing?)? {
                let entry = entry?;
                let name = entry.file_name().to_bytes();
                if name != b"." && name != b".." {
                    let (path, kind) = (folder.join(from_bytes(name)), entry.file_type());
                    let is_folder = kind == FileType::Directory
                        || kind == FileType::Unknown && self.look(&path)?.kind == Kind::Folder;
                    todo.extend(is_folder.then(|| path.clone()));
                    found.push(path);
                }
            }
        }
        Ok(found)
    }

    /// Gives the folder at `path` a mode of its own, which it keeps.
    pub(crate) fn set_folder_mode(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        set_mode(self.folder(path)?, mode)?;
        self.loosened.retain(|(folder, _)| folder != path);
        Ok(())
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // Deepest first, since a folder that is locked again shuts out what is beneath it.
        while let Some((folder, mode)) = self.loosened.iter().max().cloned() {
            if self.set_folder_mode(&folder, mode).is_err() {
                self.forget(&folder);
            }
        }
    }
}

impl State {
    /// Whether the two are the same to a user. Both must have their digests.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (self.kind, self.mode, &self.target, &self.digest)
            == (other.kind, other.mode, &other.target, &other.digest)
    }
}
