//! Finds content by its digest: where a run has kept it, where it lives on, or in a later run.
//! Whatever is found has been checked, so damaged content counts as missing.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::change::{Change, kept_path};
use crate::edits::Content;
use crate::line::{Line, Lines};
use crate::run::Summary;
use crate::state::{Digest, Kind, State};
use crate::store::Store;
use crate::tree::{Tree, open_kept};

pub(crate) struct Finder<'a> {
    store: &'a Store,
    /// The run whose content is looked for.
    run: &'a Summary,
    /// For each path, where later runs have kept or moved what they found there.
    later: Option<HashMap<PathBuf, Vec<PathBuf>>>,
}

impl<'a> Finder<'a> {
    pub(crate) fn new(store: &'a Store, run: &'a Summary) -> Self {
        Self { store, run, later: None }
    }

    /// Where the old content of `change` is. `other_names` are those that its file had.
    pub(crate) fn old(
        &mut self,
        tree: &mut Tree,
        change: &Change,
        other_names: &[PathBuf],
    ) -> Option<Content> {
        let is_index = self.run.header.is_index(&change.path);
        if let Some((folder, number)) = change.kept_in.as_ref().zip(change.before.content)
            && holds(open_kept(&kept_path(folder, number)), &change.before, is_index)
        {
            return Some(Content::Kept(folder.clone(), number));
        }
        let mut places = change.moved_to.iter().chain([&change.path]).chain(other_names);
        let found = places.find_map(|place| self.once_at(tree, place, &change.before, is_index))?;
        Some(Content::File(found.into()))
    }

    /// A file that has, or starts with, the content of `state`, which the run left at `path`.
    pub(crate) fn once_at(
        &mut self,
        tree: &mut Tree,
        path: &Path,
        state: &State,
        is_index: bool,
    ) -> Option<PathBuf> {
        let mut has_it = |file: &Path| {
            tree.look(file).is_ok_and(|found| found.kind == Kind::File)
                && holds(tree.open(file, OFlags::RDONLY), state, is_index)
        };
        if has_it(path) {
            return Some(path.into());
        }
        let later = self.later.get_or_insert_with(|| later_places(self.store, self.run));
        later.get(path)?.iter().find(|file| has_it(file)).cloned()
    }
}

fn holds(file: io::Result<File>, state: &State, is_index: bool) -> bool {
    let check = |file: File| {
        let length = file.metadata()?.len();
        // The digest of an index is that of all of it.
        let is_long_enough = length == state.size || (length > state.size && !is_index);
        io::Result::Ok(
            is_long_enough && Some(Digest::of_file(&file, state.size, is_index)?) == state.digest,
        )
    };
    file.and_then(check).unwrap_or(false)
}

fn later_places(store: &Store, run: &Summary) -> HashMap<PathBuf, Vec<PathBuf>> {
    let mut places: HashMap<PathBuf, Vec<PathBuf>> = HashMap::new();
    for later in store.since(run) {
        let kept = store.kept_path(&later.name);
        let lines = File::open(store.journal_path(&later.name)).and_then(|file| Lines::of(&file));
        for line in lines.into_iter().flatten().map_while(Result::ok) {
            let (path, place) = match line {
                Line::Before(path, state) => (path, state.content.map(|it| kept_path(&kept, it))),
                Line::After(path, _, old) => (path, old.moved_to.map(|to| to.0)),
                _ => continue,
            };
            if let Some(place) = place {
                places.entry(path.0).or_default().push(place);
            }
        }
    }
    places
}

/// Opens `content`, which the finder has found.
pub(crate) fn open(tree: &mut Tree, content: &Content) -> io::Result<File> {
    match content {
        Content::Kept(folder, number) => open_kept(&kept_path(folder, *number)),
        Content::File(path) => tree.open(path, OFlags::RDONLY),
        Content::Same | Content::Start | Content::Bytes(_) => Err(io::ErrorKind::NotFound.into()),
    }
}
