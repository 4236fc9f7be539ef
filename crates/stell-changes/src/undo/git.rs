//! Undoes changes to git's refs by what they mean.
//!
//! If nothing has touched a repository's ref files since the run, they are put back like any other
//! files. Otherwise old files could drop the user's newer refs, or name tables that are gone, so
//! each ref that the run changed is set anew. Either way, nothing is restored that names an object
//! that git has removed since.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use stell_git::{Objects, RefFile, RefValue, Repo, read_ref, ref_edits};

use crate::change::{Conflict, Reason};
use crate::finder;
use crate::header::Header;
use crate::line::RefChange;
use crate::state::{Kind, State, read_index};
use crate::steps::{Action, Content, Goal, Step, Steps};
use crate::tree::Tree;

pub(super) struct Git<'a> {
    pub header: &'a Header,
    /// The refs that the run changed, for each git folder of which that is known.
    pub refs: BTreeMap<&'a Path, Vec<&'a RefChange>>,
    /// The paths to undo, with what is beneath them. Empty for all.
    pub only: &'a [PathBuf],
    pub tree: &'a mut Tree,
    pub steps: &'a mut Steps,
    pub conflicts: &'a mut Vec<Conflict>,
}

/// The objects that a repository will have after the undo.
struct Reachable {
    folder: PathBuf,
    present: Objects,
    /// Whether the undo brings back a pack, or the list of other repositories to borrow from. What
    /// those hold is taken on trust.
    gets_packs: bool,
}

impl Reachable {
    fn of(git_dir: &Path, steps: &Steps) -> Self {
        let common_dir = Repo::common_dir_of(git_dir);
        let folder = common_dir.join("objects");
        let packs = steps
            .beneath(&folder.join("pack"))
            .chain(steps.beneath(&folder.join("info/alternates")));
        let gets_packs = packs.into_iter().any(|at| steps.0[at].leaves() == Kind::File);
        Self { present: Objects::open(&common_dir), folder, gets_packs }
    }

    /// Whether `word` is the id of an object that will not be there.
    fn lacks(&self, word: &str, steps: &Steps) -> bool {
        let is_id =
            matches!(word.parse(), Ok(RefValue::Id(_))) && word.bytes().any(|it| it != b'0');
        is_id
            && !self.gets_packs
            && !self.present.contains(word)
            && !steps.has(&self.folder.join(&word[..2]).join(&word[2..]))
    }
}

