//! Where a project's evidence lies, and how each piece is found.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stell_base::os::{FileExt, OpenOptionsExt};
use stell_base::paths::{open_regular, read_bounded};
use stell_base::state::{make_private, replace};
use stell_base::text::{canonical, digest_of, sha256};
use stell_base::{Context, Result, RunId};

use crate::flaw::{Checked, Flaw, has_hole};
use crate::head::SignedHead;
use crate::log::read_line;
use crate::schema::SCHEMA;
use crate::{Key, LedgerError, Receipt};

/// More than a torn line and the whole one before it.
const TAIL: u64 = 8 << 10;
/// An append holds the lock for well under a millisecond.
const PATIENCE: Duration = Duration::from_secs(10);

/// How the ledger's lock is held.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
}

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

    /// The events of a run that has its entry.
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
        files.filter_map(|file| run_of(&file))
    }

    /// The runs that have a receipt.
    pub fn receipted(&self) -> impl Iterator<Item = RunId> {
        self.runs_in("receipts")
    }

    /// Whether any run has left a trace. An empty file, which is all that a power cut may leave
    /// of one, does not count.
    pub(crate) fn has_runs(&self) -> bool {
        ["events", "open", "receipts"].iter().any(|part| {
            let mut files = fs::read_dir(self.folder.join(part)).into_iter().flatten().flatten();
            files.any(|file| run_of(&file).is_some() && !is_empty(&file.path()))
        })
    }

    /// The signed head of a ledger that is `length` bytes long. With no entry and no trace of one,
    /// there need be none.
    pub(crate) fn signed_head(
        &self,
        length: u64,
        key: Option<&Key>,
        floor: u32,
    ) -> Checked<SignedHead> {
        match SignedHead::load(&self.head_path(), key, floor) {
            Ok(Some(signed)) => Ok(signed),
            Ok(None) if length == 0 && !self.has_runs() => Ok(SignedHead::default()),
            Ok(None) => Err(Flaw::HeadMissing),
            Err(flaw) => Err(Flaw::InHead(flaw.into())),
        }
    }

    /// The receipt of `run`, if it is that run's and the environment's `key` has signed it.
    pub fn signed_receipt(
        &self,
        run: &RunId,
        key: Option<&Key>,
        floor: u32,
    ) -> Result<Receipt, Flaw> {
        let read = || {
            let receipt = Receipt::read(&self.receipt_path(run), floor)?;
            receipt.verify(&[key.ok_or(Flaw::KeyMissing)?.public()])?;
            if receipt.statement.predicate.run != *run {
                return Err(Flaw::OfAnotherRun);
            }
            Ok(receipt)
        };
        read().map_err(|flaw| Flaw::InReceipt(flaw.into()))
    }

    /// A run's events. They may move from `open/` to `events/` between two looks, hence the third.
    pub(crate) fn open_events(&self, run: &RunId) -> io::Result<File> {
        open_regular(&self.events_path(run))
            .or_else(|_| open_regular(&self.open_path(run)))
            .or_else(|_| open_regular(&self.events_path(run)))
    }

    /// The lines of a run's event log, unchecked, up to the first that is not JSON.
    pub fn events(&self, run: &RunId) -> Vec<Value> {
        let Ok(file) = self.open_events(run) else { return Vec::new() };
        let mut lines = BufReader::new(file);
        let mut text = Vec::new();
        let mut events = Vec::new();
        while read_line(&mut lines, &mut text).is_ok()
            && let Ok(event) = serde_json::from_slice(&text)
        {
            events.push(event);
        }
        events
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
        let needs_writing = match read_bounded(&path, text.len() as u64) {
            // What a power cut has left is written again. Other content stays for verification to report.
            Ok(found) => has_hole(&found) || found.len() < text.len() && text.starts_with(&found),
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        if needs_writing {
            make_private(path.parent().unwrap_or(&self.folder))?;
            replace(&path, &text)?;
        }
        Ok(digest)
    }

    /// Locks `file`, which is the ledger itself, or gives up after a while.
    pub(crate) fn lock(&self, file: &File, access: Access) -> Result<()> {
        let start = Instant::now();
        let mut pause = Duration::from_micros(50);
        loop {
            let attempt = match access {
                Access::Read => file.try_lock_shared(),
                Access::Write => file.try_lock(),
            };
            match attempt {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) if start.elapsed() < PATIENCE => {
                    std::thread::sleep(pause)
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(LedgerError::Locked {
                        path: self.entries_path(),
                        waited: PATIENCE,
                    }
                    .into());
                }
                Err(TryLockError::Error(error)) => {
                    return Err(error).on("lock", &self.entries_path());
                }
            }
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }
}

/// The run that `file` is named after.
fn run_of(file: &fs::DirEntry) -> Option<RunId> {
    file.file_name().to_str()?.split_once('.')?.0.parse().ok()
}

/// Whether `path` is missing, or has no content.
pub(crate) fn is_empty(path: &Path) -> bool {
    !path.metadata().is_ok_and(|found| found.len() > 0)
}

/// The last whole line of `file`, and where it ends. Whatever follows is torn.
pub(crate) fn last_line(file: &File) -> io::Result<(Vec<u8>, u64)> {
    let size = file.metadata()?.len();
    let from = size.saturating_sub(TAIL);
    let mut tail = vec![0; (size - from) as usize];
    file.read_exact_at(&mut tail, from)?;
    let Some(end) = memchr::memrchr(b'\n', &tail) else {
        // So much without a line's end is no torn entry, but damage.
        return Ok(if from == 0 { (Vec::new(), 0) } else { (tail, size) });
    };
    let start = memchr::memrchr(b'\n', &tail[..end]).map_or(0, |at| at + 1);
    Ok((tail[start..end].into(), from + end as u64 + 1))
}

/// Checks that the file at `path` has `digest`. A flaw calls it `what`.
pub(crate) fn check_digest(path: &Path, digest: &str, what: &'static str) -> Checked {
    match open_regular(path).and_then(digest_of) {
        Ok(found) if found == digest => Ok(()),
        Ok(_) => Err(Flaw::FileChanged(what)),
        Err(_) => Err(Flaw::FileMissing(what)),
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
