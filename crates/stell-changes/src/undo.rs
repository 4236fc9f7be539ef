//! Puts back what a run changed, through a journal of its own.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps};
use stell_policy::text::shown;
use stell_policy::{Context, Error, Result};

use crate::content::{self, path_of};
use crate::tree::{Tree, digest_of, meaning_of, set_mode};
use crate::{
    Change, Ending, Finished, Header, Intent, Journal, Kind, Refusal, Run, Scope, State, Status,
    Store, Summary,
};

/// A path that undo would take someone else's work from.
#[derive(Debug, Clone)]
pub struct Conflict {
    /// The path.
    pub path: PathBuf,
    /// What is wrong with it.
    pub reason: &'static str,
}

/// One path to put back.
struct Step {
    wanted: State,
    now: State,
}

/// An undo that has been worked out, and has not yet changed anything.
pub struct Undo<'a> {
    store: &'a Store,
    run: &'a Run,
    /// An earlier undo of the same run that was killed, and whose journal this one continues.
    interrupted: Option<Run>,
    steps: BTreeMap<PathBuf, Step>,
    /// What stands in the way. Carrying the undo out overrides these.
    pub conflicts: Vec<Conflict>,
}

impl<'a> Undo<'a> {
    /// Works out how to undo `run`, at and beneath the paths in `only` if there are any.
    pub fn plan(store: &'a Store, run: &'a Run, only: &[PathBuf]) -> Result<Self> {
        let header = &run.summary.header;
        let mut later = store.list().flatten().take_while(|other| other.header.id != header.id);
        let is_interrupted = |other: &Summary| {
            other.header.undoes.as_ref() == Some(&header.id) && other.ending.is_none()
        };
        let interrupted =
            later.find(is_interrupted).map(|other| store.await_end(other)).transpose()?;
        if interrupted.as_ref().is_some_and(|other| other.status == Status::Running) {
            return Err(Error::new(format!("run {} is being undone right now", header.id))
                .with_hint("wait for that to end"));
        }
        let interrupted = interrupted
            .filter(|other| other.ending.is_none())
            .map(|other| store.load(other))
            .transpose()?;
        let mut undo =
            Self { store, run, interrupted, steps: BTreeMap::new(), conflicts: Vec::new() };

        let tree = &mut Tree::default();
        let chosen = |change: &&Change| {
            only.is_empty() || only.iter().any(|path| change.path.starts_with(path))
        };
        for change in run.changes.iter().filter(chosen) {
            undo.consider(tree, change).on("read", &change.path)?;
        }
        undo.spare_shared_folders(tree).step("list the run's new folders")?;
        undo.add_missing_folders(tree).step("find the folders to restore into")?;
        undo.conflicts.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(undo)
    }

