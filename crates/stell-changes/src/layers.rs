//! Reads the upper layers of a staged run's overlays as a list of changes to the real tree.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode};
use stell_plan::Overlay;

use crate::attributes::overlay_note;
use crate::change::Change;
use crate::gone::Gone;
use crate::header::Header;
use crate::run::Run;
use crate::state::{FileId, FileTime, Inode, Kind, State};
use crate::tree::Tree;

#[derive(Debug)]
pub(crate) struct Layers {
    /// Where they are.
    pub folder: PathBuf,
    /// The real folder beneath each.
    pub roots: Vec<PathBuf>,
    /// Git's indexes, each of which has an [`index_copy`].
    pub indexes: Vec<PathBuf>,
    /// When the run began.
    pub started: FileTime,
}

/// Where in a stage's `folder` the index with this `number` is, as it was when the run began.
pub(crate) fn index_copy(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("index{number}"))
}

/// Where the staged version of the real `path` is, in a stage's `folder` with these `roots`.
pub(crate) fn source_in(folder: &Path, roots: &[PathBuf], path: &Path) -> PathBuf {
    let within = roots.iter().enumerate();
    let within = within.filter_map(|(at, root)| Some((at, path.strip_prefix(root).ok()?)));
    let innermost = within.min_by_key(|(_, relative)| relative.as_os_str().len());
    let (at, relative) = innermost.unwrap_or((0, "".as_ref()));
    Overlay::upper_in(folder, at).join(relative).components().collect()
}

/// Stages the removal of the real path whose place in a layer is `source`, as an overlay would.
pub(crate) fn stage_removal(source: &Path) -> io::Result<()> {
    std::fs::create_dir_all(source.parent().unwrap_or(source))?;
    Tree::default().within(source, |folder, name| {
        Ok(rustix::fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?)
    })
}

impl Layers {
    /// Where the staged version of the real `path` is.
    pub(crate) fn source(&self, path: &Path) -> PathBuf {
        source_in(&self.folder, &self.roots, path)
    }