impl Git<'_> {
    pub(super) fn review(&mut self) -> io::Result<()> {
        let mut folders: BTreeMap<PathBuf, Vec<(PathBuf, RefFile)>> = BTreeMap::new();
        for git_dir in self.refs.keys().filter(|git_dir| self.covers(git_dir)) {
            folders.entry(git_dir.into()).or_default();
        }
        let files =
            self.steps.0.iter().filter(|step| ![step.now, step.leaves()].contains(&Kind::Folder));
        let unrestorable = self.conflicts.iter().filter(|it| !it.reason.can_be_forced());
        for path in files.map(|step| &*step.path).chain(unrestorable.map(|it| &*it.path)) {
            if let Some((git_dir, file)) = self.header.ref_storage(path) {
                folders.entry(git_dir.into()).or_default().push((path.into(), file));
            }
        }
        for (git_dir, files) in folders {
            self.review_refs(&git_dir, &files)?;
        }
        let indexes = self.steps.0.iter().filter(|step| self.header.is_index(&step.path));
        for index in indexes.map(|step| step.path.to_path_buf()).collect::<Vec<_>>() {
            self.review_index(&index);
        }
        Ok(())
    }

    /// Whether all of `folder` is to be undone.
    fn covers(&self, folder: &Path) -> bool {
        self.only.is_empty() || self.only.iter().any(|chosen| folder.starts_with(chosen))
    }

    fn has_conflict(&self, path: &Path) -> bool {
        self.conflicts.iter().any(|conflict| conflict.path == path)
    }

    /// Leaves `path` as it is, and gives `reason` for that in place of any other.
    fn leave(&mut self, path: &Path, reason: Option<Reason>) {
        self.steps.cancel(path);
        self.conflicts.retain(|conflict| conflict.path != path);
        if let Some(reason) = reason {
            self.conflicts.push(Conflict { path: path.into(), reason });
        }
    }

    fn review_refs(&mut self, git_dir: &Path, files: &[(PathBuf, RefFile)]) -> io::Result<()> {
        let objects = Reachable::of(git_dir, self.steps);
        // A log only tells history, so one that cannot go back whole stays as it is.
        for (path, file) in files {
            let is_log = matches!(file, RefFile::Log(_));
            if is_log && (self.has_conflict(path) || self.names_a_lost_object(path, file, &objects))
            {
                self.leave(path, None);
            }
        }
        let is_stored = |(_, file): &&(PathBuf, RefFile)| !matches!(file, RefFile::Log(_));
        let files: Vec<&(PathBuf, RefFile)> = files.iter().filter(is_stored).collect();
        let changes = self.refs.get(git_dir).filter(|_| self.covers(git_dir)).cloned();
        let Some((values, changes)) = changes.and_then(|it| Some((values_now(git_dir, &it)?, it)))
        else {
            self.review_files(git_dir, &files, &objects);
            return Ok(());
        };
        let is_lost = |change: &&RefChange| {
            change.old.as_ref().is_some_and(|id| objects.lacks(id, self.steps))
        };
        // A ref's file may be gone, as it was before the run, only because git has packed it since.
        let has_its_file = |change: &&RefChange| {
            files
                .iter()
                .any(|(_, file)| !matches!(file, RefFile::Loose(name) if *name != change.name))
        };
        let is_untouched = changes.iter().all(has_its_file)
            && !files.iter().any(|(path, _)| self.has_conflict(path))
            && changes.iter().zip(&values).all(|(change, now)| change.new == *now);
        let lost: HashSet<&str> =
            changes.iter().copied().filter(is_lost).map(|it| &*it.name).collect();
        if is_untouched && lost.is_empty() {
            return Ok(());
        }
        for (path, _) in files {
            self.leave(path, None);
        }
        self.set_anew(git_dir, changes.into_iter().zip(values), &lost)
    }

    /// Gives each ref its old value. `changes` has each with its value now.
    fn set_anew<'b>(
        &mut self,
        git_dir: &Path,
        changes: impl Iterator<Item = (&'b RefChange, Option<String>)>,
        lost: &HashSet<&str>,
    ) -> io::Result<()> {
        let mut updates = Vec::new();
        for (change, now) in changes.filter(|(change, now)| change.old != *now) {
            let path = git_dir.join(&change.name);
            let old =
                change.old.as_deref().map(str::parse).transpose().map_err(io::Error::other)?;
            let leads_nowhere =
                matches!(&old, Some(RefValue::Symbolic(to)) if lost.contains(&**to));
            if lost.contains(&*change.name) || leads_nowhere {
                self.steps.cancel(&git_dir.join("logs").join(&change.name));
                self.conflicts.push(Conflict { path, reason: Reason::ObjectGone });
                continue;
            }
            if now != change.new {
                self.conflicts.push(Conflict { path, reason: Reason::ChangedSince });
            }
            updates.push((change.name.clone(), old));
        }
        if updates.is_empty() {
            return Ok(());
        }
        // New files get the access that git has given its own.
        let like = self.tree.read_as(&git_dir.join("HEAD"), false)?;
        // An empty folder where a ref must go is listed twice, and its last edit counts.
        let edits: BTreeMap<_, _> = ref_edits(git_dir, &updates)?.into_iter().collect();
        let mut steps = Vec::new();
        for (path, content) in edits {
            let now = self.tree.look(&path)?.kind;
            let action = match content {
                None => Action::Remove,
                Some(bytes) => {
                    let wanted = State { size: bytes.len() as u64, ..like.clone() };
                    Action::Create(Goal::new(&wanted, Kind::File, Content::Bytes(bytes.into())))
                }
            };
            steps.push(Step { path: path.into(), now, action });
        }
        self.steps.add(steps);
        Ok(())
    }

    /// For a git folder of which only the files are known.
    fn review_files(&mut self, git_dir: &Path, files: &[&(PathBuf, RefFile)], objects: &Reachable) {
        // Tables make sense only together with their list.
        let tables =
            || files.iter().filter(|(_, file)| *file == RefFile::Table).map(|(path, _)| path);
        let stack = git_dir.join("reftable");
        let list = stack.join("tables.list");
        let is_stack_whole = self.covers(&stack) && !tables().any(|path| self.has_conflict(path));
        if !is_stack_whole && tables().next().is_some() {
            for path in tables() {
                self.leave(path, None);
            }
            self.leave(&list, Some(Reason::RefsRewritten));
        }
        for (path, file) in files {
            if self.names_a_lost_object(path, file, objects) {
                self.leave(path, Some(Reason::ObjectGone));
            }
        }
    }

    fn names_a_lost_object(&mut self, path: &Path, file: &RefFile, objects: &Reachable) -> bool {
        let ids_in_a_line = match file {
            RefFile::Table => return false,
            RefFile::Loose(_) | RefFile::Packed => 1,
            RefFile::Log(_) => 2,
        };
        let Some(Step { action: Action::Create(goal), .. }) = self.steps.get(path) else {
            return false;
        };
        let mut text = Vec::new();
        let _ =
            finder::open(self.tree, &goal.content).and_then(|mut file| file.read_to_end(&mut text));
        let text = String::from_utf8_lossy(&text);
        let mut words = text.lines().flat_map(|line| line.split(' ').take(ids_in_a_line));
        words.any(|word| objects.lacks(word, self.steps))
    }

    /// An old index may stage content that git has since removed, as nothing named it any more.
    fn review_index(&mut self, path: &Path) {
        let Some(Step { action: Action::Create(goal), .. }) = self.steps.get(path) else { return };
        let ids = |file: io::Result<std::fs::File>| {
            file.ok()
                .and_then(|file| read_index(&file))
                .map(|it| it.object_ids())
                .unwrap_or_default()
        };
        let old = ids(finder::open(self.tree, &goal.content));
        let present: HashSet<String> =
            ids(self.tree.open(path, OFlags::RDONLY)).into_iter().collect();
        let objects = Reachable::of(path.parent().unwrap_or(path), self.steps);
        if old.iter().any(|id| !present.contains(id) && objects.lacks(id, self.steps)) {
            self.leave(path, Some(Reason::ObjectGone));
        }
    }
}

/// What each ref is now. `None` if git's files cannot be read.
fn values_now(git_dir: &Path, changes: &[&RefChange]) -> Option<Vec<Option<String>>> {
    let as_it_is = |path: &Path| Some(path.to_owned());
    let value = |change: &&RefChange| {
        let value = read_ref(git_dir, &as_it_is, &change.name).ok()?;
        Some(value.map(|value| value.to_string()))
    };
    changes.iter().map(value).collect::<Option<_>>().filter(|_| git_dir.join("HEAD").exists())
}

/// Whether the run made a ref's own file at `path`, which git has since moved into `packed-refs`.
pub(super) fn is_packed_since(header: &Header, path: &Path) -> bool {
    let Some((git_dir, RefFile::Loose(name))) = header.ref_storage(path) else { return false };
    read_ref(git_dir, &|path| Some(path.to_owned()), &name).is_ok_and(|value| value.is_some())
}
