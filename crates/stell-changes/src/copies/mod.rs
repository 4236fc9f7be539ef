//! A live run's private copies of files that the host obeys.
//!
//! A copy lies in the run's folder of staged changes, laid out as an overlay's upper layer is, and is
//! mounted on its path in the sandbox. What is left of the copies when the run ends is a [`Stage`].
//!
//! A mount can cover a name, but can neither make one nor take one away. So a new copy gets an empty
//! stand-in on the host, and what the command removes leaves the host until the run ends.

mod earlier;
mod host;
mod settle;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use stell_base::RunId;
use stell_plan::Overlay;

pub use settle::{Reviewer, Waits};

use crate::journal::Journal;
use crate::layers::source_in;
use crate::likeness::{Sharing, clone_entry, remove_tree};
use crate::loans::Loan;
use crate::stage::{Stage, base_of};
use crate::state::{FileId, Kind, State, Text};
use crate::store::Store;
use crate::tree::Tree;

use earlier::Earlier;

/// What puts copies in the command's view.
pub trait Screen: Send + Sync {
    /// Shows `source` at `path`. It is relative to the project's folder of staged changes.
    fn show(&self, source: &Path, path: &Path) -> io::Result<()>;
    /// Whether the command sees a copy at its path, and not only by a descriptor.
    fn mounts(&self) -> bool;
    /// Shows the host's file at `path` again.
    fn withdraw(&self, path: &Path);
    /// How the copy at `source` stands, which was shown at `path`.
    fn sight(&self, source: &Path, path: &Path) -> Sight;
}

/// How a copy stands in the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// Nothing has it open.
    Idle,
    /// Something has.
    InUse,
    /// Its mount has fallen off, since the host has replaced or removed what it was on.
    Lost,
}

/// A copy that the command sees: a file, a link, or a folder with all that is in it.
#[derive(Debug, Clone)]
struct Shown {
    /// This run's, or an earlier run's until this one changes it.
    source: PathBuf,
    /// What the host had there at the time.
    beneath: State,
}

/// One entry of a tree as the command sees it.
#[derive(Debug)]
pub struct Seen {
    /// Its path from the top of that tree.
    pub relative: PathBuf,
    /// Where it really is.
    pub source: PathBuf,
    /// What it is.
    pub kind: FileType,
}

/// The copies of one run.
pub struct Copies {
    store: Store,
    run: RunId,
    folder: PathBuf,
    roots: Vec<PathBuf>,
    /// What the stage is begun with, once there is a first copy.
    terms: serde_json::Value,
    has_stage: bool,
    screen: Option<Box<dyn Screen>>,
    shown: BTreeMap<PathBuf, Shown>,
    /// What waits from earlier runs, and was shown from the start.
    earlier: BTreeMap<PathBuf, Earlier>,
    stand_ins: BTreeMap<PathBuf, FileId>,
    /// What the command has removed from the host, each with where it is saved.
    removed: BTreeMap<PathBuf, PathBuf>,
    /// The folders that a checkout has made on the host. Each goes again if it is left empty.
    passages: Vec<PathBuf>,
    /// How the host had each path before a harmless change first reached it.
    at_start: BTreeMap<PathBuf, State>,
    /// The copies that wait where the user has changed the file too.
    contested: Vec<PathBuf>,
    spare_names: usize,
}

/// `top.join(relative)`, with no slash after it if `relative` is empty.
pub fn beneath(top: &Path, relative: &Path) -> PathBuf {
    top.join(relative).components().collect()
}

impl Copies {
    /// Those of `run`, which has none yet, for paths beneath `roots`.
    pub fn new(store: &Store, run: &RunId, roots: &[PathBuf]) -> Self {
        Self {
            store: store.clone(),
            run: run.clone(),
            folder: Overlay::folder_of(&store.folder, run),
            roots: roots.into(),
            terms: serde_json::Value::Null,
            has_stage: false,
            screen: None,
            shown: BTreeMap::new(),
            earlier: BTreeMap::new(),
            stand_ins: BTreeMap::new(),
            removed: BTreeMap::new(),
            at_start: BTreeMap::new(),
            passages: Vec::new(),
            contested: Vec::new(),
            spare_names: 0,
        }
    }

    /// Gives it what a [`Stage`] needs to be applied.
    pub fn set_terms(&mut self, terms: serde_json::Value) {
        self.terms = terms;
    }

    /// Gives it the means to show copies.
    pub fn set_screen(&mut self, screen: Box<dyn Screen>) {
        self.screen = Some(screen);
    }

    /// The path of each copy, and where that is.
    pub fn shown(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.shown.iter().map(|(path, shown)| (path.as_path(), shown.source.as_path()))
    }

