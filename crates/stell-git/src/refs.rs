//! Protected branches: what they point at, and which changes to git's files would move them.

use std::path::{Path, PathBuf};

use stell_base::paths::read_bounded;

const MAX_BYTES: u64 = 1 << 30;

/// The branches of one repository that may not be moved.
#[derive(Debug, Clone, Default)]
pub struct Branches {
    /// The git folder that holds the refs.
    pub common_dir: PathBuf,
    /// The branches.
    pub names: Vec<String>,
}

/// What is about to be at a path.
#[derive(Debug, Clone, Copy)]
pub enum Becomes<'a> {
    /// Nothing.
    Missing,
    /// An empty folder, or one whose entries are asked about in turn.
    Folder,
    /// The file that is now at this path.
    File(&'a Path),
    /// Something that cannot be known beforehand.
    Unknown,
}

impl Branches {
    /// What each branch points at now, if it exists.
    pub fn tips(&self) -> Vec<Option<String>> {
        let packed = self.common_dir.join("packed-refs");
        self.names.iter().map(|name| tip(Some(&self.loose(name)), Some(&packed), name)).collect()
    }

    /// The branch that would move if `path` changed so. Git may pack a branch, since its value stays.
    pub fn moved_by(&self, path: &Path, becomes: Becomes) -> Option<&str> {
        let packed = self.common_dir.join("packed-refs");
        let moves = |name: &&String| {
            let loose = self.loose(name);
            let new = match becomes {
                _ if path != loose && path != packed => {
                    // A link in place of a folder on the way would supply its own file.
                    return loose.starts_with(path)
                        && path.starts_with(self.common_dir.join("refs"))
                        && !matches!(becomes, Becomes::Missing | Becomes::Folder);
                }
                Becomes::Missing => None,
                Becomes::File(source) if !source.is_symlink() => Some(source),
                _ => return true,
            };
            let after = if path == loose {
                tip(new, Some(&packed), name)
            } else {
                tip(Some(&loose), new, name)
            };
            after != tip(Some(&loose), Some(&packed), name)
        };
        self.names.iter().find(moves).map(String::as_str)
    }

    /// Each branch that would move, with its own file, if each file became the one that `becomes` names.
    pub fn moved_if(
        &self,
        becomes: impl Fn(&Path) -> Option<PathBuf>,
    ) -> impl Iterator<Item = (PathBuf, &str)> {
        let packed = becomes(&self.common_dir.join("packed-refs"));
        let moves = move |(name, before): &(&String, Option<String>)| {
            tip(becomes(&self.loose(name)).as_deref(), packed.as_deref(), name) != *before
        };
        self.names
            .iter()
            .zip(self.tips())
            .filter(moves)
            .map(|(name, _)| (self.loose(name), &**name))
    }

    fn loose(&self, name: &str) -> PathBuf {
        self.common_dir.join("refs/heads").join(name)
    }
}

impl super::Repo {
    fn symbolic(path: &Path, prefix: &str) -> Option<String> {
        let text = String::from_utf8(read_bounded(path, 4096).ok()?).ok()?;
        Some(text.trim().strip_prefix("ref: ")?.strip_prefix(prefix)?.into())
    }

    /// The branch that is checked out.
    pub fn branch(&self) -> Option<String> {
        Self::symbolic(&self.git_dir.join("HEAD"), "refs/heads/")
    }

    /// The ref that would be checked out, and its commit, if each file became the one that `becomes` names.
    pub fn head_if(&self, becomes: impl Fn(&Path) -> Option<PathBuf>) -> Option<(String, String)> {
        let head = becomes(&self.git_dir.join("HEAD"))?;
        let (name, loose) =
            match Self::symbolic(&head, "refs/heads/").filter(|it| !it.contains("..")) {
                Some(branch) => {
                    let name = format!("refs/heads/{branch}");
                    let loose = becomes(&self.common_dir.join(&name));
                    (name, loose)
                }
                None => ("HEAD".into(), Some(head)),
            };
        let packed = becomes(&self.common_dir.join("packed-refs"));
        let id = value(loose.as_deref(), packed.as_deref(), &name).filter(|id| Self::is_id(id))?;
        Some((name, id))
    }

    /// The branch that `origin` calls its default, or failing that the usual names for one.
    pub fn default_branches(&self) -> Vec<String> {
        let of_origin = Self::symbolic(
            &self.common_dir.join("refs/remotes/origin/HEAD"),
            "refs/remotes/origin/",
        );
        of_origin
            .map_or_else(|| ["main", "master", "trunk"].map(String::from).into(), |name| vec![name])
    }
}

/// What the ref with this `full` name points at.
pub(super) fn value_of(common_dir: &Path, full: &str) -> Option<String> {
    let is_ref = full.starts_with("refs/") && !full.contains("..");
    value(
        is_ref.then(|| common_dir.join(full)).as_deref(),
        Some(&common_dir.join("packed-refs")),
        full,
    )
}

fn tip(loose: Option<&Path>, packed: Option<&Path>, branch: &str) -> Option<String> {
    value(loose, packed, &format!("refs/heads/{branch}"))
}

/// A loose ref outranks the packed one.
fn value(loose: Option<&Path>, packed: Option<&Path>, full: &str) -> Option<String> {
    let text = loose.and_then(|file| read_bounded(file, MAX_BYTES).ok());
    // If the name is packed twice, git may take either.
    let packed = || packed_values(packed?, full).into_iter().reduce(|a, b| format!("{a} {b}"));
    text.map(|id| String::from_utf8_lossy(&id).trim().to_owned()).or_else(packed)
}

/// The value on each line of the `packed-refs` at `file` that has the ref with this `full` name.
pub fn packed_values(file: &Path, full: &str) -> Vec<String> {
    let (text, suffix) = (read_bounded(file, MAX_BYTES).unwrap_or_default(), format!(" {full}"));
    String::from_utf8_lossy(&text)
        .lines()
        .filter_map(|line| line.strip_suffix(&suffix))
        .map(Into::into)
        .collect()
}
