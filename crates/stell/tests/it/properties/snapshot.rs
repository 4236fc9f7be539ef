//! All that undo and apply must get right about a tree.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    /// Type and mode, in octal.
    mode: String,
    /// A file's bytes or a link's target.
    content: String,
    /// Access control lists are among them.
    attributes: BTreeMap<String, String>,
}

/// Device and inode.
type FileId = (u64, u64);

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub entries: BTreeMap<PathBuf, Entry>,
    /// The regular files among them.
    pub files: BTreeMap<PathBuf, FileId>,
    /// Those of the files that are mostly holes.
    sparse: BTreeSet<PathBuf>,
}

impl Snapshot {
    /// Adds `path` and all beneath it, as `name`.
    pub fn add(&mut self, name: &Path, path: &Path) {
        let metadata = path.symlink_metadata().unwrap();
        let mut content = String::new();
        if metadata.is_dir() {
            for entry in fs::read_dir(path).unwrap() {
                let entry = entry.unwrap();
                self.add(&name.join(entry.file_name()), &entry.path());
            }
        } else if metadata.is_file() {
            content = readable(&fs::read(path).unwrap());
            self.files.insert(name.into(), (metadata.dev(), metadata.ino()));
            if metadata.len() >= 64 << 10 && metadata.blocks() * 512 < metadata.len() / 2 {
                self.sparse.insert(name.into());
            }
        } else {
            content = format!("{:?}", fs::read_link(path).ok());
        }
        let entry =
            Entry { mode: format!("{:o}", metadata.mode()), content, attributes: attributes(path) };
        self.entries.insert(name.into(), entry);
    }

    /// Only the paths that are `wanted`.
    pub fn only(&self, wanted: impl Fn(&Path) -> bool) -> Self {
        let mut part = self.clone();
        part.entries.retain(|path, _| wanted(path));
        part.files.retain(|path, _| wanted(path));
        part.sparse.retain(|path| wanted(path));
        part
    }

    /// This, but with `path` and all beneath it as `other` has them. They share no file with the rest.
    pub fn with(&self, path: impl AsRef<Path>, other: &Self) -> Self {
        let mut merged = self.only(|it| !it.starts_with(&path));
        let part = other.only(|it| it.starts_with(&path));
        merged.entries.extend(part.entries);
        merged.sparse.extend(part.sparse);
        // A file of the other time may have the number of one that had gone by then.
        merged.files.extend(part.files.into_iter().map(|(it, (dev, ino))| (it, (!dev, ino))));
        merged
    }

    /// Every name of the file at `path`.
    pub fn names_of(&self, path: &Path) -> Vec<&Path> {
        let file = self.files.get(path);
        self.files.iter().filter(|(_, id)| Some(*id) == file).map(|(it, _)| it.as_path()).collect()
    }

    /// For each file, the first of its names.
    fn first_names(&self) -> HashMap<&PathBuf, &PathBuf> {
        let mut first = HashMap::new();
        self.files.iter().map(|(path, id)| (path, *first.entry(id).or_insert(path))).collect()
    }

    /// How this differs from `expected`, in words.
    pub fn differences(&self, expected: &Self) -> Vec<String> {
        let first_names = [self.first_names(), expected.first_names()];
        let paths: BTreeSet<_> = self.entries.keys().chain(expected.entries.keys()).collect();
        let mut lines = Vec::new();
        for path in paths {
            let [is, should] = [self, expected].map(|it| it.entries.get(path));
            if is != should {
                lines.push(format!("{path:?} is {is:?}\n  and should be {should:?}"));
            } else if first_names[0].get(path) != first_names[1].get(path) {
                let [is, should] = [self, expected].map(|it| it.names_of(path));
                lines.push(format!("{path:?} has the names {is:?}, and should have {should:?}"));
            } else if expected.sparse.contains(path) && !self.sparse.contains(path) {
                lines.push(format!("{path:?} has lost its holes"));
            }
        }
        lines
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Self, when: &str) {
        let differences = self.differences(expected);
        assert!(differences.is_empty(), "{when}:\n{}", differences.join("\n"));
    }
}

/// With each stretch of zeros as its length.
fn readable(bytes: &[u8]) -> String {
    let describe = |stretch: &[u8]| match stretch[0] {
        0 => format!("<{} zeros>", stretch.len()),
        _ => stretch.escape_ascii().to_string(),
    };
    bytes.chunk_by(|a, b| (*a == 0) == (*b == 0)).map(describe).collect()
}

fn attributes(path: &Path) -> BTreeMap<String, String> {
    let mut names = [0; 1024];
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap();
    let mut found = BTreeMap::new();
    for name in std::str::from_utf8(&names[..length]).unwrap().split_terminator('\0') {
        let mut value = [0; 1024];
        let length = rustix::fs::lgetxattr(path, name, &mut value[..]).unwrap();
        found.insert(name.to_owned(), value[..length].escape_ascii().to_string());
    }
    found
}
