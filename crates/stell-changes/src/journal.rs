//! Records each path's old state just before its first change.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stell_base::paths::bytes;
use stell_git::Repo;

use crate::content::{self, Contents, path_of};
use crate::output::BuildOutput;
use crate::record::Line;
use crate::tree::{Tree, meaning_of};
use crate::{Header, Kind, State, Text};

/// During the run, larger files are told apart by inode and size alone: reading them would hold up
/// the command.
const LARGEST_SETTLED: u64 = 1 << 20;

/// What is about to happen to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// It is known not to exist, and something is made there.
    Create,
    /// Its content is written.
    Write,
    /// It is removed or replaced.
    Remove,
    /// Its content lives on: it is moved, linked to, or given another mode.
    Keep,
}

/// Why a change could not be made undoable, and so must not happen.
#[derive(Debug)]
pub enum Refusal {
    /// This run has reached `undo.max_size`.
    Full,
    /// The old state could not be read or stored.
    Failed(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// What a journal covers.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// The files and folders in which changes are kept.
    pub roots: Vec<PathBuf>,
    /// The repositories whose ignore rules say what is build output. With none, all is kept.
    pub repos: Vec<Repo>,
    /// The user's own git ignore file.
    pub user_excludes: PathBuf,
    /// The most bytes of old content.
    pub max_size: u64,
}

/// What is known of a path that has its line in the journal.
#[derive(Clone, Copy, Default)]
struct Touched {
    was_missing: bool,
    /// A hash of what the run left there, once nothing in the run is still changing it.
    settled: Option<std::num::NonZeroU64>,
}

/// The journal of a run in progress.
pub struct Journal {
    pub(crate) header: Header,
    pub(crate) file: File,
    pub(crate) contents: Contents,
    roots: Vec<PathBuf>,
    output: BuildOutput,
    /// By the hash of the path, so that memory does not grow with the lengths of names.
    touched: HashMap<(u64, u64), Touched>,
    hashers: [RandomState; 2],
    /// The last folder that was asked about, and whether changes in it are kept.
    last_folder: (PathBuf, bool),
    /// Every name of each file that had several, found when one of them is first written.
    hard_links: Option<HashMap<(u64, u64), Vec<PathBuf>>>,
}

impl Journal {
    /// What init appends once the tree is dead. If stell is killed, its time bounds the run's changes.
    pub const STOPPED: &[u8] = b"\n\"stopped\"\n";

    pub(crate) fn new(header: Header, file: File, contents: Contents, scope: Scope) -> Self {
        Self {
            header,
            file,
            contents,
            roots: scope.roots,
            output: BuildOutput::new(scope.repos, scope.user_excludes),
            touched: HashMap::new(),
            hashers: Default::default(),
            last_folder: Default::default(),
            hard_links: None,
        }
    }

    /// Makes `intent` on `path` undoable. Says whether the path is one that the journal covers.
    pub fn keep(&mut self, path: &Path, intent: Intent) -> Result<bool, Refusal> {
        let tree = &mut Tree::default();
        let covered = self.covers(path)?;
        if covered {
            self.record(tree, path, intent)?;
        } else if intent == Intent::Write && self.contents.has_links() {
            // It may be a kept file that has been moved or linked here.
            self.contents.protect(&tree.look(path)?, intent)?;
        }
        Ok(covered)
    }

    /// The paths beneath `path`, relative to it, if it is a folder.
    pub fn entries_beneath(path: &Path) -> io::Result<Vec<PathBuf>> {
        let tree = &mut Tree::default();
        let found = if tree.look(path)?.kind == Kind::Folder {
            tree.descendants(path)?
        } else {
            Vec::new()
        };
        Ok(found.iter().filter_map(|inner| inner.strip_prefix(path).ok()).map(Into::into).collect())
    }

