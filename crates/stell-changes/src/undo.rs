//! Works out what undoing a run takes, and what stands in the way.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use stell_base::text::{digest_of, sha256};
use stell_base::{Context, Error, Result};

use crate::content::{self, path_of};
use crate::git_paths::is_git_dir;
use crate::restore::{Restorer, Step, UNFINISHED};
use crate::tree::{Tree, meaning_of};
use crate::{Change, Ending, Finished, Header, Kind, Run, Scope, State, Status, Store, Summary};

/// A path that undo would take someone else's work from.
#[derive(Debug, Clone)]
pub struct Conflict {
    /// The path.
    pub path: PathBuf,
    /// What is wrong with it.
    pub reason: &'static str,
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
    /// New folders that stay, since someone else has put something in them.
    pub spared: Vec<PathBuf>,
}

impl<'a> Undo<'a> {
    /// Works out how to undo `run`, at and beneath the paths in `only` if there are any.
    pub fn plan(store: &'a Store, run: &'a Run, only: &[PathBuf]) -> Result<Self> {
        let header = &run.summary.header;
        let is_interrupted = |other: &Summary| {
            other.header.undoes.as_ref() == Some(&header.id) && other.ending.is_none()
        };
        let interrupted = store
            .since(run)
            .find(is_interrupted)
            .map(|other| store.await_end(other))
            .transpose()?;
        if interrupted.as_ref().is_some_and(|other| other.status == Status::Running) {
            return Err(Error::new(format!("run {} is being undone right now", header.id))
                .with_hint("wait for that to end"));
        }
        let interrupted = interrupted
            .filter(|other| other.ending.is_none())
            .map(|other| store.load(other))
            .transpose()?;
        let mut undo = Self {
            store,
            run,
            interrupted,
            steps: BTreeMap::new(),
            conflicts: Vec::new(),
            spared: Vec::new(),
        };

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
                self.run.change(objects).is_some_and(|store| store.before.kind == Kind::Missing);
            let needless = if wanted.kind == Kind::Missing {
                !is_new_repo && (header.applies.is_none() || now.mode != UNFINISHED)
            } else {
                now.kind != Kind::Missing && !now.is_same(&change.after)
            };
            if needless && !resumed {
                return Ok(());
            }
        }
        // Git may since have packed a ref that the run moved, which leaves it meaning the same.
        let packed = (now.kind == Kind::Missing).then(|| header.packed_value(path)).flatten();
        let packed = packed.is_some_and(|value| Some(sha256(value)) == change.after.digest);
        if packed
            && wanted.kind == Kind::Missing
            && !self.run.changes.iter().any(|other| other.path.ends_with("packed-refs"))
        {
            self.conflicts.push(Conflict {
                path: path.clone(),
                reason: "git has packed this ref since; move it back with git",
            });
        }
        if self.was_edited_through_a_link(&wanted)? {
            self.conflicts.push(Conflict {
                path: path.clone(),
                reason: "its old content has since been edited under another name",
            });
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
        if !resumed && (change.foreign || !now.is_same(&change.after) && !packed) {
            let reason = if change.foreign && now.is_same(&change.after) {
                "someone else changed it too"
            } else {
                "changed since the run"
            };
            self.conflicts.push(Conflict { path: path.clone(), reason });
        }
        self.steps.insert(path.clone(), Step { wanted, now, source: None });
        Ok(())
    }

    /// Old content that is kept as a hard link is only as safe as the live file.
    fn was_edited_through_a_link(&self, wanted: &State) -> io::Result<bool> {
        let Some(number) = wanted.content else { return Ok(false) };
        let kept = path_of(&self.run.kept, number).symlink_metadata()?;
        let is_link = (kept.dev(), kept.ino()) == wanted.inode.id;
        // A file that had other names may have been restored, with a new time, through one of them.
        let retimed =
            wanted.inode.links == 1 && (kept.mtime(), kept.mtime_nsec()) != wanted.inode.modified;
        Ok(kept.len() != wanted.size || is_link && retimed)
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
                        Step { wanted: State::default(), now: tree.look(&stranger)?, source: None },
                    );
                    continue;
                }
                // A new repository that someone has since used, by tagging say, stays whole.
                let repo = stranger
                    .ancestors()
                    .take_while(|above| above.starts_with(&top))
                    .find(|above| is_git_dir(above));
                let whole = repo.map(|repo| {
                    repo.parent()
                        .filter(|tree| repo.ends_with(".git") && tree.starts_with(&top))
                        .unwrap_or(repo)
                });
                if let Some(whole) = whole.filter(|whole| self.steps.contains_key(*whole)) {
                    self.steps.retain(|path, _| !path.starts_with(whole));
                }
                let is_ours = |path: &Path| {
                    self.run.left_out.iter().any(|folder| path.starts_with(folder))
                        || whole.is_none() && self.run.summary.header.is_in_git(path)
                };
                if !is_ours(&stranger) && self.spared.last() != Some(&top) {
                    self.spared.push(top.clone());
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
            let change =
                self.run.change(&folder).filter(|change| change.before.kind == Kind::Folder);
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
            self.steps.insert(folder, Step { wanted, now, source: None });
        }
        Ok(())
    }

    /// For each file that is to get a name back, another name that it still has, with its old content.
    fn surviving_names(&self) -> HashMap<(u64, u64), PathBuf> {
        let tree = &mut Tree::default();
        let surviving = |step: &Step| {
            let (wanted, name) =
                (&step.wanted, self.run.unchanged_names.get(&step.wanted.inode.id)?);
            let now = tree.read(name, &self.run.summary.header).ok()?;
            let old = digest_of(content::open(&self.run.kept, wanted.content?).ok()?).ok();
            ((now.inode.id, now.mode, now.digest) == (wanted.inode.id, wanted.mode, old))
                .then(|| (wanted.inode.id, name.clone()))
        };
        self.steps.values().filter_map(surviving).collect()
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

        let mut restorer = Restorer::new(&self.run.kept, self.surviving_names());
        let done = restorer.all(&mut journal, &self.steps, progress);
        drop(restorer);
        // On failure the journal stays open-ended, so that the next attempt continues it.
        done.map_err(|error| {
            error.with_hint("nothing is lost, but the undo is half done and that path may be cut short; once the cause is mended, repeat the undo")
        })?;
        let header = journal.header.clone();
        let ending = Ending { exit_code: Some(0), ..Ending::default() };
        Ok((header, journal.finish(ending, |_| None).step("end the undo's journal")?))
    }
}
