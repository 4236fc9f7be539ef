//! Adds a run to the ledger, in a time that does not depend on the ledger's length.
//!
//! A crash may come between any two of these steps, and the next append finishes or forgets them:
//!
//! 1. The run's log gets its last event.
//! 2. The head is signed with the new entry's digest as `next`.
//! 3. The entry is appended.
//! 4. The head is signed with that entry as the last.
//! 5. The log moves from `open/` to `events/`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use stell_base::os::{FileExt, MetadataExt};
use stell_base::text::shown;
use stell_base::{Context, Error, Result, RunId};

use crate::head::Signed;
use crate::ledger::{appendable, in_folder};
use crate::log::Summary;
use crate::schema::{SCHEMA, Verdict, ensure};
use crate::verify::has_digest;
use crate::{Entry, Event, EventLog, Head, Key, Ledger};

/// More than a torn line and the whole one before it.
const TAIL: u64 = 8 << 10;

/// The locked ledger.
struct Appender<'a> {
    ledger: &'a Ledger,
    key: &'a Key,
    file: File,
    /// The bytes of its whole lines.
    length: u64,
    head: Head,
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

impl Ledger {
    /// Gives the run of `log` its entry, after those of any runs that have died. If it has one
    /// with the same manifest, nothing changes. `key` is the environment's.
    pub fn append(&self, log: &mut EventLog, key: &Key) -> Result<()> {
        if log.summary.index.is_some() {
            return Ok(());
        }
        let appended = Appender::open(self, key).and_then(|mut ledger| {
            ledger.add_the_dead(log.summary.started.as_ref().map(|(run, ..)| run));
            ledger.add(log)
        });
        if let Some(error) = appended.as_ref().err().filter(|_| log.summary.index.is_none()) {
            // What kept the entry from being written may keep this from it too.
            let _ = log.append(&[Event::LedgerRefused { reason: error.to_string() }]);
        }
        appended
    }

    /// Signs the head of an empty ledger before any run leaves a trace, so that no trace is ever
    /// there without a head.
    pub(crate) fn found(&self, key: &Key) -> Result<()> {
        let path = self.entries_path();
        let file =
            in_folder(&path, || appendable().create(true).open(&path)).on("create", &path)?;
        self.lock(&file, false)?;
        let is_empty = |path: &Path| !path.metadata().is_ok_and(|it| it.len() > 0);
        match is_empty(&self.head_path()) && is_empty(&path) && !self.has_runs() {
            true => Signed::default().store(&self.head_path(), key),
            false => Ok(()),
        }
    }

    fn has_runs(&self) -> bool {
        ["events", "open", "receipts"].iter().any(|part| self.runs_in(part).next().is_some())
    }

    /// The log in `open/` of `run`, locked, if its stell has died.
    pub(crate) fn dead_log(&self, run: &RunId) -> Option<File> {
        let file = appendable().open(self.open_path(run)).ok()?;
        // A log may be discarded before it is let go.
        let is_dead = file.try_lock().is_ok() && file.metadata().is_ok_and(|it| it.nlink() > 0);
        is_dead.then_some(file)
    }

    /// Nothing has vouched for a dead run's log, but its receipt must vouch for itself.
    pub(crate) fn check_dead(&self, run: &RunId, events: &Summary, key: Option<&Key>) -> Verdict {
        ensure(
            events.started.as_ref().is_none_or(|(own, ..)| own == run),
            "its events are another run's",
        )?;
        let Some(digest) = &events.receipt else { return Ok(()) };
        has_digest(&self.receipt_path(run), digest, "receipt")?;
        self.signed_receipt(run, key, SCHEMA).map(drop)
    }

    /// The signed head. With no entry and no trace of one, there need be none.
    pub(crate) fn signed_head(
        &self,
        length: u64,
        key: Option<&Key>,
        floor: u32,
    ) -> Verdict<Signed> {
        let signed = Signed::load(&self.head_path(), key, floor)
            .map_err(|cause| format!("the head: {cause}"))?;
        let is_new = || length == 0 && !self.has_runs();
        signed
            .or_else(|| is_new().then(Signed::default))
            .ok_or_else(|| "the signed head is missing".into())
    }
}

