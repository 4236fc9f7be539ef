//! The old content of files, kept as cheaply as is safe.
//!
//! A file that is about to be removed is kept as a hard link, which costs no copy. One that lives
//! on is copied, unless it is large or has other names. A link shares the live file's content for
//! as long as the file has a name, so it is swapped for a copy before the run writes to the file,
//! and when the run ends.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags};
use stell_base::state::make_private;

use crate::tree::{Tree, open_file};
use crate::{Intent, Refusal, State};

/// A larger file that is only moved or given another mode does not hold up the command for a copy.
const LARGEST_COPIED: u64 = 16 << 20;

/// Old content that is still a hard link to its file.
#[derive(Clone, Copy)]
struct Shared {
    number: u32,
    /// How many names it had before the run.
    names: u64,
    /// Whether it counts towards the cap. A link to a file that still has a name takes no space.
    counted: bool,
}

pub(crate) struct Contents {
    folder: PathBuf,
    next: u32,
    used: u64,
    max_size: u64,
    /// By inode. The link keeps that number from being given to another file.
    shared: HashMap<(u64, u64), Shared>,
}

pub(crate) fn path_of(folder: &Path, number: u32) -> PathBuf {
    folder.join(number.to_string())
}

pub(crate) fn open(folder: &Path, number: u32) -> io::Result<File> {
    open_file(CWD, path_of(folder, number).as_os_str(), OFlags::RDONLY)
}

/// Copies `source` to `target` in one step. The kernel makes a reflink where it can.
fn copy(mut source: File, target: &Path) -> io::Result<()> {
    let draft = target.with_extension("new");
    let copied = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
    let copied = copied
        .and_then(|mut copy| io::copy(&mut source, &mut copy))
        .and_then(|_| fs::rename(&draft, target));
    copied.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Gives the kept content `number` an inode of its own.
pub(crate) fn detach(folder: &Path, number: u32) -> io::Result<()> {
    copy(open(folder, number)?, &path_of(folder, number))
}

impl Contents {
    /// `next` is the first number that is free in `folder`.
    pub(crate) fn new(folder: PathBuf, next: u32, max_size: u64) -> Self {
        Self { folder, next, used: 0, max_size, shared: HashMap::new() }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Keeps the content of the file at `path`, and returns its number.
    pub(crate) fn save(
        &mut self,
        tree: &mut Tree,
        path: &Path,
        state: &State,
        intent: Intent,
    ) -> Result<u32, Refusal> {
        if let Some(shared) = self.shared.get(&state.inode.id) {
            return Ok(shared.number);
        }
        if self.next == 0 {
            make_private(&self.folder).map_err(|error| io::Error::other(error.to_string()))?;
        }
        let (number, target) = (self.next, path_of(&self.folder, self.next));
        let link = |folder: &_, name: &OsStr| {
            Ok(rustix::fs::linkat(folder, name, CWD, &target, AtFlags::empty())?)
        };
        let is_cheap = state.size <= LARGEST_COPIED && self.used + state.size <= self.max_size / 2;
        let copies =
            intent == Intent::Write || intent == Intent::Keep && state.inode.links == 1 && is_cheap;
        // A link fails across file systems, and for another user's file.
        let linked = !copies && tree.within(path, link).is_ok();
        if linked {
            self.shared.insert(
                state.inode.id,
                Shared { number, names: state.inode.links, counted: false },
            );
        } else {
            self.charge(state.size, || copy(tree.open(path, OFlags::RDONLY)?, &target))?;
        }
        self.next += 1;
        Ok(number)
    }

    /// Makes sure that doing `intent` to the file in `state` cannot cost its kept content.
    pub(crate) fn protect(&mut self, state: &State, intent: Intent) -> Result<(), Refusal> {
        let id = state.inode.id;
        let Some(shared) = self.shared.get(&id).copied() else { return Ok(()) };
        let (folder, size) = (self.folder.clone(), if shared.counted { 0 } else { state.size });
        match intent {
            Intent::Keep => {}
            Intent::Write => {
                self.charge(size, || detach(&folder, shared.number))?;
                self.shared.remove(&id);
            }
            Intent::Remove | Intent::Create => {
                self.charge(size, || Ok(()))?;
                self.shared.insert(id, Shared { counted: true, ..shared });
            }
        }
        Ok(())
    }

    /// How many names the file in `state` has besides ours.
    pub(crate) fn names(&self, state: &State) -> u64 {
        state.inode.links - u64::from(self.shared.contains_key(&state.inode.id))
    }

    /// How many names it had before the run took or gave any.
    pub(crate) fn first_names(&self, state: &State) -> u64 {
        self.shared.get(&state.inode.id).map_or(state.inode.links, |shared| shared.names)
    }

    pub(crate) fn has_links(&self) -> bool {
        !self.shared.is_empty()
    }

    fn charge(&mut self, size: u64, store: impl FnOnce() -> io::Result<()>) -> Result<(), Refusal> {
        if self.used + size > self.max_size {
            return Err(Refusal::Full);
        }
        store()?;
        self.used += size;
        Ok(())
    }

    /// Once the run has ended, parts what is `needed` from live files, and returns its bytes.
    /// `needed` says of each number whether its file had other names all along.
    pub(crate) fn settle(&self, needed: &HashMap<u32, bool>) -> u64 {
        let (mut kept, mut live) = (0, Vec::new());
        for (number, had_other_names) in needed {
            match path_of(&self.folder, *number).symlink_metadata() {
                Ok(found) if found.nlink() > 1 && !had_other_names => {
                    live.push((found.len(), *number))
                }
                // A file with other names stays linked, so that undo can give it its name back.
                found => kept += found.map_or(0, |found| found.len()),
            }
        }
        // What does not fit stays a link, which is whole until someone edits the moved file in place.
        live.sort_unstable();
        for (size, number) in live {
            if kept + size <= self.max_size && detach(&self.folder, number).is_ok() {
                kept += size;
            }
        }
        kept
    }

    /// Removes the content of files that ended up unchanged.
    pub(crate) fn prune(&self, needed: &HashMap<u32, bool>) {
        for number in (0..self.next).filter(|number| !needed.contains_key(number)) {
            let _ = fs::remove_file(path_of(&self.folder, number));
        }
        if needed.is_empty() && self.next > 0 {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}
