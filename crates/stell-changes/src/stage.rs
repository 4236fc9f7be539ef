//! The changes of a staged run, which lie in the upper layers of its overlays until they are applied.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, FileType, OFlags};
use serde::{Deserialize, Serialize};
use stell_base::state::{self, make_private};
use stell_base::{Context, Result, RunId};
use stell_plan::Overlay;

use crate::tree::Tree;
use crate::{Change, Header, Kind, State, Status, Store, Text};

const RECORD: &str = "stage.json";

#[derive(Debug, Serialize, Deserialize)]
struct Record {
    /// When the run began, in seconds and nanoseconds since 1970.
    started: (i64, i64),
    /// The real folder beneath each overlay.
    roots: Vec<Text>,
    terms: serde_json::Value,
    /// Once the run is over: each path, its real state then, its staged one, and whether the real
    /// one changed during the run.
    changes: Option<Vec<(Text, State, State, bool)>>,
}

/// The changes of a staged run that are neither applied nor discarded.
#[derive(Debug)]
pub struct Stage {
    /// The run's.
    pub header: Header,
    /// In path order. A file that is only added has no digest.
    pub changes: Vec<Change>,
    folder: PathBuf,
    record: Record,
}

impl Store {
    fn stage_folder(&self, run: &RunId) -> PathBuf {
        Overlay::folder_of(&self.folder, run)
    }

    /// Makes the layers of `overlays`. `terms` is kept for whoever applies them.
    pub fn begin_stage(
        &self,
        run: &RunId,
        overlays: &[Overlay],
        terms: serde_json::Value,
    ) -> Result<()> {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        for Overlay { path, upper, work, .. } in overlays {
            [upper, work].iter().try_for_each(|layer| make_private(layer))?;
            // The top of an overlay is the top of its upper layer.
            path.metadata()
                .and_then(|real| fs::set_permissions(upper, real.permissions()))
                .on("stage", path)?;
        }
        let roots = overlays.iter().map(|overlay| Text(overlay.path.clone())).collect();
        let started = (now.as_secs() as i64, now.subsec_nanos().into());
        state::store(
            &self.stage_folder(run).join(RECORD),
            &Record { started, roots, terms, changes: None },
        )
    }

    /// Whether `run` has changes that wait.
    pub fn is_staged(&self, run: &RunId) -> bool {
        self.stage_folder(run).join(RECORD).exists()
    }

    /// The waiting changes of the run of `header`, which must be over. They are listed on first use.
    pub fn stage(&self, header: &Header) -> Result<Option<Stage>> {
        let folder = self.stage_folder(&header.id);
        let Some(mut record) = state::load::<Record>(&folder.join(RECORD))? else {
            return Ok(None);
        };
        let listed = record.changes.take();
        let mut stage = Stage { header: header.clone(), changes: Vec::new(), folder, record };
        let is_new = listed.is_none();
        let change = |(Text(path), before, after, foreign)| Change {
            in_git: header.is_in_git(&path),
            path,
            before,
            after,
            foreign,
        };
        stage.changes = match listed {
            Some(listed) => listed.into_iter().map(change).collect(),
            None => stage.list().on("list the changes in", &stage.folder)?,
        };
        if is_new && !stage.changes.is_empty() {
            stage.save()?;
        }
        Ok(Some(stage))
    }

    /// Throws away what `run` has staged. The record goes first, so that half of it is never applied.
    pub fn discard_stage(&self, run: &RunId) -> Result<()> {
        let folder = self.stage_folder(run);
        match fs::remove_file(folder.join(RECORD)) {
            Err(_) if !folder.exists() => Ok(()),
            _ => remove_all(&folder).on("remove", &folder),
        }
    }

    /// Removes the layers that have no record, since stell died while it made or discarded them.
    pub(crate) fn sweep_stages(&self) {
        let names = fs::read_dir(self.folder.join(Overlay::FOLDER)).into_iter().flatten().flatten();
        for run in names.filter_map(|entry| entry.file_name().to_str()?.parse::<RunId>().ok()) {
            // The run may have made its record, and ended, since the first look.
            let has_ended = || self.find(run.as_str()).is_ok_and(|it| it.status != Status::Running);
            if !self.is_staged(&run) && has_ended() && !self.is_staged(&run) {
                let _ = self.discard_stage(&run);
            }
        }
    }
}

/// The kernel closes an overlay's work folder to everyone, and a command may close any other.
fn remove_all(folder: &Path) -> io::Result<()> {
    if fs::remove_dir_all(folder).is_ok() {
        return Ok(());
    }
    let mut todo = vec![folder.to_owned()];
    while let Some(inner) = todo.pop() {
        fs::set_permissions(&inner, fs::Permissions::from_mode(0o700))?;
        let folders = fs::read_dir(inner)?
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        todo.extend(folders.map(|entry| entry.path()));
    }
    fs::remove_dir_all(folder)
}

