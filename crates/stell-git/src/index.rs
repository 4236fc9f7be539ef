//! Which files git tracks, read from the index (versions 2 to 4, split or not).

use std::ops::Range;
use std::path::Path;

use sha1::Sha1;
use sha2::{Digest, Sha256};
use stell_base::paths::{bytes, read_bounded};
use stell_base::text::hex;

use crate::numbers::take_varint;
use crate::repo::Repo;

const MAX_BYTES: u64 = 1 << 30;
/// Times, device, inode, mode, owner and size come before the object id.
const STAT_BYTES: usize = 40;
/// In an entry's flags: a second word of flags follows.
const EXTENDED: u16 = 0x4000;
/// In that second word.
const INTENT_TO_ADD: u16 = 0x2000;
/// The mode of a submodule, whose commit is in another repository.
const GITLINK: u32 = 0o160_000;

/// One tracked path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexEntry {
    /// The path from the top of the work tree.
    pub path: Vec<u8>,
    /// The object id of the staged content.
    pub id: Vec<u8>,
    /// The file's type and mode, and its merge stage.
    pub mode_and_stage: (u32, u8),
    /// Whether `git add -N` made the entry, so that nothing is staged yet.
    pub intent_to_add: bool,
}

/// The entries of an index that a caller asked for, in path order.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Index(pub Vec<IndexEntry>);

impl Index {
    /// The entries of `repo` whose path `wanted` accepts. A damaged index tracks nothing.
    pub fn read(repo: &Repo, wanted: &dyn Fn(&[u8]) -> bool) -> Self {
        Self::read_file(&repo.git_dir.join("index"), wanted).unwrap_or_default()
    }

    /// The same for an index file, or `None` if it is damaged.
    pub fn read_file(file: &Path, wanted: &dyn Fn(&[u8]) -> bool) -> Option<Self> {
        let data = read_bounded(file, MAX_BYTES).ok()?;
        // The index does not say whether its ids are SHA-1 or SHA-256, but only one length parses.
        let (mut entries, shared) = [20, 32].into_iter().find_map(|n| parse(&data, n, wanted))?;
        if let Some(id) = shared {
            let base = file.with_file_name(format!("sharedindex.{}", hex(&data[id.clone()])));
            entries.extend(parse(&read_bounded(&base, MAX_BYTES).ok()?, id.len(), wanted)?.0);
        }
        entries.sort();
        Some(Self(entries))
    }

    /// A digest of what is staged, which stays the same when git merely refreshes the index.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for IndexEntry { path, id, mode_and_stage: (mode, stage), .. } in &self.0 {
            hash.update(path);
            hash.update([0, *stage]);
            hash.update(id);
            hash.update(mode.to_be_bytes());
        }
        hex(&hash.finalize())
    }

    /// The ids, in hex, of the objects that the entries need this repository to have.
    pub fn object_ids(&self) -> Vec<String> {
        let has_object =
            |entry: &&IndexEntry| !entry.intent_to_add && entry.mode_and_stage.0 != GITLINK;
        self.0.iter().filter(has_object).map(|entry| hex(&entry.id)).collect()
    }

    /// The entry of a path.
    pub fn get(&self, relative: &Path) -> Option<&IndexEntry> {
        let found = self.0.binary_search_by(|entry| entry.path[..].cmp(bytes(relative)));
        found.ok().map(|at| &self.0[at])
    }
}

impl IndexEntry {
    /// Whether `content` is what is staged.
    pub fn holds(&self, content: &[u8]) -> bool {
        let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
        match self.id.len() {
            20 => Sha1::digest(object)[..] == self.id,
            _ => Sha256::digest(object)[..] == self.id,
        }
    }
}

type Parsed = (Vec<IndexEntry>, Option<Range<usize>>);

