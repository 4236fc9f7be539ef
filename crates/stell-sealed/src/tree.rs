//! Stored folders of read-only files. Each is named after the digest of its manifest, which is
//! what `sha256sum` prints for its files in order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{CWD, Dir, FileType, Mode, OFlags};
use stell_base::state::{make_private, replace};
use stell_base::text::{digest_of, sha256, shown};
use stell_base::{Context, Error, Result};

/// Contents by relative path.
pub type Files = BTreeMap<String, Vec<u8>>;

const UNFOLLOWED: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Up to one byte more than `most`, so that too long a file can be told.
pub(crate) fn read(file: File, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(most + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// [`read`] of a regular file that is not reached through a link at the end of `path`.
pub(crate) fn read_unfollowed(path: &Path, most: u64) -> Result<Vec<u8>> {
    let file = File::from(rustix::fs::open(path, UNFOLLOWED, Mode::empty()).on("open", path)?);
    match file.metadata().on("open", path)?.is_file() {
        true => read(file, most).on("read", path),
        false => Err(Error::new(format!("{} is not a regular file", shown(path)))),
    }
}

/// Visits each file beneath `top`, following no link. Anything but files and folders is an error.
pub(crate) fn walk(
    top: &Path,
    skip: fn(&str) -> bool,
    visit: &mut dyn FnMut(String, File) -> Result<()>,
) -> Result<()> {
    let folder = rustix::fs::openat(CWD, top, UNFOLLOWED | OFlags::DIRECTORY, Mode::empty())
        .on("open", top)?;
    let mut todo = vec![(String::new(), folder)];
    while let Some((prefix, folder)) = todo.pop() {
        for entry in Dir::read_from(&folder).on("list", top)? {
            let entry = entry.on("list", top)?;
            let own = entry.file_name().to_string_lossy();
            if own == "." || own == ".." || skip(&own) {
                continue;
            }
            let name = format!("{prefix}{own}");
            let unfit = |cause: &str| {
                Error::new(format!("{} {cause}", shown(top.join(&name))))
                    .with_hint("keep to plain files and folders")
            };
            if shown(&name) != name || name.contains(['\\', '\u{fffd}']) || name.len() > 255 {
                return Err(unfit("has an unusual name"));
            }
            let kind = rustix::fs::statat(
                &folder,
                entry.file_name(),
                rustix::fs::AtFlags::SYMLINK_NOFOLLOW,
            )
            .on("open", &top.join(&name))?;
            let open = || {
                rustix::fs::openat(&folder, entry.file_name(), UNFOLLOWED, Mode::empty())
                    .on("open", &top.join(&name))
            };
            match FileType::from_raw_mode(kind.st_mode) {
                FileType::Directory => todo.push((format!("{name}/"), open()?)),
                FileType::RegularFile => visit(name.clone(), open()?.into())?,
                _ => return Err(unfit("is a link or a special file")),
            }
        }
    }
    Ok(())
}

fn manifest<'a>(digests: impl Iterator<Item = (&'a String, String)>) -> String {
    digests.map(|(name, digest)| format!("{digest}  {name}\n")).collect()
}

/// The manifest of `files`.
pub(crate) fn manifest_of(files: &Files) -> String {
    manifest(files.iter().map(|(name, bytes)| (name, sha256(bytes))))
}