    /// Makes it undoable that `from`, with the `entries` beneath it, gets the name `to`. If either
    /// side is covered then both are, so that what is moved into a build folder is kept. Says
    /// whether they are.
    pub fn keep_move(
        &mut self,
        from: &Path,
        to: &Path,
        entries: &[PathBuf],
        replaced: Intent,
    ) -> Result<bool, Refusal> {
        if !(self.covers(from)? | self.covers(to)?) {
            return Ok(false);
        }
        let tree = &mut Tree::default();
        for (top, intent) in [(from, Intent::Keep), (to, replaced)] {
            if self.in_roots(top) {
                self.record(tree, top, intent)?;
                entries
                    .iter()
                    .try_for_each(|entry| self.record(tree, &top.join(entry), Intent::Keep))?;
            }
        }
        Ok(true)
    }

    fn in_roots(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    fn covers(&mut self, path: &Path) -> io::Result<bool> {
        let Some(folder) = path.parent() else { return Ok(false) };
        if self.last_folder.0.as_os_str() != folder.as_os_str() {
            self.last_folder =
                (folder.into(), self.in_roots(folder) && !self.is_build_output(folder)?);
        }
        let is_root = || self.roots.iter().any(|root| root == path);
        // A path that is in the journal stays in it, and a build folder's own removal is left out.
        Ok(self.last_folder.1 && self.output.verdicts.get(path) != Some(&true)
            || is_root()
            || self.touched(path).is_some())
    }

    fn is_build_output(&mut self, folder: &Path) -> io::Result<bool> {
        let inner = |level: &&Path| !self.roots.iter().any(|root| root == level);
        let levels: Vec<&Path> = folder.ancestors().take_while(inner).collect();
        for level in levels.into_iter().rev() {
            let touched = self.touched(level);
            let verdict = match self.output.verdicts.get(level) {
                Some(verdict) => *verdict,
                None if level.ends_with(".git") => return Ok(false),
                None => {
                    // A folder that was moved or opened up may have been given its marker since.
                    let verdict = touched.is_none_or(|it| it.was_missing)
                        && self.output.judge(level, touched.is_some());
                    if verdict {
                        self.append(&Line::LeftOut(Text(level.into())))?;
                    }
                    *self.output.verdicts.entry(level.into()).or_insert(verdict)
                }
            };
            // Beneath a new folder all is kept, so that undo can remove the folder.
            if verdict || touched.is_some_and(|it| it.was_missing) {
                return Ok(verdict);
            }
        }
        Ok(false)
    }

    fn key(&self, path: &Path) -> (u64, u64) {
        (self.hashers[0].hash_one(bytes(path)), self.hashers[1].hash_one(bytes(path)))
    }

    fn touched(&self, path: &Path) -> Option<Touched> {
        self.touched.get(&self.key(path)).copied()
    }

    /// Whether the old state of `path` is on record.
    pub fn has_touched(&self, path: &Path) -> bool {
        self.touched(path).is_some()
    }

    /// Takes over the lines of an interrupted run that this journal continues.
    pub(crate) fn adopt(&mut self, path: &Path) {
        self.touched.insert(self.key(path), Touched::default());
    }

    pub(crate) fn record(
        &mut self,
        tree: &mut Tree,
        path: &Path,
        intent: Intent,
    ) -> Result<(), Refusal> {
        let (key, creates) = (self.key(path), intent == Intent::Create);
        let mut state = if creates { State::default() } else { tree.look(path)? };
        if state.kind == Kind::File && intent == Intent::Write && self.contents.names(&state) > 1 {
            // The write shows through every name, and undo may find only another one left.
            for name in self.names_of(&state).iter().filter(|name| *name != path) {
                self.record(tree, name, Intent::Keep)?;
            }
        }
        match self.touched.get(&key).copied() {
            Some(Touched { settled: None, .. }) => {}
            Some(touched) => {
                if self.has_changed(touched, &self.glance(tree, path)?) {
                    self.append(&Line::Foreign(Text(path.into())))?;
                }
                self.touched.insert(key, Touched { settled: None, ..touched });
            }
            None => {
                if state.kind == Kind::File {
                    state.inode.links = self.contents.first_names(&state);
                    state.content = Some(self.contents.save(tree, path, &state, intent)?);
                }
                self.append(&Line::Before(Text(path.into()), state.clone()))?;
                self.touched.insert(
                    key,
                    Touched { was_missing: state.kind == Kind::Missing, settled: None },
                );
                if BuildOutput::depends_on(path) {
                    let kept = state.content.map(|number| path_of(self.contents.folder(), number));
                    self.output.originals.insert(path.into(), kept);
                }
            }
        }
        if state.kind == Kind::File { self.contents.protect(&state, intent) } else { Ok(()) }
    }

    fn names_of(&mut self, state: &State) -> Vec<PathBuf> {
        let identity = |path: &Path| {
            path.symlink_metadata()
                .ok()
                .filter(|it| it.is_file() && it.nlink() > 1)
                .map(|it| (it.dev(), it.ino()))
        };
        let links = self.hard_links.get_or_insert_with(|| {
            let mut links: HashMap<_, Vec<PathBuf>> = HashMap::new();
            for path in
                stell_base::walk::files_beneath(&self.roots, |path| identity(path).is_some())
            {
                links.entry(identity(&path).unwrap_or_default()).or_default().push(path);
            }
            links
        });
        links.get(&state.inode.id).cloned().unwrap_or_default()
    }

    fn fingerprint(&self, state: &State) -> Option<std::num::NonZeroU64> {
        let content = if state.size > LARGEST_SETTLED {
            Err((state.inode.id, state.size))
        } else {
            Ok(&state.digest)
        };
        (self.hashers[0].hash_one((state.kind, &state.target.0, content)) | 1).try_into().ok()
    }

    /// What [`Journal::fingerprint`] needs of `path`.
    fn glance(&self, tree: &mut Tree, path: &Path) -> io::Result<State> {
        tree.look(path).and_then(|found| {
            if found.size > LARGEST_SETTLED { Ok(found) } else { tree.read(path, &self.header) }
        })
    }

    /// Whether the run left `path` as it found it, as when it only touched it or refreshed it.
    pub(crate) fn was_left_alone(&self, path: &Path, before: &State) -> bool {
        let read = |number| {
            meaning_of(
                content::open(self.contents.folder(), number).ok()?,
                self.header.is_index(path),
            )
            .ok()
        };
        let before = State { digest: before.content.and_then(read), ..before.clone() };
        before.size <= LARGEST_SETTLED && !self.is_foreign(path, &before)
    }

    fn has_changed(&self, touched: Touched, now: &State) -> bool {
        touched.settled.is_some_and(|settled| Some(settled) != self.fingerprint(now))
    }

    /// Whether `path` is not as the run left it.
    pub(crate) fn is_foreign(&self, path: &Path, now: &State) -> bool {
        self.touched(path).is_some_and(|touched| self.has_changed(touched, now))
    }

    /// Notes what the run has left at `path`, so that a later change without notice is known to be
    /// someone else's. Returns false if it must be tried again, as `has_writer` says of the open file.
    pub fn settle(&mut self, path: &Path, has_writer: impl Fn(BorrowedFd) -> bool) -> bool {
        let tree = &mut Tree::default();
        let Ok(found) = tree.look(path) else { return true };
        // With several names, it can change through another.
        if found.kind == Kind::File && self.contents.names(&found) > 1 {
            return true;
        }
        if found.kind == Kind::File
            && !tree
                .open(path, rustix::fs::OFlags::RDONLY)
                .is_ok_and(|file| !has_writer(file.as_fd()))
        {
            return false;
        }
        let (key, settled) =
            (self.key(path), self.glance(tree, path).ok().and_then(|now| self.fingerprint(&now)));
        self.touched.entry(key).and_modify(|touched| touched.settled = touched.settled.or(settled));
        true
    }

    /// The open journal file. The run counts as live while any process has it open.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(crate) fn append(&mut self, line: &Line) -> io::Result<()> {
        let mut text = serde_json::to_vec(line)?;
        text.push(b'\n');
        self.append_text(&text)
    }

    pub(crate) fn append_text(&mut self, text: &[u8]) -> io::Result<()> {
        let mut rest = text;
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(length) => rest = &rest[length..],
                Err(error) => {
                    // Half a line, on a full disk, would swallow the next one.
                    self.file
                        .set_len(self.file.metadata()?.len() - (text.len() - rest.len()) as u64)?;
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