impl Stage {
    /// What [`Store::begin_stage`] was given.
    pub fn terms(&self) -> &serde_json::Value {
        &self.record.terms
    }

    /// Where the staged version of the real `path` is.
    pub fn source(&self, path: &Path) -> PathBuf {
        let within = self
            .record
            .roots
            .iter()
            .enumerate()
            .filter_map(|(at, root)| Some((at, path.strip_prefix(&root.0).ok()?)));
        let (at, relative) = within
            .min_by_key(|(_, relative)| relative.as_os_str().len())
            .unwrap_or((0, "".as_ref()));
        Overlay::upper_in(&self.folder, at).join(relative).components().collect()
    }

    /// How `path` is changed, if it is.
    pub fn change(&self, path: &Path) -> Option<&Change> {
        self.changes
            .binary_search_by(|change| change.path.as_path().cmp(path))
            .ok()
            .map(|at| &self.changes[at])
    }

    /// Stores the list of changes as it now is.
    pub(crate) fn save(&mut self) -> Result<()> {
        let stored =
            |it: &Change| (Text(it.path.clone()), it.before.clone(), it.after.clone(), it.foreign);
        self.record.changes = Some(self.changes.iter().map(stored).collect());
        let saved = state::store(&self.folder.join(RECORD), &self.record);
        self.record.changes = None;
        saved
    }

    fn list(&self) -> io::Result<Vec<Change>> {
        let (staged, real) = (&mut Tree::default(), &mut Tree::default());
        let mut wanted: BTreeMap<PathBuf, State> = BTreeMap::new();
        for Text(root) in &self.record.roots {
            let top = self.source(root);
            for source in [top.clone()].into_iter().chain(staged.descendants(&top)?) {
                let path: PathBuf =
                    root.join(source.strip_prefix(&top).unwrap_or(&source)).components().collect();
                let mut after = staged.look(&source)?;
                if after.kind == Kind::Socket && is_whiteout(staged, &source)? {
                    after = State::default();
                }
                // A folder comes before its entries, which then take their places again.
                let replaces = after.kind != Kind::Folder || is_opaque(staged, &source)?;
                if replaces && real.look(&path)?.kind == Kind::Folder {
                    wanted.extend(
                        real.descendants(&path)?.into_iter().map(|gone| (gone, State::default())),
                    );
                }
                wanted.insert(path, after);
            }
        }
        let mut changes = Vec::new();
        for (path, mut after) in wanted {
            let mut before = real.read(&path, &self.header)?;
            if (before.kind, after.kind) == (Kind::File, Kind::File) {
                after.digest = Some(self.digest(staged, &path)?);
            }
            if before.is_same(&after) {
                continue;
            }
            let foreign = match before.kind {
                Kind::Missing => false,
                Kind::Folder => self.was_moved(real, &path)?,
                _ if before.inode.changed > self.record.started => true,
                _ => self.is_in_moved_folder(real, &path)?,
            };
            (before.inode, after.inode) = Default::default();
            changes.push(Change {
                in_git: self.header.is_in_git(&path),
                path,
                before,
                after,
                foreign,
            });
        }
        Ok(changes)
    }

    /// Whether the real `folder` was moved or given a mode during the run. A new entry sets both its times.
    fn was_moved(&self, real: &mut Tree, folder: &Path) -> io::Result<bool> {
        let inode = real.look(folder)?.inode;
        Ok(inode.changed > self.record.started && inode.changed != inode.modified)
    }

    fn is_in_moved_folder(&self, real: &mut Tree, path: &Path) -> io::Result<bool> {
        let root = &self.header.root.0;
        for folder in path.ancestors().skip(1).take_while(|it| it.starts_with(root) && it != root) {
            if self.was_moved(real, folder)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The digest of the staged file for `path`.
    pub(crate) fn digest(&self, tree: &mut Tree, path: &Path) -> io::Result<String> {
        crate::tree::meaning_of(
            tree.open(&self.source(path), OFlags::RDONLY)?,
            self.header.is_index(path),
        )
    }
}

/// A removal is a device with the number 0, and a command can make no device.
fn is_whiteout(tree: &mut Tree, path: &Path) -> io::Result<bool> {
    let found = tree.within(path, |folder, name| {
        Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
    })?;
    Ok(FileType::from_raw_mode(found.st_mode) == FileType::CharacterDevice)
}

/// Whether the folder was made anew, and so hides what the real one holds.
fn is_opaque(tree: &mut Tree, folder: &Path) -> io::Result<bool> {
    let mut value = [0; 1];
    match rustix::fs::fgetxattr(
        tree.open(folder, OFlags::RDONLY)?,
        "user.overlay.opaque",
        &mut value[..],
    ) {
        Err(rustix::io::Errno::NODATA) => Ok(false),
        other => Ok(other? == 1 && value == *b"y"),
    }
}
