//! Refs as files: a loose one for each, which outranks the ref's line in `packed-refs`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::error::RefError;
use super::storage::{RefFile, ref_storage};
use super::value::{Edit, RefValue, Updates, is_loose_name};
use super::view::{self, View, as_it_is, is_missing};
use crate::numbers::is_id;

const LARGEST_LOOSE: u64 = 1 << 16;
const LARGEST_PACKED: u64 = 1 << 30;
const MOST_LOOSE: usize = 2_000_000;

pub fn find(git_dir: &Path, view: View, name: &str) -> Result<Option<RefValue>, RefError> {
    if !is_loose_name(name) {
        return Err(RefError::BadName(name.into()));
    }
    if let Some(value) = read_loose(view, &git_dir.join(name))? {
        return Ok(Some(value));
    }
    let packed = Packed::read(git_dir, view)?;
    Ok(packed.refs(|other| other == name.as_bytes())?.remove(name))
}

pub fn read_all(
    git_dir: &Path,
    view: View,
    also: &[PathBuf],
) -> Result<BTreeMap<String, RefValue>, RefError> {
    let mut paths = Tree::list(&git_dir.join("refs"))?.files;
    paths.push(git_dir.join("HEAD"));
    paths.extend_from_slice(also);
    // Git packs a ref before it removes the loose file, so reading in this order misses none.
    let mut loose = Vec::new();
    for path in &paths {
        if let Some((folder, RefFile::Loose(name))) = ref_storage(git_dir, path)
            && folder == git_dir
            && let Some(value) = read_loose(view, path)?
        {
            loose.push((name, value));
        }
    }
    let mut refs = Packed::read(git_dir, view)?.refs(|_| true)?;
    refs.extend(loose);
    Ok(refs)
}

pub fn edits(git_dir: &Path, updates: &Updates) -> Result<Vec<Edit>, RefError> {
    if let Some(&name) = updates.keys().find(|name| !is_loose_name(name)) {
        return Err(RefError::BadName(name.into()));
    }
    let mut edits = Vec::new();
    // This comes first, or removing a loose file would uncover an older packed value.
    let packed = Packed::read(git_dir, &as_it_is)?;
    let remaining = packed.without(|name| updates.get(name) == Some(&None));
    if remaining != packed.text {
        edits.push((packed.path, Some(remaining)));
    }
    // Removals come before writes, since `a` may take the place of `a/b`, or the reverse.
    for (name, value) in updates {
        let path = git_dir.join(name);
        if value.is_none() && path.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            edits.push((path, None));
        }
    }
    for (name, value) in updates {
        let Some(value) = value else { continue };
        let path = git_dir.join(name);
        if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let inner = Tree::list(&path)?.folders;
            edits.extend(inner.into_iter().rev().map(|folder| (folder, None)));
        }
        edits.push((path, Some(format!("{value}\n").into_bytes())));
    }
    Ok(edits)
}

fn read_loose(view: View, path: &Path) -> Result<Option<RefValue>, RefError> {
    let Some(source) = view(path) else { return Ok(None) };
    // With `core.preferSymlinkRefs`, a symbolic ref is a link whose text is the target's name.
    if let Ok(target) = fs::read_link(&source)
        && let Some(target) = target.to_str().filter(|target| is_loose_name(target))
    {
        return Ok(Some(RefValue::Symbolic(target.into())));
    }
    let Some(content) = view::read(&|_| Some(source.clone()), path, LARGEST_LOOSE)? else {
        return Ok(None);
    };
    match str::from_utf8(&content).map(str::parse) {
        Ok(Ok(value)) => Ok(Some(value)),
        _ => Err(RefError::Damaged(path.into())),
    }
}

/// A folder and all that is beneath it. Links within it are not followed.
struct Tree {
    /// Each comes before those within it.
    folders: Vec<PathBuf>,
    files: Vec<PathBuf>,
}

impl Tree {
    fn list(top: &Path) -> Result<Self, RefError> {
        let mut tree = Self { folders: vec![top.into()], files: Vec::new() };
        let mut next = 0;
        while let Some(folder) = tree.folders.get(next).cloned() {
            next += 1;
            let entries = match fs::read_dir(&folder) {
                Ok(entries) => entries,
                Err(error) if is_missing(&error) => continue,
                Err(error) => return Err(RefError::unreadable(&folder, error)),
            };
            for entry in entries {
                let entry = entry.map_err(|error| RefError::unreadable(&folder, error))?;
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    tree.folders.push(entry.path());
                } else {
                    tree.files.push(entry.path());
                }
                if tree.folders.len() + tree.files.len() > MOST_LOOSE {
                    return Err(RefError::TooLarge(top.into()));
                }
            }
        }
        Ok(tree)
    }
}

/// `packed-refs`: a comment, and then `ID NAME` for each ref. After an annotated tag comes `^ID`,
/// the object that it leads to.
struct Packed {
    path: PathBuf,
    text: Vec<u8>,
}

impl Packed {
    fn read(git_dir: &Path, view: View) -> Result<Self, RefError> {
        let path = git_dir.join("packed-refs");
        let text = view::read(view, &path, LARGEST_PACKED)?.unwrap_or_default();
        Ok(Self { path, text })
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.text.split_inclusive(|byte| *byte == b'\n')
    }

    /// The refs whose names are `wanted`.
    fn refs(&self, wanted: impl Fn(&[u8]) -> bool) -> Result<BTreeMap<String, RefValue>, RefError> {
        let damaged = || RefError::Damaged(self.path.clone());
        let mut refs = BTreeMap::new();
        for line in self.lines().filter(|line| !matches!(line[0], b'#' | b'^')) {
            let (id, name) = id_and_name(line).ok_or_else(damaged)?;
            if !wanted(name) {
                continue;
            }
            let id = str::from_utf8(id).ok().filter(|id| is_id(id)).ok_or_else(damaged)?;
            let Ok(name) = str::from_utf8(name) else { continue };
            if name == "HEAD" || !is_loose_name(name) {
                continue;
            }
            let value = RefValue::Id(id.to_ascii_lowercase());
            // Given two values for one name, git may take either.
            if refs.insert(name.into(), value.clone()).is_some_and(|other| other != value) {
                return Err(damaged());
            }
        }
        Ok(refs)
    }

    /// The text without the refs that are `deleted`. Every other byte stays.
    fn without(&self, deleted: impl Fn(&str) -> bool) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.text.len());
        let mut keeps = true;
        for line in self.lines() {
            // A peeled value goes where the line before it goes.
            if !line.starts_with(b"^") {
                let name = id_and_name(line).and_then(|(_, name)| str::from_utf8(name).ok());
                keeps = !name.is_some_and(&deleted);
            }
            if keeps {
                text.extend(line);
            }
        }
        text
    }
}

fn id_and_name(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = line.strip_suffix(b"\n")?.splitn(2, |byte| *byte == b' ');
    parts.next().zip(parts.next())
}
