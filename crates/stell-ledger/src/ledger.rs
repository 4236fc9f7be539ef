//! Where a project's evidence lies, and how each piece is first written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stell_base::os::{MetadataExt, OpenOptionsExt};
use stell_base::paths::open_regular;
use stell_base::state::{make_private, replace};
use stell_base::text::{canonical, hex, sha256, shown};
use stell_base::{Context, Error, Result, RunId};

use crate::log::read_line;
use crate::schema::SCHEMA;
use crate::{EventLog, Files, Key, Predicate, dsse};

/// An append holds the lock for well under a millisecond.
const PATIENCE: Duration = Duration::from_secs(10);

/// One project's evidence.
#[derive(Debug, Clone)]
pub struct Ledger {
    pub(crate) folder: PathBuf,
}

impl Ledger {
    /// The evidence in a project's state folder.
    pub fn new(project: &Path) -> Self {
        Self { folder: project.join("ledger") }
    }

    pub(crate) fn entries_path(&self) -> PathBuf {
        self.folder.join("ledger.jsonl")
    }

    pub(crate) fn head_path(&self) -> PathBuf {
        self.folder.join("head.json")
    }

    /// The events of a run that has no entry yet.
    pub(crate) fn open_path(&self, run: &RunId) -> PathBuf {
        self.folder.join(format!("open/{run}.jsonl"))
    }

    pub(crate) fn events_path(&self, run: &RunId) -> PathBuf {
        self.folder.join(format!("events/{run}.jsonl"))
    }

    pub(crate) fn path_by_digest(&self, part: &str, digest: &str) -> PathBuf {
        self.folder.join(format!("{part}/{digest}.json"))
    }

    /// Where the receipt of `run` is, if it has one.
    pub fn receipt_path(&self, run: &RunId) -> PathBuf {
        self.folder.join(format!("receipts/{run}.json"))
    }

    /// The runs that have a file in the folder `part`.
    pub(crate) fn runs_in(&self, part: &str) -> impl Iterator<Item = RunId> + use<> {
        let files = fs::read_dir(self.folder.join(part)).into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().to_str()?.split_once('.')?.0.parse().ok())
    }

    /// The runs that have a receipt.
    pub fn receipted(&self) -> impl Iterator<Item = RunId> {
        self.runs_in("receipts")
    }

    /// A run's events. They may move while this looks.
    pub(crate) fn open_events(&self, run: &RunId) -> io::Result<File> {
        let settled = || open_regular(&self.events_path(run));
        settled().or_else(|_| open_regular(&self.open_path(run))).or_else(|_| settled())
    }

    /// The lines of a run's event log, unchecked.
    pub fn events(&self, run: &RunId) -> Vec<Value> {
        let Ok(file) = self.open_events(run) else { return Vec::new() };
        let (mut lines, mut text) = (BufReader::new(file), Vec::new());
        let next = || {
            read_line(&mut lines, &mut text).ok().and_then(|_| serde_json::from_slice(&text).ok())
        };
        std::iter::from_fn(next).collect()
    }

    /// Starts the event log of a run. `key` is the environment's.
    pub fn begin(&self, run: &RunId, key: &Key) -> Result<EventLog> {
        if !self.head_path().metadata().is_ok_and(|head| head.len() > 0) {
            self.found(key)?;
        }
        let path = self.open_path(run);
        loop {
            let file = in_folder(&path, || appendable().create_new(true).open(&path))
                .on("create", &path)?;
            file.lock().on("lock", &path)?;
            // Until it is locked, another run may take it for a dead one's and remove it.
            if file.metadata().on("read", &path)?.nlink() > 0 {
                return Ok(EventLog::new(path, file));
            }
        }
    }

    /// Stores `manifest` unless it is there, and returns its digest.
    pub fn store_manifest(&self, manifest: &Value) -> Result<String> {
        self.store_once("manifests", manifest)
    }

    /// Stores the digest of each of a step's inputs, and returns the digest of that record.
    pub fn store_assumptions(&self, pins: &BTreeMap<String, Option<String>>) -> Result<String> {
        self.store_once(
            "assumptions",
            &json!({"format": "stell-assumptions", "schema": SCHEMA, "pins": pins}),
        )
    }

    fn store_once(&self, part: &str, record: &Value) -> Result<String> {
        let text = canonical(record);
        let digest = sha256(&text);
        let path = self.path_by_digest(part, &digest);
        if !path.exists() {
            make_private(path.parent().unwrap_or(&self.folder))?;
            replace(&path, &text)?;
        }
        Ok(digest)
    }

    /// Signs and stores a run's receipt with the author's key and the environment's, and returns
    /// the digest of its file. It counts once the run's events have that digest.
    pub fn store_receipt(
        &self,
        predicate: Predicate,
        files: Files,
        keys: [&Key; 2],
    ) -> Result<String> {
        let (path, claims) =
            (self.receipt_path(&predicate.run), files.has_subjects() && predicate.undoes.is_none());
        let (run, author) = (predicate.run.clone(), predicate.author.name.clone());
        let file =
            in_folder(&path, || appendable().create_new(true).open(&path)).on("create", &path)?;
        let mut out = Digesting(BufWriter::new(file), Sha256::new());
        let sealed =
            dsse::seal(files.into_statement(predicate), keys, &mut out).and_then(|()| out.flush());
        sealed.inspect_err(|_| drop(fs::remove_file(&path))).on("write", &path)?;
        if claims {
            self.note_claims(&author, &run)?;
        }
        Ok(hex(&out.1.finalize()))
    }

    /// Locks `file`, which is the ledger itself, or gives up after a while.
    pub(crate) fn lock(&self, file: &File, shared: bool) -> Result<()> {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
        loop {
            match if shared { file.try_lock_shared() } else { file.try_lock() } {
                Err(fs::TryLockError::WouldBlock) if start.elapsed() < PATIENCE => {
                    std::thread::sleep(pause)
                }
                Err(fs::TryLockError::WouldBlock) => {
                    let message = format!(
                        "the ledger is locked: another process has held {} for {PATIENCE:?}",
                        shown(self.entries_path())
                    );
                    return Err(Error::new(message)
                        .with_hint("look for a stell that is stopped, and continue or end it"));
                }
                other => return other.map_err(io::Error::from).on("lock", &self.entries_path()),
            }
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }
}

pub(crate) fn appendable() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).append(true).mode(0o600);
    options
}

/// Does `act`, making the folder of `path` if it turns out to be missing.
pub(crate) fn in_folder<T>(path: &Path, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match act() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            make_private(path.parent().unwrap_or(path)).map_err(io::Error::other)?;
            act()
        }
        other => other,
    }
}

struct Digesting<W>(W, Sha256);

impl<W: Write> Write for Digesting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|length| self.1.update(&bytes[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
