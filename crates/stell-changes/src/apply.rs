//! Writes staged changes into the real tree through a journal: all of them, or none.
//!
//! The file `applying` is locked by whoever applies, and names that journal until it has ended. If
//! it names one and is not locked, the next command puts back what that journal kept.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use stell_base::{Context, Result, RunId};

use crate::restore::{Restorer, Step};
use crate::tree::Tree;
use crate::{Change, Conflict, Ending, Finished, Header, Kind, Scope, Stage, Status, Store, Undo};

/// An apply that has been worked out, and has not yet changed anything. No other can start meanwhile.
pub struct Apply<'a> {
    store: &'a Store,
    marker: File,
    /// Whether each of the stage's changes is among those asked for.
    chosen: Vec<bool>,
    steps: BTreeMap<PathBuf, Step>,
    /// What stands in the way.
    pub conflicts: Vec<Conflict>,
}

impl<'a> Apply<'a> {
    /// Works out how to apply the changes of `stage` that are `wanted`, with the folders that they need.
    pub fn plan(store: &'a Store, stage: &Stage, wanted: impl Fn(&Change) -> bool) -> Result<Self> {
        let path = store.marker_path();
        let marker = File::options().read(true).append(true).create(true).open(&path);
        let marker = marker.and_then(|file| file.lock().map(|()| file)).on("lock", &path)?;
        store.roll_back(&marker)?;
        let mut chosen: Vec<bool> = stage.changes.iter().map(wanted).collect();
        // In path order, what is beneath a folder comes right after it.
        let mut needed: Option<&Path> = None;
        for (change, is_chosen) in stage.changes.iter().zip(&mut chosen).rev() {
            let is_new_folder =
                change.after.kind == Kind::Folder && change.before.kind != Kind::Folder;
            *is_chosen |=
                is_new_folder && needed.is_some_and(|inner| inner.starts_with(&change.path));
            needed = if *is_chosen && change.after.kind != Kind::Missing {
                Some(&change.path)
            } else {
                needed
            };
        }
        let mut apply =
            Self { store, marker, chosen, steps: BTreeMap::new(), conflicts: Vec::new() };
        let tree = &mut Tree::default();
        for change in apply.changes(stage).collect::<Vec<_>>() {
            apply.consider(tree, stage, change).on("read", &change.path)?;
        }
        apply.check_folders(tree).step("look at the folders to apply into")?;
        Ok(apply)
    }