impl<'a> Appender<'a> {
    fn open(ledger: &'a Ledger, key: &'a Key) -> Result<Self> {
        let path = ledger.entries_path();
        let file = appendable().create(true).open(&path).on("open", &path)?;
        ledger.lock(&file, false)?;
        let (line, length) = last_line(&file).on("read", &path)?;
        // Going on from a damaged end would put a new signature on the damage.
        let sound = ledger.signed_head(length, Some(key), SCHEMA).and_then(|signed| {
            let last = (length > 0).then(|| Entry::parse(&line, SCHEMA)).transpose();
            let last = last.map_err(|cause| format!("the last entry: {cause}"))?;
            let head = last.as_ref().map_or_else(Head::default, Entry::head);
            ensure(signed.allows(&head), "its end is not the one that was signed").map(|()| head)
        });
        let head = sound.map_err(|cause| {
            Error::new(format!("the ledger cannot be added to: {cause}")).with_hint(format!(
                "`stell verify` finds the damage; restore {}, or move it away to start a new ledger",
                shown(&ledger.folder)
            ))
        })?;
        if file.metadata().is_ok_and(|it| it.len() > length) {
            file.set_len(length).on("mend", &path)?;
        }
        Ok(Self { ledger, key, file, length, head })
    }

    fn add_the_dead(&mut self, own: Option<&RunId>) {
        for run in self.ledger.runs_in("open").filter(|run| Some(run) != own) {
            // A log that cannot be added stays where it is, and verification reports it.
            let _ = self.ledger.dead_log(&run).map(|file| self.add_dead(&run, file));
        }
    }

    fn add_dead(&mut self, run: &RunId, file: File) -> Result<()> {
        let (mut log, has_last_event) = EventLog::resume(self.ledger.open_path(run), file)?;
        if has_last_event && self.has_entry(run)? {
            return self.settle(run);
        }
        if log.summary.started.is_none() {
            // It died before its first line was whole, or has yet to lock the log and will make another.
            log.discard();
            return Ok(());
        }
        self.ledger.check_dead(run, &log.summary, Some(self.key)).map_err(Error::new)?;
        log.go_back_to(log.summary.clone())?;
        self.add(&mut log)
    }

    /// This reads the whole ledger, but only after a crash in the middle of an append.
    fn has_entry(&self, run: &RunId) -> Result<bool> {
        let (path, field) = (self.ledger.entries_path(), format!("\"run\":\"{run}\""));
        let mut lines = BufReader::new(File::open(&path).on("read", &path)?).split(b'\n');
        let found = lines.find(|line| {
            line.as_ref().map_or(true, |it| memchr::memmem::find(it, field.as_bytes()).is_some())
        });
        Ok(found.transpose().on("read", &path)?.is_some())
    }

    fn add(&mut self, log: &mut EventLog) -> Result<()> {
        let unstarted = || Error::new("a run cannot be in the ledger without its start");
        let (run, _, manifest) = log.summary.started.clone().ok_or_else(unstarted)?;
        if let Ok(settled) = File::open(self.ledger.events_path(&run)) {
            let mut first = Summary::default();
            first.read_line(&mut BufReader::new(settled), SCHEMA).map_err(Error::new)?;
            if first.started.is_none_or(|(.., recorded)| recorded != manifest) {
                return Err(Error::new(format!(
                    "run {run} is in the ledger under another manifest"
                )));
            }
            log.discard();
            return Ok(());
        }
        let before = log.summary.clone();
        let aborted = before.status.is_none().then_some(Event::Aborted);
        let last: Vec<Event> =
            aborted.into_iter().chain([Event::Appended { index: self.head.count }]).collect();
        log.append(&last)?;
        let mut entry = Entry::of(log.summary.clone(), &self.head.hash).ok_or_else(unstarted)?;
        let (line, path) = (entry.seal(), self.ledger.entries_path());
        let announced = Signed { head: self.head.clone(), next: Some(entry.hash.clone()) };
        let written = announced
            .store(&self.ledger.head_path(), self.key)
            .and_then(|()| self.file.write_all(&line).on("write", &path));
        if let Err(error) = written {
            self.file.set_len(self.length).on("mend", &path)?;
            return log.go_back_to(before).and(Err(error));
        }
        (self.head, self.length) = (entry.head(), self.length + line.len() as u64);
        let signed = Signed { head: self.head.clone(), next: None }
            .store(&self.ledger.head_path(), self.key);
        self.settle(&run).and(signed)
    }

    fn settle(&self, run: &RunId) -> Result<()> {
        let (from, to) = (self.ledger.open_path(run), self.ledger.events_path(run));
        in_folder(&to, || fs::rename(&from, &to)).on("move", &from)
    }
}

impl Entry {
    /// The head of a chain that ends with it.
    pub(crate) fn head(&self) -> Head {
        Head { count: self.index.saturating_add(1), hash: self.hash.clone() }
    }
}
