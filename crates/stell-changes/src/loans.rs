//! What a run's copies have done to the host's tree for as long as the run lasts, so that it can be put
//! right if stell is killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use stell_base::{Context, Result};
use stell_plan::Overlay;

use crate::likeness::{Sharing, clone_entry};
use crate::run::Status;
use crate::stage::{Stage, runs_with_layers, stage_removal};
use crate::state::{FileId, Kind, Text};
use crate::store::Store;
use crate::tree::Tree;

/// It has one [`Loan`] to a line, and the version of the stage that it lies in.
const FILE: &str = "loans";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Loan {
    /// An empty file or folder with this inode stands in at the path.
    StandIn(Text, FileId),
    /// The entry at the first path has been removed, and is saved at the second. The third is where
    /// its removal would be staged.
    Removed(Text, Text, Text),
}

impl Loan {
    /// Notes it in the stage's `folder`.
    pub(crate) fn note(&self, folder: &Path) -> io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        File::options().append(true).create(true).open(folder.join(FILE))?.write_all(&line)
    }
}

/// Says that the run whose stage is in `folder` has put everything right by itself.
pub(crate) fn close(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// What kind the stand-in with this `id` at `path` is, unless it is gone or has been put to use.
pub(crate) fn unused_stand_in(
    tree: &mut Tree,
    path: &Path,
    id: FileId,
) -> io::Result<Option<Kind>> {
    let now = tree.look(path)?;
    Ok(if now.inode.id == id && is_empty(tree, path)? { Some(now.kind) } else { None })
}

/// Whether `path` is an empty file or folder, as a stand-in is.
pub(crate) fn is_empty(tree: &mut Tree, path: &Path) -> io::Result<bool> {
    let now = tree.look(path)?;
    Ok(match now.kind {
        Kind::File => now.size == 0,
        Kind::Folder => tree.names_in(path)?.is_empty(),
        _ => false,
    })
}

/// Removes the stand-ins of each run that was killed, and puts back what it had removed. Those
/// removals then wait for review.
pub fn put_right_after_kills(store: &Store) -> Result<()> {
    for run in runs_with_layers(store) {
        let folder = Overlay::folder_of(&store.folder, &run);
        let Ok(text) = fs::read(folder.join(FILE)) else { continue };
        let Ok(summary) = store.find(&run) else { continue };
        if summary.status == Status::Running || Stage::standing_of(store, &run).is_err() {
            continue;
        }
        // The journal is ended first, or it would take this for someone else's work.
        let ended = store.load(summary)?;
        let lines = text.split(|byte| *byte == b'\n');
        let loans: Vec<Loan> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        repay(&loans).and_then(|()| close(&folder)).on("clear up after", &folder)?;
        if Stage::open(store, &ended)?.is_some_and(|stage| stage.changes.is_empty()) {
            crate::stage::discard(store, &run)?;
        }
    }
    Ok(())
}

/// The latest first, so that a folder is back before its files, and a stand-in in one goes before it.
fn repay(loans: &[Loan]) -> io::Result<()> {
    let tree = &mut Tree::default();
    for loan in loans.iter().rev() {
        match loan {
            Loan::StandIn(Text(path), id) => {
                if let Some(kind) = unused_stand_in(tree, path, *id)? {
                    tree.remove(path, kind)?;
                }
            }
            Loan::Removed(Text(path), Text(saved), Text(staged)) => {
                let folder = path.parent().unwrap_or(path);
                let has_room = tree.look(path)?.kind == Kind::Missing
                    && tree.look(folder)?.kind == Kind::Folder;
                if has_room && clone_entry(tree, saved, path, Sharing::Copy).is_ok() {
                    // This fails within a folder whose own removal is staged.
                    let _ = stage_removal(staged);
                }
            }
        }
    }
    Ok(())
}
