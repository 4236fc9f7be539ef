//! The state folder, and the versioned JSON records in it.

use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::os::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use crate::paths::bytes;
use crate::text::{sha256, shown};
use crate::{Context, Error, Host, Result};

/// The version that every record in the state folder carries.
pub const VERSION: u32 = 1;

/// The time as records state it: milliseconds since 1970.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// `N` random bytes.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map(|()| bytes)
        .map_err(|error| std::io::Error::other(error.to_string()))
}

/// The folder that holds what stell keeps about the project at `root`.
pub fn project_folder(host: &Host, root: &Path) -> PathBuf {
    host.state.real.join("projects").join(&sha256(bytes(root))[..32])
}

/// Makes the state folder, closed to other users, and `folder` within it.
pub fn create(host: &Host, folder: &Path) -> Result<()> {
    let state = &host.state.real;
    make_private(folder).map_err(|error| {
        error.with_hint("stell keeps its state there; set XDG_STATE_HOME to a folder you can write")
    })?;
    if host.state.metadata.as_ref().is_some_and(|found| found.mode() & 0o077 != 0) {
        crate::os::set_mode(state, 0o700).on("restrict", state)?;
    }
    Ok(())
}

/// Makes `folder` and any missing folder above it, with mode 0700.
pub fn make_private(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).on("create", folder)
}

/// Replaces `path` in one step, so that a reader sees the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    publish(path, content, 0o600, |draft| fs::rename(draft, path))
}

/// [`replace`] for a file of the user's, which keeps its mode or gets the usual one.
pub fn deliver(path: &Path, content: &[u8]) -> Result<()> {
    let old = path.symlink_metadata().ok().map(|old| old.mode() & 0o777);
    publish(path, content, old.unwrap_or(0o666), |draft| {
        old.map_or(Ok(()), |mode| crate::os::set_mode(draft, mode))
            .and_then(|()| fs::rename(draft, path))
    })
}

/// Creates `path` in one step. If another run got there first its file stays, as it may be mounted.
pub fn create_once(path: &Path, content: &[u8]) -> Result<()> {
    publish(path, content, 0o600, |draft| {
        let linked = fs::hard_link(draft, path);
        if linked.is_ok() || path.exists() {
            fs::remove_file(draft)
        } else {
            fs::rename(draft, path)
        }
    })
}

fn publish(
    path: &Path,
    content: &[u8],
    mode: u32,
    place: impl Fn(&Path) -> std::io::Result<()>,
) -> Result<()> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_extension(format!("{}-{serial}.new", std::process::id()));
    // Whatever has that name, a planted link included, is not written through.
    let _ = fs::remove_file(&draft);
    let written = fs::File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&draft)
        .and_then(|mut file| file.write_all(content))
        .and_then(|()| place(&draft));
    written.inspect_err(|_| drop(fs::remove_file(&draft))).on("write", path)
}

/// Stores `record`, which must be a struct, with the version beside its fields.
pub fn store<T: Serialize>(path: &Path, record: &T) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        version: u32,
        #[serde(flatten)]
        record: &'a T,
    }
    let json = serde_json::to_vec(&Versioned { version: VERSION, record }).on("encode", path)?;
    replace(path, &json)
}

/// Loads what [`store`] wrote, or `None` if nothing was. An unknown version is refused.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.on("read", path)?,
    };
    let damaged = |error| {
        Error::new(format!("{} is damaged: {error}", shown(path)))
            .with_hint("move it away to start afresh")
    };
    match serde_json::from_slice::<Header>(&json).map_err(damaged)?.version {
        VERSION => serde_json::from_slice(&json).map(Some).map_err(damaged),
        other => Err(Error::new(format!("{} has the unknown version {other}", shown(path)))
            .with_hint("a later stell wrote it; use that one")),
    }
}