    /// The copy that `path` is or is in.
    pub fn top_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|above| self.shown.contains_key(*above))
    }

    /// Where what the command sees at `path` really is.
    pub fn source_of(&self, path: &Path) -> PathBuf {
        match self.top_of(path) {
            Some(top) => beneath(&self.shown[top].source, path.strip_prefix(top).unwrap_or(path)),
            None => path.into(),
        }
    }

    fn own_source(&self, path: &Path) -> PathBuf {
        source_in(&self.folder, &self.roots, path)
    }

    /// Whether `anchor` is this run's copy of `path`, or of the folder that it is in. A path alone
    /// does not tell: a mount may have fallen off, and a descriptor may be older than the mount.
    pub fn owns(&self, path: &Path, anchor: FileId) -> bool {
        let is_anchor = |path: &Path| {
            self.top_of(path).is_some()
                && Tree::default()
                    .look(&self.own_source(path))
                    .is_ok_and(|it| it.inode.id == anchor)
        };
        is_anchor(path) || path.parent().is_some_and(is_anchor)
    }

    /// Whether the host has something at `path` that is no stand-in, and is not covered by a folder.
    pub fn is_on_host(&self, path: &Path) -> bool {
        self.top_of(path).is_none_or(|top| top == path)
            && !self.stand_ins.contains_key(path)
            && path.symlink_metadata().is_ok()
    }

    /// All that the command sees at and beneath `top`, each folder before its entries.
    pub fn list(&self, top: &Path) -> io::Result<Vec<Seen>> {
        let tree = &mut Tree::default();
        let mut seen = Vec::new();
        let mut todo = vec![PathBuf::new()];
        while let Some(relative) = todo.pop() {
            let source = self.source_of(&beneath(top, &relative));
            let kind =
                FileType::from_raw_mode(rustix::fs::fstat(tree.reference(&source)?)?.st_mode);
            if kind == FileType::Directory {
                todo.extend(tree.names_in(&source)?.into_iter().map(|name| relative.join(name)));
            }
            seen.push(Seen { relative, source, kind });
        }
        Ok(seen)
    }

    fn begin_stage(&mut self) -> io::Result<()> {
        if !self.has_stage {
            Stage::begin_unreviewed(&self.store, &self.run, &self.roots, self.terms.clone())
                .map_err(io::Error::other)?;
            self.has_stage = true;
        }
        Ok(())
    }

    /// Makes the folder in the stage that `path` is to be in.
    fn make_room(&mut self, path: &Path) -> io::Result<()> {
        self.begin_stage()?;
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)
    }

    /// A free path in the run's folder.
    fn spare_name(&mut self) -> io::Result<PathBuf> {
        self.spare_names += 1;
        let path = self.folder.join(SPARE).join(self.spare_names.to_string());
        self.make_room(&path)?;
        Ok(path)
    }

    /// Frees the place of this run's copy of `path`, and returns that place. What was there is moved
    /// aside: to remove it would take off whatever is mounted on top of it.
    fn vacate(&mut self, path: &Path) -> io::Result<PathBuf> {
        let own = self.own_source(path);
        self.make_room(&own)?;
        if own.symlink_metadata().is_ok() {
            let aside = self.spare_name()?;
            Tree::default().rename(&own, &aside)?;
        }
        Ok(own)
    }

    /// Takes a snapshot of what [`Copies::list`] has found, for [`Copies::place`] or [`Copies::write_out`].
    pub fn snapshot(&mut self, entries: &[Seen]) -> io::Result<PathBuf> {
        let snapshot = self.spare_name()?;
        let tree = &mut Tree::default();
        for Seen { relative, source, .. } in entries {
            // A copy that is moved stays the same file, for whoever has it open.
            let is_own = source.starts_with(&self.folder);
            let sharing = if is_own { Sharing::Link } else { Sharing::Copy };
            clone_entry(tree, source, &beneath(&snapshot, relative), sharing)?;
        }
        Ok(snapshot)
    }

    /// Makes `snapshot` what the command sees at `path`, in the place of whatever it saw.
    pub fn place(&mut self, journal: &mut Journal, snapshot: &Path, path: &Path) -> io::Result<()> {
        let outer = path.parent().and_then(|folder| self.top_of(folder));
        if let Some(top) = outer {
            self.make_own(journal, top)?;
        }
        let own = self.vacate(path)?;
        Tree::default().rename(snapshot, &own)?;
        if outer.is_some() { Ok(()) } else { self.show(journal, path) }
    }

    /// Makes sure that the command sees this run's own copy at `path`, where it sees something now.
    pub fn make_own(&mut self, journal: &mut Journal, path: &Path) -> io::Result<()> {
        let top = self.top_of(path).unwrap_or(path);
        if self.source_of(top) == self.own_source(top) {
            return self.mend(journal, top).map(drop);
        }
        let snapshot = self.snapshot(&self.list(top)?)?;
        self.place(journal, &snapshot, top)
    }

    /// The folder in which something new for `path` is to be made, before [`Copies::show`].
    pub fn folder_for(&mut self, path: &Path) -> io::Result<OwnedFd> {
        let own = self.vacate(path)?;
        Tree::default().reference(own.parent().unwrap_or(&own))
    }

    /// Shows this run's copy of `path`, which is in no other copy.
    pub fn show(&mut self, journal: &mut Journal, path: &Path) -> io::Result<()> {
        let source = self.own_source(path);
        self.show_from(journal, source, path).inspect_err(|_| {
            if !self.shown.contains_key(path) {
                let _ = remove_tree(&self.own_source(path));
                let _ = self.remove_stand_in(path);
            }
        })
    }

    fn show_from(&mut self, journal: &mut Journal, source: PathBuf, path: &Path) -> io::Result<()> {
        let is_folder = Tree::default().look(&source)?.kind == Kind::Folder;
        self.provide_mount_point(journal, path, is_folder)?;
        let beneath = match self.shown.get(path) {
            Some(shown) => shown.beneath.clone(),
            None if self.stand_ins.contains_key(path) => State::default(),
            None => Tree::default().read_as(path, false)?,
        };
        if let Some(screen) = &self.screen {
            let all = self.store.folder.join(Overlay::FOLDER);
            screen.show(source.strip_prefix(all).or(Err(Errno::INVAL))?, path)?;
        }
        self.shown.insert(path.into(), Shown { source, beneath: State::default() });
        self.note_beneath(path, beneath)
    }

    /// Notes that the host has `state` beneath the copy at `path`, as far as the run knows.
    fn note_beneath(&mut self, path: &Path, state: State) -> io::Result<()> {
        let Some(shown) = self.shown.get_mut(path).filter(|it| !it.beneath.is_same(&state)) else {
            return Ok(());
        };
        shown.beneath = state.clone();
        self.begin_stage()?;
        Loan::Covered(Text(path.into()), state).note(&self.folder)
    }

    /// Notes that the user has changed `path` too, so that to apply its copy is a conflict.
    pub fn note_contested(&mut self, path: &Path) {
        self.contested.push(path.into());
    }

    /// Shows the copy at `top` again if its mount has fallen off. Returns how it stood.
    pub fn mend(&mut self, journal: &mut Journal, top: &Path) -> io::Result<Sight> {
        let source = self.source_of(top);
        let sight = self.screen.as_ref().map_or(Sight::Idle, |screen| screen.sight(&source, top));
        // An earlier run's copy is gone once the user has applied or discarded it.
        if source.symlink_metadata().is_err() {
            self.forget(top)?;
        } else if sight == Sight::Lost {
            self.show_from(journal, source, top)?;
        }
        Ok(sight)
    }

    /// Shows git's config at `path` with this `content`, which was made from the host's `base`.
    pub fn show_config(
        &mut self,
        journal: &mut Journal,
        path: &Path,
        [base, content]: [&[u8]; 2],
    ) -> io::Result<()> {
        let snapshot = self.spare_name()?;
        let mut file = File::create_new(&snapshot)?;
        file.write_all(content)?;
        if let Ok(real) = path.metadata() {
            file.set_permissions(real.permissions())?;
        }
        let kept = base_of(&self.folder, &self.own_source(path));
        self.make_room(&kept)?;
        fs::write(kept, base)?;
        self.place(journal, &snapshot, path)
    }

    /// Drops the copy at `path`, if there is one. The command sees the host's again.
    pub fn forget(&mut self, path: &Path) -> io::Result<()> {
        if self.shown.remove(path).is_some()
            && let Some(screen) = &self.screen
        {
            screen.withdraw(path);
        }
        remove_tree(&self.own_source(path))?;
        self.remove_stand_in(path)
    }

    /// Removes the entry at `path` from the command's view. A folder must be empty there.
    pub fn remove(&mut self, journal: &mut Journal, path: &Path) -> io::Result<()> {
        let tree = &mut Tree::default();
        let source = self.source_of(path);
        if tree.look(&source)?.kind == Kind::Folder && !tree.names_in(&source)?.is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        match self.top_of(path) {
            Some(top) if top != path => {
                self.make_own(journal, top)?;
                return remove_tree(&self.own_source(path));
            }
            Some(_) if !self.is_on_host(path) => return self.forget(path),
            _ => {}
        }
        self.take_from_host(journal, path)?;
        self.forget(path)
    }

    /// Notes that the folder at `path`, which the command is making on the host, is only for its files' sake.
    pub fn note_passage(&mut self, path: &Path) {
        self.passages.push(path.into());
    }

    /// If the command has removed the host's folder at `path`, that no longer counts, since it is
    /// about to make one there. Says whether it had.
    pub fn reinstate_folder(&mut self, path: &Path) -> bool {
        let was_folder = self.removed.get(path).is_some_and(|saved| is_folder(saved));
        if was_folder {
            self.removed.remove(path);
        }
        was_folder
    }
}

/// The folder for what is on its way in or out.
const SPARE: &str = "spare";

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// A run whose command never starts leaves no stand-in behind.
impl Drop for Copies {
    fn drop(&mut self) {
        let tree = &mut Tree::default();
        for path in self.stand_ins.keys().rev() {
            if let Ok(Some(kind)) = self.stand_in_at(tree, path) {
                let _ = tree.remove(path, kind);
            }
        }
    }
}
