//! Puts paths back, through a journal of its own.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps};
use stell_base::text::shown;
use stell_base::{Context, Error, Result};

use crate::content::{self, path_of};
use crate::tree::{Tree, set_mode};
use crate::{Intent, Journal, Kind, Refusal, State};

/// The mode of a file until it has been written in full. No git object has it.
pub(crate) const UNFINISHED: u32 = 0o600;

/// One path to put back.
pub(crate) struct Step {
    pub wanted: State,
    pub now: State,
    /// The file with the wanted content, if that is not kept under its number.
    pub source: Option<PathBuf>,
}

pub(crate) struct Restorer<'a> {
    tree: Tree,
    staged: Tree,
    kept: &'a Path,
    /// The first restored name of each file that had several.
    restored: HashMap<(u64, u64), PathBuf>,
}

impl Step {
    /// A file with other names is mended in place, which mends them too.
    fn in_place(&self) -> bool {
        let (now, wanted) = (&self.now, &self.wanted);
        now.kind == wanted.kind
            && (now.kind == Kind::Folder
                || now.kind == Kind::File
                    && wanted.inode.links > 1
                    && now.inode.id == wanted.inode.id)
    }
}

impl<'a> Restorer<'a> {
    /// `kept` is the folder with the run's old content, and `restored` the names to link to.
    pub(crate) fn new(kept: &'a Path, restored: HashMap<(u64, u64), PathBuf>) -> Self {
        Self { tree: Tree::default(), staged: Tree::default(), kept, restored }
    }

    pub(crate) fn all(
        &mut self,
        journal: &mut Journal,
        steps: &BTreeMap<PathBuf, Step>,
        mut progress: impl FnMut(),
    ) -> Result<()> {
        // Every old state is on record before the first change.
        for (path, step) in steps {
            let intent = match step.now.kind {
                Kind::Missing => Intent::Create,
                _ if step.in_place() => Intent::Write,
                _ => Intent::Remove,
            };
            journal.record(&mut self.tree, path, intent).map_err(|refusal| match refusal {
                Refusal::Failed(error) => {
                    Error::new(format!("cannot keep the present state of {}: {error}", shown(path)))
                }
                Refusal::Full => Error::new("there is no room to keep the present state"),
            })?;
            if step.in_place() && step.now.kind == Kind::File {
                self.restored.insert(step.wanted.inode.id, path.clone());
            }
        }
        for (path, step) in steps
            .iter()
            .rev()
            .filter(|(_, step)| step.now.kind != Kind::Missing && !step.in_place())
        {
            let flags =
                if step.now.kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            self.tree
                .within(path, |folder, name| Ok(rustix::fs::unlinkat(folder, name, flags)?))
                .on("remove", path)?;
            if step.now.kind == Kind::Folder {
                self.tree.forget(path);
            }
        }
        for (path, step) in steps {
            self.restore(path, step).on("restore", path)?;
            progress();
        }
        let mut folders = steps.iter().rev().filter(|(_, step)| step.wanted.kind == Kind::Folder);
        folders.try_for_each(|(path, step)| {
            self.tree.set_folder_mode(path, step.wanted.mode).on("restore the mode of", path)
        })
    }

    fn restore(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        let (wanted, tree) = (&step.wanted, &mut self.tree);
        let node = |kind| {
            move |folder: &_, name: &_| {
                Ok(rustix::fs::mknodat(folder, name, kind, Mode::empty(), 0)?)
            }
        };
        match wanted.kind {
            Kind::Missing => return Ok(()),
            Kind::File => return self.restore_file(path, step),
            Kind::Folder if step.in_place() => return Ok(()),
            Kind::Folder => tree
                .within(path, |folder, name| Ok(rustix::fs::mkdirat(folder, name, Mode::RWXU)?))?,
            Kind::Link => tree.within(path, |folder, name| {
                Ok(rustix::fs::symlinkat(&wanted.target.0, folder, name)?)
            })?,
            Kind::Pipe => tree.within(path, node(FileType::Fifo))?,
            Kind::Socket => tree.within(path, node(FileType::Socket))?,
        }
        let made = tree.within(path, |folder, name| {
            Ok(rustix::fs::openat(
                folder,
                name,
                OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )?)
        })?;
        give_back(&made, wanted);
        if matches!(wanted.kind, Kind::Pipe | Kind::Socket) {
            set_mode(made, wanted.mode)
        } else {
            Ok(())
        }
    }

