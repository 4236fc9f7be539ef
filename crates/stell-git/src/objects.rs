//! Finds the checked-out commit and its tree. The objects are a command's to forge or damage, so
//! whatever does not add up counts as missing.

use std::fs::File;
use std::path::Path;

use sha2::Digest;
use stell_base::os::FileExt;
use stell_base::paths::{open_regular, read_bounded};
use stell_base::text::hex;

use super::Repo;
use super::refs::value_of;

const LARGEST_COMMIT: usize = 4 << 20;
const LONGEST_CHAIN: u32 = 100;
/// The magic number and version of a pack's index, then 256 running counts.
const INDEX_START: &[u8; 8] = b"\xfftOc\0\0\0\x02";
const INDEX_IDS: u64 = 8 + 256 * 4;

const COMMIT: u8 = 1;
const DELTA_BY_OFFSET: u8 = 6;
const DELTA_BY_ID: u8 = 7;

impl Repo {
    /// The id of the commit that `HEAD` leads to.
    pub fn head_commit(&self) -> Option<String> {
        let head = String::from_utf8(read_bounded(&self.git_dir.join("HEAD"), 4096).ok()?).ok()?;
        let id = match head.trim().strip_prefix("ref: ") {
            Some(name) => value_of(&self.common_dir, name)?,
            None => head.trim().into(),
        };
        to_bytes(&id).map(|_| id)
    }

    /// The id of the commit at the ref with this full `name`.
    pub fn commit_at(&self, name: &str) -> Option<String> {
        value_of(&self.common_dir, name).filter(|id| Self::is_id(id))
    }

    /// Whether `text` is an object's id.
    pub(crate) fn is_id(text: &str) -> bool {
        to_bytes(text).is_some()
    }

    /// The id of the tree of `commit`.
    pub fn tree_of(&self, commit: &str) -> Option<String> {
        let (id, own) = (to_bytes(commit)?, self.common_dir.join("objects"));
        let borrowed = || {
            let list = read_bounded(&own.join("info/alternates"), 1 << 16).ok()?;
            String::from_utf8(list)
                .ok()?
                .lines()
                .find_map(|other| read_commit(&own.join(other), &id))
        };
        let body = read_commit(&own, &id).or_else(borrowed)?;
        let whole = [format!("commit {}\0", body.len()).as_bytes(), &body].concat();
        let digest = if id.len() == 20 {
            hex(&sha1::Sha1::digest(whole))
        } else {
            stell_base::text::sha256(whole)
        };
        let tree = str::from_utf8(body.strip_prefix(b"tree ")?.get(..commit.len())?).ok()?;
        (digest == commit && to_bytes(tree).is_some()).then(|| tree.into())
    }
}

/// A SHA-1 or SHA-256 id.
fn to_bytes(id: &str) -> Option<Vec<u8>> {
    let is_id = matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (0..id.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(is_id.then(|| &id[at..at + 2])?, 16).ok())
        .collect::<Option<_>>()
        .filter(|_| is_id)
}

fn inflate(bytes: &[u8]) -> Option<Vec<u8>> {
    miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(bytes, LARGEST_COMMIT).ok()
}

fn read_commit(objects: &Path, id: &[u8]) -> Option<Vec<u8>> {
    if let Ok(loose) =
        read_bounded(&objects.join(hex(&id[..1])).join(hex(&id[1..])), LARGEST_COMMIT as u64)
    {
        let whole = inflate(&loose)?;
        return Some(whole.splitn(2, |byte| *byte == 0).nth(1)?.into());
    }
    let files = objects.join("pack").read_dir().ok()?.flatten().map(|entry| entry.path());
    files.filter(|path| path.extension().is_some_and(|it| it == "idx")).find_map(|path| {
        let index = open_regular(&path).ok()?;
        let offset = locate(&index, id)?;
        Pack { data: open_regular(&path.with_extension("pack")).ok()?, index, width: id.len() }
            .read(offset, 0)
    })
}

fn number<const N: usize>(file: &File, at: u64) -> Option<u64> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).ok()?;
    Some(bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

/// Where the object `id` starts in the pack of `index`.
fn locate(index: &File, id: &[u8]) -> Option<u64> {
    number::<8>(index, 0).filter(|start| start.to_be_bytes() == *INDEX_START)?;
    let up_to = |first: u8| number::<4>(index, 8 + 4 * u64::from(first));
    let (width, total, mut found) = (id.len() as u64, up_to(255)?, vec![0; id.len()]);
    let (mut low, mut high) = (id[0].checked_sub(1).map_or(Some(0), up_to)?, up_to(id[0])?);
    while low < high {
        let middle = (low + high) / 2;
        index.read_exact_at(&mut found, INDEX_IDS + middle * width).ok()?;
        match found[..].cmp(id) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => {
                // After the ids come their checksums, their offsets, and the offsets that need 8 bytes.
                let offsets = INDEX_IDS + total * (width + 4);
                let short = number::<4>(index, offsets + 4 * middle)?;
                let long = |at: u64| number::<8>(index, offsets + 4 * total + 8 * at);
                return short.checked_sub(1 << 31).map_or(Some(short), long);
            }
        }
    }
    None
}

