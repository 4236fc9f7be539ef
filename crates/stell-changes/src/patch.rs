//! A run's changes as a patch that `git apply` accepts.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use rustix::fs::OFlags;
use sha1::{Digest, Sha1};
use similar::{ChangeTag, TextDiff};
use stell_base::paths::bytes;
use stell_base::text::{hex, sha256};

use crate::tree::Tree;
use crate::{Change, Kind, Run, Stage, State, Store, content};

/// The patch of one path.
#[derive(Debug, Default)]
pub struct FilePatch {
    /// The patch. It is empty if git cannot express the change, as with an empty folder.
    pub text: Vec<u8>,
    /// Lines added and removed, or `None` for a binary file.
    pub lines: Option<(usize, usize)>,
    /// Whether the file is no longer as the run left it, so that the patch leads to what it is now.
    pub outdated: bool,
}

/// Makes the patches of one run.
pub struct Patches<'a> {
    store: &'a Store,
    run: &'a Run,
    /// The later runs, which keep what this one left if they changed it again.
    later: Option<Vec<Run>>,
}

/// One side of a patch: git's mode, and the content.
type Side = Option<(u32, Vec<u8>)>;

fn side(state: &State, content: impl FnOnce() -> io::Result<Vec<u8>>) -> io::Result<Side> {
    Ok(match state.kind {
        Kind::File => Some((if state.mode & 0o100 == 0 { 0o100644 } else { 0o100755 }, content()?)),
        Kind::Link => Some((0o120000, bytes(&state.target.0).to_vec())),
        _ => None,
    })
}

fn read_all(file: io::Result<std::fs::File>) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file?.read_to_end(&mut content).map(|_| content)
}

fn kept(run: &Run, state: &State) -> io::Result<Vec<u8>> {
    read_all(content::open(&run.kept, state.content.ok_or(io::ErrorKind::NotFound)?))
}

impl<'a> Patches<'a> {
    /// For `run`, which is in `store`.
    pub fn new(store: &'a Store, run: &'a Run) -> Self {
        Self { store, run, later: None }
    }

    /// The patch of `change`, under the name `name`.
    pub fn of(&mut self, change: &Change, name: &Path) -> io::Result<FilePatch> {
        let mut patch = FilePatch::default();
        let old = side(&change.before, || kept(self.run, &change.before))?;
        let new = side(&change.after, || {
            let now =
                read_all(Tree::default().open(&change.path, OFlags::RDONLY)).unwrap_or_default();
            let is_it = |content: &Vec<u8>| Some(sha256(content)) == change.after.digest;
            let exact = if is_it(&now) { None } else { self.kept_later(&change.path).find(is_it) };
            patch.outdated = exact.is_none() && !is_it(&now);
            Ok(exact.unwrap_or(now))
        })?;
        patch.between(name, &old, &new)
    }

    fn kept_later<'b>(&'b mut self, path: &'b Path) -> impl Iterator<Item = Vec<u8>> + 'b {
        let (store, run) = (self.store, self.run);
        let later = self.later.get_or_insert_with(|| {
            store.since(run).filter_map(|other| store.load(other).ok()).collect()
        });
        later.iter().rev().filter_map(move |run| kept(run, &run.change(path)?.before).ok())
    }
}

impl Stage {
    /// The patch of `change`, under the name `name`, from the real file as it is now.
    pub fn patch(&self, change: &Change, name: &Path) -> io::Result<FilePatch> {
        let read = |path: &Path| read_all(Tree::default().open(path, OFlags::RDONLY));
        let old = side(&change.before, || Ok(read(&change.path).unwrap_or_default()))?;
        let outdated = change.before.digest.is_some()
            && old.as_ref().map(|(_, content)| sha256(content)) != change.before.digest;
        FilePatch { outdated, ..FilePatch::default() }.between(
            name,
            &old,
            &side(&change.after, || read(&self.source(&change.path)))?,
        )
    }
}

impl FilePatch {
    fn between(mut self, name: &Path, old: &Side, new: &Side) -> io::Result<Self> {
        self.lines = Some((0, 0));
        let is_link = |side: &Side| side.as_ref().map(|(mode, _)| *mode == 0o120000);
        if is_link(old).zip(is_link(new)).is_some_and(|(old, new)| old != new) {
            self.add(name, old, &None)?;
            self.add(name, &None, new)?;
        } else if old != new {
            self.add(name, old, new)?;
        }
        Ok(self)
    }

    fn add(&mut self, name: &Path, old: &Side, new: &Side) -> io::Result<()> {
        let out = &mut self.text;
        let (a, b) = (quoted("a/", name), quoted("b/", name));
        writeln!(out, "diff --git {a} {b}")?;
        match (old, new) {
            (None, Some((mode, _))) => writeln!(out, "new file mode {mode:o}")?,
            (Some((mode, _)), None) => writeln!(out, "deleted file mode {mode:o}")?,
            (Some((old, _)), Some((new, _))) if old != new => {
                writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        let [before, after] =
            [old, new].map(|side| side.as_ref().map_or(&[][..], |(_, content)| content));
        if before == after {
            return Ok(());
        }
        if [before, after].iter().any(|content| content[..content.len().min(8000)].contains(&0)) {
            self.lines = None;
            writeln!(out, "index {}..{}\nGIT binary patch", object_id(old), object_id(new))?;
            return [after, before].iter().try_for_each(|content| literal(out, content));
        }
        // Git marks the end of a name that has a space in it with a tab.
        let label = |side: &Side, name: &str| match side {
            None => "/dev/null".into(),
            Some(_) => format!("{name}{}", if name.contains(' ') { "\t" } else { "" }),
        };
        writeln!(out, "--- {}\n+++ {}", label(old, &a), label(new, &b))?;
        // Only a line feed ends a line for git.
        let [before, after] = [before, after]
            .map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let diff =
            TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&before, &after);
        let (added, removed) = self.lines.get_or_insert_default();
        for hunk in diff.unified_diff().iter_hunks() {
            writeln!(out, "{}", hunk.header())?;
            for line in hunk.iter_changes() {
                *added += usize::from(line.tag() == ChangeTag::Insert);
                *removed += usize::from(line.tag() == ChangeTag::Delete);
                write!(out, "{}", line.tag())?;
                out.extend(line.value());
                if !line.value().ends_with(b"\n") {
                    out.extend(b"\n\\ No newline at end of file\n");
                }
            }
        }
        Ok(())
    }
}

/// A name as git writes it: in quotes with octal escapes, if it holds anything unusual.
fn quoted(prefix: &str, name: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
        plain => char::from(*plain).to_string(),
    };
    let text: String = bytes(name).iter().map(escape).collect();
    if text.contains('\\') { format!("\"{prefix}{text}\"") } else { format!("{prefix}{text}") }
}

fn object_id(side: &Side) -> String {
    let id = |(_, content): &(u32, Vec<u8>)| {
        Sha1::new()
            .chain_update(format!("blob {}\0", content.len()))
            .chain_update(content)
            .finalize()
    };
    hex(&side.as_ref().map(id).unwrap_or_default())
}

/// A whole file in git's binary form: deflated, then in lines of base 85, each led by its length.
fn literal(out: &mut Vec<u8>, content: &[u8]) -> io::Result<()> {
    const DIGITS: &[u8] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    writeln!(out, "literal {}", content.len())?;
    for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(52) {
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let value = (0..4).fold(0u32, |value, at| {
                value << 8 | u32::from(group.get(at).copied().unwrap_or(0))
            });
            out.extend((0..5).rev().map(|place| DIGITS[(value / 85u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
    writeln!(out)
}