    fn restore_file(&mut self, path: &Path, step: &Step) -> io::Result<()> {
        let wanted = &step.wanted;
        let mut source = match (&step.source, wanted.content) {
            (Some(source), _) => self.staged.open(source, OFlags::RDONLY)?,
            (_, None) => return Err(io::Error::other("its old content is not on record")),
            (_, Some(number))
                if wanted.inode.links > 1
                    && !step.in_place()
                    && self.relink(path, wanted, number)? =>
            {
                return Ok(());
            }
            (_, Some(number)) => content::open(self.kept, number)?,
        };
        let mut file = if step.in_place() {
            // The kept content may itself be a link to this very file, whose mode alone changed.
            if step.now.digest == wanted.digest {
                return set_mode(self.tree.open(path, OFlags::RDONLY)?, wanted.mode);
            }
            self.tree.open(path, OFlags::WRONLY | OFlags::TRUNC)?
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(self.tree.within(path, |folder, name| {
                Ok(rustix::fs::openat(folder, name, flags, Mode::from(UNFINISHED))?)
            })?)
        };
        io::copy(&mut source, &mut file)?;
        give_back(&file, wanted);
        // A file that the run edited gets a new time, or build tools would keep what they made of the edit.
        if step.now.kind == Kind::Missing {
            let time =
                Timespec { tv_sec: wanted.inode.modified.0, tv_nsec: wanted.inode.modified.1 };
            rustix::fs::futimens(
                &file,
                &Timestamps { last_access: time, last_modification: time },
            )?;
        }
        Ok(rustix::fs::fchmod(&file, Mode::from(wanted.mode))?)
    }

    /// Makes `path` one more name of the file that it was a name of, if that is still to be had.
    fn relink(&mut self, path: &Path, wanted: &State, number: u32) -> io::Result<bool> {
        let kept = path_of(self.kept, number);
        let linked = match self.restored.get(&wanted.inode.id) {
            Some(first) => {
                let (from, name) = self.tree.parent(first)?;
                self.tree.within(path, |folder, to| {
                    Ok(rustix::fs::linkat(&from, name, folder, to, AtFlags::empty())?)
                })
            }
            None if self
                .tree
                .look(&kept)
                .is_ok_and(|it| it.inode.id == wanted.inode.id && it.inode.links > 1) =>
            {
                self.tree.within(path, |folder, to| {
                    Ok(rustix::fs::linkat(CWD, &kept, folder, to, AtFlags::empty())?)
                })
            }
            None => Err(io::ErrorKind::NotFound.into()),
        };
        self.restored.entry(wanted.inode.id).or_insert_with(|| path.into());
        if linked.is_ok() {
            set_mode(self.tree.open(path, OFlags::RDONLY)?, wanted.mode)?;
        }
        Ok(linked.is_ok())
    }
}

/// Gives a restored entry its owner and group, as far as this user may.
fn give_back(made: impl rustix::fd::AsFd, wanted: &State) {
    use rustix::process::{Gid, Uid, getegid, geteuid};
    let (owner, group) = (Uid::from_raw(wanted.inode.owner.0), Gid::from_raw(wanted.inode.owner.1));
    if wanted.inode != <_>::default() && (owner, group) != (geteuid(), getegid()) {
        let _ = rustix::fs::chownat(made, "", Some(owner), Some(group), AtFlags::EMPTY_PATH);
    }
}
