//! Ends a journal: records how each touched path ended up, if it ended up different.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use stell_base::Error;
use stell_base::paths::bytes;
use stell_base::state::now_ms;

use crate::record::Line;
use crate::store::lines_of;
use crate::tree::{Tree, meaning_of};
use crate::{Change, Ending, Header, Journal, Kind, State, Text, content};

/// Paths are compared this many at a time, so that memory stays flat.
const BATCH: usize = 4096;
const WORTH_A_THREAD: usize = 64;

/// A journal that has its last line.
#[derive(Debug, Clone)]
pub struct Finished {
    /// That line.
    pub ending: Ending,
    /// The build folders whose changes were not kept.
    pub left_out: Vec<PathBuf>,
}

/// Counts the changes that a person would: each file, and each folder with no change in it.
#[derive(Default)]
struct Tally {
    files: usize,
    git_files: usize,
    folders: std::collections::HashSet<Vec<u8>>,
    parents: std::collections::HashSet<Vec<u8>>,
}

impl Tally {
    fn add(&mut self, change: &Change) {
        let parent = bytes(change.path.parent().unwrap_or(&change.path));
        if !self.parents.contains(parent) {
            self.parents.insert(parent.into());
        }
        match (change.in_git, change.is_of_folder()) {
            (true, folder) => self.git_files += usize::from(!folder),
            (false, true) => self.folders.extend([bytes(&change.path).to_vec()]),
            (false, false) => self.files += 1,
        }
    }
}

impl Change {
    /// Whether nothing but a folder is involved.
    pub fn is_of_folder(&self) -> bool {
        [self.before.kind, self.after.kind]
            .iter()
            .all(|kind| matches!(kind, Kind::Folder | Kind::Missing))
    }
}

impl Journal {
    /// Ends the journal with `ending`. `vet` sees each change, and may return a finding about it.
    pub fn finish(
        self,
        ending: Ending,
        vet: impl FnMut(&Change) -> Option<String>,
    ) -> io::Result<Finished> {
        self.conclude(Ending { ended_ms: now_ms(), ..ending }, None, vet)
    }

    /// What changed after `died`, a file time, is taken for someone else's work.
    pub(crate) fn conclude(
        mut self,
        mut ending: Ending,
        died: Option<(i64, i64)>,
        mut vet: impl FnMut(&Change) -> Option<String>,
    ) -> io::Result<Finished> {
        let (mut tally, mut needed, mut left_out) = (Tally::default(), HashMap::new(), Vec::new());
        let mut befores = lines_of(&self.file)?.filter_map(|line| match line {
            Ok(Line::Before(path, state)) => Some(Ok((path.0, state))),
            Ok(Line::LeftOut(folder)) => {
                left_out.push(folder.0);
                None
            }
            other => other.err().map(Err),
        });
        loop {
            let batch: Vec<_> = befores.by_ref().take(BATCH).collect::<io::Result<_>>()?;
            if batch.is_empty() {
                break;
            }
            let mut text = Vec::new();
            for mut change in compare_all(&batch, &self.header, self.contents.folder()) {
                let is_later =
                    |died| change.after.kind != Kind::Folder && change.after.inode.changed > died;
                let seen_changing = self.is_foreign(&change.path, &change.after);
                if seen_changing
                    && change.before.mode == change.after.mode
                    && self.was_left_alone(&change.path, &change.before)
                {
                    continue;
                }
                change.foreign = seen_changing || died.is_some_and(is_later);
                tally.add(&change);
                ending.findings.extend(vet(&change));
                needed.extend(
                    change.before.content.map(|number| (number, change.before.inode.links > 1)),
                );
                change.after.inode = <_>::default();
                let foreign = change.foreign.then(|| Line::Foreign(Text(change.path.clone())));
                for line in
                    foreign.into_iter().chain([Line::After(Text(change.path), change.after)])
                {
                    serde_json::to_writer(&mut text, &line)?;
                    text.push(b'\n');
                }
            }
            self.append_text(&text)?;
        }
        drop(befores);
        tally.parents.extend(left_out.iter().map(|folder| bytes(folder).to_vec()));
        ending.files_changed = tally.files + tally.folders.difference(&tally.parents).count();
        ending.git_files_changed = tally.git_files;
        ending.kept_bytes = self.contents.settle(&needed);
        self.append(&Line::End(ending.clone()))?;
        // Until that line is written, recovery would compare with all of the content again.
        self.contents.prune(&needed);
        Ok(Finished { ending, left_out })
    }
}

/// `error`, which kept a journal from being ended, with what that means for the run.
pub fn still_undoable(error: Error) -> Error {
    error.with_hint(
        "nothing is lost: once that disk has room and can be written, `stell undo` takes the run back",
    )
}

fn compare_all(batch: &[(PathBuf, State)], header: &Header, kept: &Path) -> Vec<Change> {
    let compare_each = |tree: &mut Tree, part: &[(PathBuf, State)]| -> Vec<Change> {
        part.iter().filter_map(|(path, before)| compare(tree, path, before, header, kept)).collect()
    };
    if batch.len() >= WORTH_A_THREAD {
        // Two threads must not open up the same locked folder, or one would record the other's mode.
        let timid = |part| {
            let tree = &mut Tree::timid();
            Some(compare_each(tree, part)).filter(|_| !tree.was_refused())
        };
        let (first, second) = batch.split_at(batch.len() / 2);
        let halves = std::thread::scope(|scope| {
            let helper = std::thread::Builder::new().spawn_scoped(scope, || timid(second)).ok()?;
            timid(first).zip(helper.join().expect("comparing does not panic"))
        });
        if let Some((first, second)) = halves {
            return first.into_iter().chain(second).collect();
        }
    }
    compare_each(&mut Tree::default(), batch)
}

/// What cannot be read counts as changed, so that its old state is not thrown away.
fn compare(
    tree: &mut Tree,
    path: &Path,
    before: &State,
    header: &Header,
    kept: &Path,
) -> Option<Change> {
    let after = tree.read(path, header).or_else(|_| tree.look(path));
    let after = after.unwrap_or(State { kind: Kind::File, ..State::default() });
    let mut before = before.clone();
    let is_index = header.is_index(path);
    if after.kind == Kind::File && (before.size == after.size || is_index) {
        before.digest = before
            .content
            .and_then(|number| meaning_of(content::open(kept, number).ok()?, is_index).ok());
    }
    let relinked =
        before.inode.links > 1 && before.kind == Kind::File && before.inode.id != after.inode.id;
    let same =
        before.is_same(&after) && (after.kind != Kind::File || after.digest.is_some()) && !relinked;
    (!same).then(|| Change {
        path: path.into(),
        before,
        after,
        foreign: false,
        in_git: header.is_in_git(path),
    })
}