/// The wanted entries, and where the id of the shared index lies.
fn parse(data: &[u8], id_len: usize, wanted: &dyn Fn(&[u8]) -> bool) -> Option<Parsed> {
    let number = |at: usize| Some(u32::from_be_bytes(data.get(at..at + 4)?.try_into().ok()?));
    let word = |at: usize| Some(u16::from_be_bytes(data.get(at..at + 2)?.try_into().ok()?));
    let version =
        number(4).filter(|version| data.starts_with(b"DIRC") && (2..=4).contains(version))?;
    let mut entries = Vec::new();
    let mut path = Vec::new();
    let mut at = 12;
    for _ in 0..number(8)? {
        let start = at;
        at += STAT_BYTES + id_len;
        let flags = word(at)?;
        at += 2;
        let mut more_flags = 0;
        if flags & EXTENDED != 0 {
            more_flags = word(at)?;
            at += 2;
        }
        // Version 4 stores how much to drop from the path before, and what to add to the rest.
        let mut rest = data.get(at..)?;
        let dropped = if version == 4 { take_varint(&mut rest)? as usize } else { path.len() };
        at = data.len() - rest.len();
        path.truncate(path.len().checked_sub(dropped)?);
        let name = std::ffi::CStr::from_bytes_until_nul(data.get(at..)?).ok()?.to_bytes();
        path.extend(name);
        at += name.len() + 1;
        if version < 4 {
            at = start + (at - start).next_multiple_of(8);
        }
        // The flags repeat the path's length, which shows whether `id_len` was the right guess.
        if path.len().min(0xfff) != usize::from(flags & 0xfff) {
            return None;
        }
        if wanted(&path) {
            entries.push(IndexEntry {
                path: path.clone(),
                id: data[start + STAT_BYTES..][..id_len].to_vec(),
                mode_and_stage: (number(start + 24)?, (flags >> 12 & 3) as u8),
                intent_to_add: more_flags & INTENT_TO_ADD != 0,
            });
        }
    }
    // Extensions follow, each a name and a length, and then the file's checksum.
    let mut shared = None;
    while at + id_len < data.len() {
        let body = at + 8;
        if data.get(at..at + 4)? == b"link"
            && data.get(body..body + id_len)?.iter().any(|b| *b != 0)
        {
            shared = Some(body..body + id_len);
        }
        at = body + number(at + 4)? as usize;
    }
    if at + id_len == data.len() { Some((entries, shared)) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scratch::Scratch;

    #[test]
    fn the_objects_that_an_index_needs_leave_out_submodules_and_intents() {
        let repo = Scratch::init("");
        repo.sh("echo 1 > a; echo 2 > b; git add a; git add -N b
            git update-index --add --cacheinfo 160000,$(printf %040d 1),module");
        let index = Index::read_file(&repo.git_dir.join("index"), &|_| true).unwrap();
        assert_eq!(index.0.len(), 3);
        assert_eq!(index.object_ids(), [repo.sh("git rev-parse :a")]);
    }

    #[test]
    fn every_index_format_lists_what_git_staged_and_damage_lists_nothing() {
        for (format, change) in [
            ("sha1", "--index-version 2"),
            ("sha1", "--skip-worktree a/one.pem"),
            ("sha1", "--index-version 4"),
            ("sha1", "--split-index"),
            ("sha256", "--index-version 4"),
        ] {
            let scratch = tempfile::tempdir().unwrap();
            let long = "l".repeat(200);
            let script = format!(
                "git init -q --object-format={format} && mkdir a && echo 1 > a/one.pem && \
                 touch a/{long} b && git add . && git update-index {change}"
            );
            let mut shell = std::process::Command::new("sh");
            shell.args(["-c", &script]).env("HOME", scratch.path()).current_dir(&scratch);
            assert!(shell.status().unwrap().success());

            let file = scratch.path().join(".git/index");
            let index = Index::read_file(&file, &|path| !path.is_empty()).unwrap();
            assert_eq!(index.0.len(), 3, "{change}");
            let entry = index.get(Path::new("a/one.pem")).unwrap();
            assert!(entry.holds(b"1\n") && !entry.holds(b"2\n"), "{format} {change}");

            let data = std::fs::read(&file).unwrap();
            assert!((0..100).all(|cut| parse(&data[..cut], 20, &|_| true).is_none()));
        }
    }
}