/// One stored folder.
pub(crate) struct Tree<'a> {
    pub folder: PathBuf,
    digest: &'a str,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(parent: &Path, digest: &'a str) -> Self {
        Self { folder: parent.join(digest), digest }
    }

    fn manifest_path(&self) -> PathBuf {
        self.folder.with_extension("manifest")
    }

    pub(crate) fn manifest(&self) -> String {
        fs::read_to_string(self.manifest_path()).unwrap_or_default()
    }

    /// Makes it hold `files`, unless it does.
    pub(crate) fn store(&self, files: &Files) -> Result<()> {
        if self.verify().is_ok() {
            return Ok(());
        }
        let draft = self.folder.with_extension(format!("{}.new", std::process::id()));
        let written = files.iter().try_for_each(|(name, bytes)| {
            let path = draft.join(name);
            make_private(path.parent().unwrap_or(&draft))?;
            let file = File::options().write(true).create_new(true).mode(0o500).open(&path);
            file.and_then(|mut file| file.write_all(bytes)).on("write", &path)
        });
        let placed = written.and_then(|()| {
            self.remove()?;
            replace(&self.manifest_path(), manifest_of(files).as_bytes())?;
            // Another review may have just put the same there.
            fs::rename(&draft, &self.folder)
                .on("create", &self.folder)
                .or_else(|error| self.verify().or(Err(error)))
        });
        let _ = fs::remove_dir_all(&draft);
        placed
    }

    pub(crate) fn remove(&self) -> Result<()> {
        let _ = fs::remove_file(self.manifest_path());
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.on("remove", &self.folder),
        }
    }

    /// Fails unless it holds exactly the files that its name stands for, and only this user can change them.
    pub(crate) fn verify(&self) -> Result<()> {
        check_ancestors(&self.folder)?;
        let mut files = Vec::new();
        walk(&self.folder, |_| false, &mut |name, file| {
            let (path, metadata) =
                (self.folder.join(&name), file.metadata().step("look at a stored file")?);
            check_owner(&path, &metadata)?;
            files.push((metadata.len(), name, path));
            Ok(())
        })?;
        let folders: BTreeSet<&Path> =
            files.iter().filter_map(|(.., path)| path.parent()).collect();
        let folders: BTreeSet<&Path> = folders
            .iter()
            .flat_map(|it| it.ancestors().take_while(|up| *up != self.folder))
            .collect();
        folders.iter().try_for_each(|path| {
            check_owner(path, &path.symlink_metadata().on("look at", path)?)
        })?;

        // The interpreter is most of the bytes, so a second thread takes the rest meanwhile.
        files.sort();
        let (todo, digests) = (Mutex::new(files), Mutex::new(BTreeMap::new()));
        let next = || todo.lock().expect("no holder panics").pop();
        let work = || {
            while let Some((_, name, path)) = next() {
                let digest = rustix::fs::open(path, UNFOLLOWED, Mode::empty())
                    .map_err(io::Error::from)
                    .and_then(|fd| digest_of(File::from(fd)));
                digests.lock().expect("no holder panics").insert(name, digest.unwrap_or_default());
            }
        };
        let is_large =
            todo.lock().expect("no holder panics").last().is_some_and(|(size, ..)| *size > 1 << 20);
        std::thread::scope(|scope| {
            let _ = is_large.then(|| std::thread::Builder::new().spawn_scoped(scope, work));
            work();
        });
        let digests = digests.into_inner().expect("no holder panics");
        let found = manifest(digests.iter().map(|(name, digest)| (name, digest.clone())));
        if sha256(&found) == self.digest {
            return Ok(());
        }
        let stored = self.manifest();
        let [found, stored]: [BTreeSet<&str>; 2] =
            [&found, &stored].map(|text| text.lines().collect());
        let name =
            found.symmetric_difference(&stored).next().and_then(|line| line.split_once("  "));
        let path = self.folder.join(name.map_or("", |(_, name)| name));
        Err(Error::new(format!("{} does not match the digest that was reviewed", shown(path))))
    }
}

/// Fails if another user could replace `folder` or anything above it.
pub(crate) fn check_ancestors(folder: &Path) -> Result<()> {
    folder
        .ancestors()
        .try_for_each(|path| check_owner(path, &path.symlink_metadata().on("look at", path)?))
}

fn check_owner(path: &Path, found: &fs::Metadata) -> Result<()> {
    let user = rustix::process::geteuid().as_raw();
    // Where each user has a group of their own, folders are commonly writable by it.
    let others =
        if found.mode() & 0o020 != 0 && found.uid() == user && is_own_group(found.gid(), user) {
            0o002
        } else {
            0o022
        };
    let is_sticky = found.is_dir() && found.uid() == 0 && found.mode() & 0o1000 != 0;
    let cause = match found.uid() {
        _ if found.is_symlink() => "is a link".into(),
        owner if owner != user && owner != 0 => format!("belongs to user {owner}"),
        _ if found.mode() & others != 0 && !is_sticky => "can be written by other users".into(),
        _ => return Ok(()),
    };
    Err(Error::new(format!("{} {cause}", shown(path))))
}

/// Whether `group` has the user's own number, and lists no member.
fn is_own_group(group: u32, user: u32) -> bool {
    let (table, number) = (fs::read_to_string("/etc/group").unwrap_or_default(), group.to_string());
    group == user
        && table
            .lines()
            .filter(|line| line.split(':').nth(2) == Some(&number))
            .all(|line| line.ends_with(':'))
}