struct Pack {
    data: File,
    index: File,
    width: usize,
}

impl Pack {
    fn read(&self, offset: u64, depth: u32) -> Option<Vec<u8>> {
        let mut head = [0; 64];
        self.data.read_at(&mut head, offset).ok().filter(|_| depth < LONGEST_CHAIN)?;
        let (first, mut rest) = (head[0], &head[1..]);
        let high = if first & 0x80 == 0 { 0 } else { varint(&mut rest)? };
        let size =
            high.checked_mul(16).filter(|size| *size < LARGEST_COMMIT)? + usize::from(first & 15);
        let base = match first >> 4 & 7 {
            COMMIT => None,
            DELTA_BY_OFFSET => Some(offset.checked_sub(distance(&mut rest)?)?),
            DELTA_BY_ID => Some(locate(&self.index, rest.split_off(..self.width)?)?),
            _ => return None,
        };
        // Deflate adds little to what it cannot compress, and the stream knows its own end.
        let mut packed = vec![0; size + size / 8 + 128];
        self.data.read_at(&mut packed, offset + (head.len() - rest.len()) as u64).ok()?;
        let own = inflate(&packed)?;
        match base {
            Some(base) => patch(&self.read(base, depth + 1)?, &own),
            None => Some(own),
        }
    }
}

/// Seven bits to a byte, the lowest first.
fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    Some(
        bytes.split_off(..length)?.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)),
    )
}

/// Seven bits to a byte, the highest first, and each byte but the last counts one more.
pub(super) fn distance(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(8).position(|byte| byte & 0x80 == 0)? + 1;
    let (first, rest) = bytes.split_off(..length)?.split_first()?;
    Some(
        rest.iter()
            .fold(u64::from(first & 0x7f), |sum, byte| (sum + 1) << 7 | u64::from(byte & 0x7f)),
    )
}

/// A delta has the sizes of its base and its result, and then orders to copy or to insert.
fn patch(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let (_, size) = (varint(&mut delta)?, varint(&mut delta)?);
    let mut out = Vec::new();
    while let Some(&order) =
        delta.split_off_first().filter(|_| out.len() <= size.min(LARGEST_COMMIT))
    {
        if order & 0x80 == 0 {
            out.extend(delta.split_off(..usize::from(order))?);
            continue;
        }
        // Each bit of the order says that one byte of the offset or the length follows.
        let mut field = |bits: std::ops::Range<u8>| {
            let present = bits.enumerate().filter(|(_, bit)| order >> bit & 1 == 1);
            present
                .map(|(at, _)| Some(usize::from(*delta.split_off_first()?) << (8 * at)))
                .sum::<Option<usize>>()
        };
        let (from, length) = (field(0..4)?, field(4..7)?);
        out.extend(base.get(from..from + if length == 0 { 1 << 16 } else { length })?);
    }
    (out.len() == size).then_some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trees_are_found_as_git_finds_them_loose_packed_and_as_deltas() {
        for (format, pack) in [
            ("sha1", "true"),
            ("sha1", "git gc -q --aggressive"),
            ("sha256", "git -c repack.useDeltaBaseOffset=false gc -q --aggressive"),
        ] {
            let scratch = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={format}; for n in $(seq 12); do echo $n > file; git add file
                git -c user.name=T -c user.email=t@example.com commit -qm \"$(seq 300) $n\"; done; {pack}
                git log --format='%H %T'; git cat-file --batch-all-objects --batch-check='%(objecttype) %(deltabase)'"
            );
            let mut git = std::process::Command::new("sh");
            let out = git
                .args(["-ec", &script])
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .current_dir(&scratch)
                .output();
            let out = String::from_utf8(out.unwrap().stdout).unwrap();
            let (repo, lines) = (
                Repo::at(scratch.path()).unwrap(),
                out.lines().map(|line| line.split_once(' ').unwrap()),
            );
            let has_delta =
                lines.clone().any(|(kind, base)| kind == "commit" && base.contains(|c| c != '0'));
            assert_eq!(has_delta, pack != "true");
            assert_eq!(repo.head_commit().as_deref(), out.split(' ').next());
            for (commit, tree) in lines.take(12) {
                assert_eq!(repo.tree_of(commit).as_deref(), Some(tree), "{format}, {pack}");
            }
        }
    }
}
