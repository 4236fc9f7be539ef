//! Tells git's own files from the project's.

use std::path::Path;

use crate::Header;

impl Header {
    /// The git folder that `path` is in or is, and the rest of the path.
    fn split_git<'a>(&self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        let is_known = |folder: &&Path| {
            folder.ends_with(".git") || self.git_dirs.iter().any(|dir| dir.0 == *folder)
        };
        // This runs for every changed path, and most have no ".git" in them at all.
        let text = path.as_os_str().as_encoded_bytes();
        if !text.windows(4).any(|part| part == b".git") && path.starts_with(&self.root.0) {
            return None;
        }
        let folder = path.ancestors().filter(is_known).last()?;
        Some((folder, path.strip_prefix(folder).ok()?))
    }

    pub(crate) fn is_in_git(&self, path: &Path) -> bool {
        self.split_git(path).is_some()
    }

    /// Whether `path` is an index, which git rewrites whenever it looks at the work tree.
    pub(crate) fn is_index(&self, path: &Path) -> bool {
        path.ends_with("index") && self.split_git(path).is_some_and(|(_, rest)| !names_a_ref(rest))
    }

    /// The `objects` folder that `path` lies beneath.
    pub(crate) fn object_store<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_store = |folder: &&Path| {
            folder.ends_with("objects")
                && (self.split_git(folder).is_some_and(|(_, rest)| !names_a_ref(rest))
                    || folder.parent().is_some_and(is_git_dir))
        };
        path.ancestors().skip(1).find(is_store)
    }

    /// What `packed-refs` says of the ref whose own file would be at `path`, as that file would say it.
    pub(crate) fn packed_value(&self, path: &Path) -> Option<String> {
        let refs = path
            .ancestors()
            .filter(|above| above.ends_with("refs") && self.is_in_git(above))
            .last()?;
        let (packed, name) =
            (refs.with_file_name("packed-refs"), path.strip_prefix(refs.parent()?).ok()?.to_str()?);
        stell_git::packed_values(&packed, name).into_iter().next().map(|id| format!("{id}\n"))
    }
}

/// Whether `folder` is a git folder now, under any name.
pub(crate) fn is_git_dir(folder: &Path) -> bool {
    folder.join("HEAD").is_file()
        && (folder.join("objects").is_dir() || folder.join("commondir").is_file())
}

/// A branch may be called `index` or `objects/x`.
fn names_a_ref(rest: &Path) -> bool {
    rest.iter().any(|name| name == "refs")
}