    /// How many paths it would change.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether there is nothing to do, not even an interrupted undo to close.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.interrupted.is_none()
    }

    fn change(&self, path: &Path) -> Option<&'a Change> {
        let changes = &self.run.changes;
        changes
            .binary_search_by(|change| change.path.as_path().cmp(path))
            .ok()
            .map(|at| &changes[at])
    }

    fn consider(&mut self, tree: &mut Tree, change: &Change) -> io::Result<()> {
        let (header, path) = (&self.run.summary.header, &change.path);
        let (now, mut wanted) = (tree.read(path, header)?, change.before.clone());
        // Half of it may have been written when the earlier undo was killed.
        let begun = self.interrupted.as_ref().is_some_and(|earlier| earlier.touched.contains(path));
        let resumed = begun
            && (now.kind != Kind::File
                || now.is_same(&change.after)
                || self.is_start_of(tree, path, &wanted)?);
        if let Some(objects) = header.object_store(path) {
            // Objects never change, and the user may have tagged a commit that the run made.
            let is_new_repo =
                self.change(objects).is_some_and(|store| store.before.kind == Kind::Missing);
            let needless = if wanted.kind == Kind::Missing {
                !is_new_repo
            } else {
                now.kind != Kind::Missing && !now.is_same(&change.after)
            };
            if needless && !resumed {
                return Ok(());
            }
        }
        if let Some(number) = wanted.content.filter(|_| now.kind == Kind::File) {
            wanted.digest =
                Some(meaning_of(content::open(&self.run.kept, number)?, header.is_index(path))?);
        }
        let relink = wanted.kind == Kind::File
            && wanted.inode.links > 1
            && wanted.inode.id != now.inode.id
            && now.is_same(&change.after);
        if now.is_same(&wanted) && !relink {
            return Ok(());
        }
        if !resumed && (change.foreign || !now.is_same(&change.after)) {
            let reason = if change.foreign && now.is_same(&change.after) {
                "someone else changed it too"
            } else {
                "changed since the run"
            };
            self.conflicts.push(Conflict { path: path.clone(), reason });
        }
        self.steps.insert(path.clone(), Step { wanted, now });
        Ok(())
    }

    fn is_start_of(&self, tree: &mut Tree, path: &Path, wanted: &State) -> io::Result<bool> {
        let Some(number) = wanted.content else { return Ok(false) };
        let file = tree.open(path, OFlags::RDONLY)?;
        let start = io::Read::take(content::open(&self.run.kept, number)?, file.metadata()?.len());
        Ok(digest_of(start)? == digest_of(file)?)
    }

    /// A folder that the run made stays if others have put something in it, unless a file needs its name.
    fn spare_shared_folders(&mut self, tree: &mut Tree) -> io::Result<()> {
        let goes = |step: &Step| step.now.kind == Kind::Folder && step.wanted.kind != Kind::Folder;
        let mut tops: Vec<PathBuf> = self
            .steps
            .iter()
            .filter(|(_, step)| goes(step))
            .map(|(path, _)| path.clone())
            .collect();
        tops.dedup_by(|inner, outer| inner.starts_with(outer));
        for top in tops {
            let in_the_way = self.steps[&top].wanted.kind != Kind::Missing;
            let strangers: Vec<PathBuf> = tree
                .descendants(&top)?
                .into_iter()
                .filter(|path| !self.steps.contains_key(path))
                .collect();
            for stranger in strangers {
                if in_the_way {
                    self.conflicts.push(Conflict {
                        path: stranger.clone(),
                        reason: "its folder must give way to a file",
                    });
                    self.steps.insert(
                        stranger.clone(),
                        Step { wanted: State::default(), now: tree.look(&stranger)? },
                    );
                    continue;
                }
                // A new repository that someone has since used, by tagging say, stays whole.
                let repo = stranger
                    .ancestors()
                    .find(|above| above.ends_with(".git") && above.starts_with(&top));
                if let Some(repo) = repo.filter(|repo| self.steps.contains_key(*repo)) {
                    self.steps.retain(|path, _| !path.starts_with(repo));
                }
                for above in stranger.ancestors().take_while(|above| above.starts_with(&top)) {
                    self.steps.remove(above);
                }
            }
        }
        Ok(())
    }

    /// What is restored needs its folder, even if that was not asked for or has gone since.
    fn add_missing_folders(&mut self, tree: &mut Tree) -> io::Result<()> {
        let restored = self.steps.iter().filter(|(_, step)| step.wanted.kind != Kind::Missing);
        let mut folders: Vec<PathBuf> =
            restored.filter_map(|(path, _)| path.parent()).map(Into::into).collect();
        folders.dedup();
        while let Some(folder) = folders.pop() {
            if folder.parent().is_none() || self.steps.contains_key(&folder) {
                continue;
            }
            let now = tree.read(&folder, &self.run.summary.header)?;
            if now.kind == Kind::Folder {
                continue;
            }
            let change = self.change(&folder).filter(|change| change.before.kind == Kind::Folder);
            if !change.is_some_and(|change| now.is_same(&change.after)) {
                self.conflicts.push(Conflict {
                    path: folder.clone(),
                    reason: "this folder has gone since the run",
                });
            }
            let wanted = change
                .map_or(State { kind: Kind::Folder, mode: 0o755, ..State::default() }, |change| {
                    change.before.clone()
                });
            folders.extend(folder.parent().map(Into::into));
            self.steps.insert(folder, Step { wanted, now });
        }
        Ok(())
    }

    /// Carries it out as the run in `header`. `progress` is called once for each path.
    pub fn carry_out(
        self,
        mut header: Header,
        progress: impl FnMut(),
    ) -> Result<(Header, Finished)> {
        header.undoes = Some(self.run.summary.header.id.clone());
        header.git_dirs.clone_from(&self.run.summary.header.git_dirs);
        // Refusing to undo for want of room to redo would lose the older state for the newer.
        let scope = Scope { max_size: u64::MAX / 2, ..Scope::default() };
        let reopened = self
            .interrupted
            .as_ref()
            .map(|earlier| self.store.reopen(&earlier.summary, scope.clone()));
        let mut journal = match reopened.transpose().step("reopen the interrupted undo")?.flatten()
        {
            Some((journal, _)) => journal,
            None => self.store.begin(header, scope)?,
        };
        self.interrupted
            .iter()
            .flat_map(|earlier| &earlier.touched)
            .for_each(|path| journal.adopt(path));

        let mut restorer =
            Restorer { tree: Tree::default(), kept: &self.run.kept, restored: HashMap::new() };
        let done = restorer.all(&mut journal, &self.steps, progress);
        drop(restorer);
        // On failure the journal stays open-ended, so that the next attempt continues it.
        done.map_err(|error| {
            error.with_hint("nothing is lost; once that is mended, repeat the undo")
        })?;
        let header = journal.header.clone();
        let ending = Ending { exit_code: Some(0), ..Ending::default() };
        Ok((header, journal.finish(ending, |_| None).step("end the undo's journal")?))
    }
}

struct Restorer<'a> {
    tree: Tree,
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

impl Restorer<'_> {
    fn all(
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
        let number =
            wanted.content.ok_or_else(|| io::Error::other("its old content is not on record"))?;
        if wanted.inode.links > 1 && !step.in_place() && self.relink(path, wanted, number)? {
            return Ok(());
        }
        let mut source = content::open(self.kept, number)?;
        let mut file = if step.in_place() {
            // The kept content may itself be a link to this very file, whose mode alone changed.
            if step.now.digest == wanted.digest {
                return set_mode(self.tree.open(path, OFlags::RDONLY)?, wanted.mode);
            }
            self.tree.open(path, OFlags::WRONLY | OFlags::TRUNC)?
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(self.tree.within(path, |folder, name| {
                Ok(rustix::fs::openat(folder, name, flags, Mode::RUSR)?)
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