    /// The changes that it would make.
    pub fn changes<'b>(&self, stage: &'b Stage) -> impl Iterator<Item = &'b Change> + use<'b> {
        stage
            .changes
            .iter()
            .zip(self.chosen.clone())
            .filter(|(_, chosen)| *chosen)
            .map(|(change, _)| change)
    }

    fn consider(&mut self, tree: &mut Tree, stage: &Stage, change: &Change) -> io::Result<()> {
        let (path, mut wanted) = (&change.path, change.after.clone());
        let now = tree.read(path, &stage.header)?;
        if (now.kind, wanted.kind) == (Kind::File, Kind::File) && wanted.digest.is_none() {
            wanted.digest = Some(stage.digest(tree, path)?);
        }
        // Two runs may have stored one git object, and compressed it differently.
        let is_object = || {
            stage.header.object_store(path).is_some()
                && change.before.kind == Kind::Missing
                && now.kind == wanted.kind
        };
        if now.is_same(&wanted) || is_object() {
            return Ok(());
        }
        if change.foreign || !now.is_same(&change.before) {
            let reason =
                if change.foreign { "changed during the run" } else { "changed since the run" };
            self.conflicts.push(Conflict { path: path.clone(), reason });
        }
        let source = stage.source(path);
        wanted.inode = tree.look(&source)?.inode;
        wanted.inode.links = 1;
        self.steps.insert(path.clone(), Step { wanted, now, source: Some(source) });
        Ok(())
    }

    fn check_folders(&mut self, tree: &mut Tree) -> io::Result<()> {
        let mut emptied: Option<&Path> = None;
        for (path, step) in &self.steps {
            let folder = path.parent().unwrap_or(path);
            if step.wanted.kind != Kind::Missing
                && !self.steps.contains_key(folder)
                && tree.look(folder)?.kind != Kind::Folder
            {
                self.conflicts.push(Conflict {
                    path: path.clone(),
                    reason: "its folder has gone since the run",
                });
            }
            let goes = step.now.kind == Kind::Folder && step.wanted.kind != Kind::Folder;
            if goes && !emptied.is_some_and(|outer| path.starts_with(outer)) {
                emptied = Some(path);
                let strangers = tree
                    .descendants(path)?
                    .into_iter()
                    .filter(|inner| !self.steps.contains_key(inner));
                self.conflicts.extend(
                    strangers.map(|path| Conflict { path, reason: "the run removes its folder" }),
                );
            }
        }
        Ok(())
    }

    /// Carries it out as the run in `header`, and takes those changes out of `stage`. `vet` is as
    /// for [`Journal::finish`](crate::Journal::finish).
    pub fn carry_out(
        mut self,
        stage: &mut Stage,
        mut header: Header,
        vet: impl FnMut(&Change) -> Option<String>,
    ) -> Result<Finished> {
        header.applies = Some(stage.header.id.clone());
        header.git_dirs.clone_from(&stage.header.git_dirs);
        let path = self.store.marker_path();
        self.marker.write_all(header.id.as_str().as_bytes()).on("write", &path)?;
        // The old state is what makes it all or nothing, so no cap applies.
        let written = self
            .store
            .begin(header, Scope { max_size: u64::MAX / 2, ..Scope::default() })
            .and_then(|mut journal| {
                Restorer::new("".as_ref(), HashMap::new()).all(&mut journal, &self.steps, || ())?;
                journal
                    .finish(Ending { exit_code: Some(0), ..Ending::default() }, vet)
                    .step("end the journal")
            });
        let undone = self.store.roll_back(&self.marker);
        let finished = written.map_err(|error| match undone {
            Ok(_) => error.with_hint("nothing was applied; once that is mended, apply again"),
            Err(_) => error.with_hint(
                "once that is mended, the next command takes back the part that was applied",
            ),
        })?;
        let mut chosen = self.chosen.iter();
        stage.changes.retain(|_| chosen.next() != Some(&true));
        if stage.changes.is_empty() {
            self.store.discard_stage(&stage.header.id)
        } else {
            stage.save()
        }
        .map(|()| finished)
    }
}

impl Store {
    fn marker_path(&self) -> PathBuf {
        self.folder.join("applying")
    }

    /// Takes back an apply that was cut short, and returns the staged run that it was of.
    pub fn recover_apply(&self) -> Result<Option<RunId>> {
        let path = self.marker_path();
        if !path.metadata().is_ok_and(|marker| marker.len() > 0) {
            return Ok(None);
        }
        // If it is still going, this waits for it.
        let marker = File::options().read(true).write(true).open(&path);
        self.roll_back(&marker.and_then(|file| file.lock().map(|()| file)).on("lock", &path)?)
    }

    fn roll_back(&self, marker: &File) -> Result<Option<RunId>> {
        let (path, mut id) = (self.marker_path(), String::new());
        File::open(&path).and_then(|mut file| file.read_to_string(&mut id)).on("read", &path)?;
        if id.is_empty() {
            return Ok(None);
        }
        let cut_short = self.find(&id).ok().filter(|summary| summary.status != Status::Finished);
        let Some(run) = cut_short.map(|summary| self.load(summary)).transpose()? else {
            return marker.set_len(0).on("write", &path).map(|()| None);
        };
        let (undo, header) = (Undo::plan(self, &run, &[])?, &run.summary.header);
        // If someone has worked on the half that was applied, the journals stay to bring that back.
        let (keeps_work, command) =
            (!undo.conflicts.is_empty(), vec!["stell".into(), "undo".into(), id.clone()]);
        let (undone, _) =
            undo.carry_out(Header::new(format!("u{id}").parse()?, &header.root.0, command), || ())?;
        marker.set_len(0).on("write", &path)?;
        if !keeps_work {
            [&undone.id, &header.id].into_iter().for_each(|id| self.discard(id));
        }
        Ok(header.applies.clone())
    }
}