    /// Each real path that has an entry in the layers, folders before what is in them.
    fn paths(&self, tree: &mut Tree) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for root in &self.roots {
            let top = self.source(root);
            paths.push(root.clone());
            tree.walk(&top, |source| {
                paths.push(root.join(source.strip_prefix(&top).unwrap_or(&source)))
            })?;
        }
        Ok(paths)
    }

    /// The real paths of all the names of each staged file that has several.
    pub(crate) fn hard_links(&self, tree: &mut Tree) -> io::Result<HashMap<FileId, Vec<PathBuf>>> {
        let mut links: HashMap<FileId, Vec<PathBuf>> = HashMap::new();
        for path in self.paths(tree)? {
            let staged = tree.look(&self.source(&path))?;
            if staged.has_other_names() {
                links.entry(staged.inode.id).or_default().push(path);
            }
        }
        Ok(links)
    }

    /// Whether the staged entry for `path` began as the overlay's copy of a real one.
    pub(crate) fn is_copied_up(&self, tree: &mut Tree, path: &Path) -> io::Result<bool> {
        Ok(overlay_note(tree.reference(&self.source(path))?, "origin")?.is_some())
    }

    /// Whether an overlay lay on `path`.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// What the run saw at `path`, without its content. `None` if that was whatever the real tree had.
    pub(crate) fn decided(&self, tree: &mut Tree, path: &Path) -> io::Result<Option<State>> {
        for above in path.ancestors().take_while(|above| self.covers(above)) {
            let source = self.source(above);
            let found = tree.look(&source)?;
            let hides_the_real = match found.kind {
                Kind::Missing => false,
                Kind::Socket if is_whiteout(tree, &source)? => true,
                _ if above == path => return Ok(Some(found)),
                Kind::Folder => overlay_note(tree.reference(&source)?, "opaque")? == Some(b'y'),
                _ => true,
            };
            if hides_the_real {
                return Ok(Some(State::default()));
            }
        }
        Ok(None)
    }

    /// What the layers of `run` change, in path order.
    pub(crate) fn list(&self, run: &Run) -> io::Result<Vec<Change>> {
        let header = run.header();
        let tree = &mut Tree::default();
        let mut changes = Vec::new();
        let wanted = self.wanted(tree, header)?;
        let indexes = (0..self.indexes.len()).map(|number| index_copy(&self.folder, number));
        let mut gone = Gone::new(run, self.started, indexes.collect());
        for (path, _) in wanted.iter().filter(|(_, after)| after.kind == Kind::Missing) {
            gone.note_removal(tree, path)?;
        }
        // Reading a file that its owner may not read moves its change time, under all its names.
        let times = wanted
            .keys()
            .map(|path| Ok(tree.look(path)?.inode.changed))
            .collect::<io::Result<Vec<_>>>()?;
        for ((path, mut after), changed) in wanted.into_iter().zip(times) {
            let mut before = tree.read(&path, header)?;
            before.inode.changed = changed;
            if self.roots.contains(&path) {
                after.attributes.clone_from(&before.attributes);
            }
            let at_first = self.index_at_first(tree, &path);
            // Git rewrites its index whenever it looks at the work tree, inside and outside alike.
            let was_only_refreshed =
                at_first.as_ref().is_some_and(|it| it.has_same_content(&after));
            if was_only_refreshed || before.is_same(&after) {
                continue;
            }
            let foreign = match at_first {
                Some(at_first) => !at_first.has_same_content(&before),
                None if before.kind == Kind::Missing => {
                    let is_copied_up = self.is_copied_up(tree, &path)?;
                    gone.has(tree, &path, is_copied_up)?
                }
                None => {
                    gone.has_origin_of(tree, &path)?
                        || self.has_changed_meanwhile(tree, run, &path, &before)?
                }
            };
            before.inode = Inode::default();
            after.inode = Inode::default();
            let in_git = header.is_in_git(&path);
            changes.push(Change { path, before, after, foreign, in_git, ..Change::default() });
        }
        Ok(changes)
    }

    /// What the run saw at each path that the layers decide.
    fn wanted(&self, tree: &mut Tree, header: &Header) -> io::Result<BTreeMap<PathBuf, State>> {
        let mut wanted = BTreeMap::new();
        for path in self.paths(tree)? {
            let source = self.source(&path);
            let is_removal =
                tree.look(&source)?.kind == Kind::Socket && is_whiteout(tree, &source)?;
            let after = if is_removal {
                State::default()
            } else {
                tree.read_as(&source, header.is_index(&path))?
            };
            // A folder comes before its entries, which then take their places again.
            let hides_the_real = after.kind != Kind::Folder
                || overlay_note(tree.reference(&source)?, "opaque")? == Some(b'y');
            if hides_the_real && tree.look(&path)?.kind == Kind::Folder {
                tree.walk(&path, |gone| drop(wanted.insert(gone, State::default())))?;
            }
            wanted.insert(path, after);
        }
        Ok(wanted)
    }

    /// If `path` is git's index, how it was when the run began.
    fn index_at_first(&self, tree: &mut Tree, path: &Path) -> Option<State> {
        let number = self.indexes.iter().position(|index| index == path)?;
        tree.read_as(&index_copy(&self.folder, number), true).ok()
    }

    /// Whether someone changed the real `path`, which is now in the state `real`, during the run.
    fn has_changed_meanwhile(
        &self,
        tree: &mut Tree,
        run: &Run,
        path: &Path,
        real: &State,
    ) -> io::Result<bool> {
        match real.kind {
            Kind::Folder => Ok(self.was_moved(real)),
            _ if real.inode.changed > self.started => Ok(true),
            _ => {
                let root = &run.header().root.0;
                let above = path.ancestors().skip(1);
                for folder in above.take_while(|folder| folder.starts_with(root) && folder != root)
                {
                    if self.was_moved(&tree.look(folder)?) {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }

    /// Whether a real `folder` was moved or given a mode during the run. A new entry sets both its times.
    fn was_moved(&self, folder: &State) -> bool {
        folder.inode.changed > self.started && folder.inode.changed != folder.inode.modified
    }
}

/// A removal is a device with the number 0, and a command can make no device.
fn is_whiteout(tree: &mut Tree, path: &Path) -> io::Result<bool> {
    let found = tree.within(path, |folder, name| {
        Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
    })?;
    Ok(FileType::from_raw_mode(found.st_mode) == FileType::CharacterDevice)
}
