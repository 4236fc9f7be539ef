//! Checks a ledger from its first entry to its signed head, one entry at a time.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, ErrorKind, Read};

use stell_base::paths::open_regular;
use stell_base::{Context, Result};

use crate::flaw::{Checked, Flaw};
use crate::head::SignedHead;
use crate::ledger::{Access, check_digest, last_line};
use crate::log::{Summary, read_line};
use crate::schema::is_digest;
use crate::{Entry, Head, Key, Ledger, Pending};

/// Runs mostly share a few manifests, which are then read once.
const MANIFESTS_REMEMBERED: usize = 1024;

/// What to hold a ledger to, besides itself.
#[derive(Debug, Clone, Default)]
pub struct Checks {
    /// The lowest schema to accept.
    pub min_schema: u32,
    /// A head that the chain must pass through.
    pub expect_head: Option<Head>,
}

/// What a ledger turned out to be.
#[derive(Debug, Default)]
pub struct Verification {
    /// The end of the entries that are sound.
    pub head: Head,
    /// The first thing that is wrong.
    pub broken: Option<Break>,
    /// Whether a crash has left part of a line at the end.
    pub torn: bool,
    /// The runs that have no entry yet.
    pub pending: Vec<Pending>,
}

/// Damage.
#[derive(Debug)]
pub struct Break {
    /// The entry that it is in, or the first that is missing.
    pub index: Option<u64>,
    /// What is wrong.
    pub cause: Flaw,
}

impl Break {
    /// Damage in the entry `index`.
    pub fn at(index: u64, cause: Flaw) -> Self {
        Self { index: Some(index), cause }
    }

    /// Damage that is in no entry.
    pub fn elsewhere(cause: impl Into<Flaw>) -> Self {
        Self { index: None, cause: cause.into() }
    }
}

impl Verification {
    /// Notes `damage`, unless something was found before it.
    pub fn note(&mut self, damage: Break) {
        self.broken.get_or_insert(damage);
    }
}

impl Ledger {
    /// `key` is the environment's, and `visit` sees each entry that is sound.
    pub fn verify(
        &self,
        key: Option<&Key>,
        checks: &Checks,
        mut visit: impl FnMut(&Entry),
    ) -> Result<Verification> {
        let path = self.entries_path();
        let file = match open_regular(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other.on("read", &path)?),
        };
        let mut found = Verification::default();

        // Runs go on meanwhile. They wait only while the end, the head and `open/` are looked at.
        let mut length = 0;
        if let Some(file) = &file {
            self.lock(file, Access::Read)?;
            (_, length) = last_line(file).on("read", &path)?;
            found.torn = file.metadata().on("read", &path)?.len() > length;
        }
        let signed = self.signed_head(length, key, checks.min_schema);
        let pending: Vec<_> = self
            .runs_in("open")
            .filter_map(|run| self.pending(run, key, checks.min_schema).transpose())
            .collect();
        if file.is_none() && path.exists() {
            // The project's first run has just begun, so there was no lock to take.
            return self.verify(key, checks, visit);
        }

        let mut walk = Walk::new(self, checks, Head::default());
        if let Some(file) = file {
            file.unlock().on("unlock", &path)?;
            let lines = BufReader::with_capacity(1 << 16, file.take(length));
            if let Err(flaw) = walk.all(lines, &mut visit) {
                found.note(Break::at(walk.head.count, flaw));
            }
        }
        if let Err(damage) = check_end(&walk.head, signed, checks) {
            found.note(damage);
        }
        for run in pending {
            match run {
                Ok(run) => found.pending.push(run),
                Err(flaw) => found.note(Break::elsewhere(flaw)),
            }
        }
        if let Err(error) = self.check_claims() {
            found.note(Break::elsewhere(error));
        }
        // This comes last, since it stays for good and must not hide newer damage.
        if let Some(resumed) = walk.first_resumed {
            found.note(resumed);
        }
        found.head = walk.head;
        Ok(found)
    }
}

/// Holds `end`, where the sound entries stop, against the signed head and the expected one.
fn check_end(end: &Head, signed: Checked<SignedHead>, checks: &Checks) -> Result<(), Break> {
    let signed = signed.map_err(Break::elsewhere)?;
    if end.count < signed.head.count {
        return Err(Break::at(end.count, Flaw::ShortOfSignedHead(signed.head.count)));
    }
    if !signed.allows(end) {
        // That is the first entry beyond the head, or with none beyond it the last one.
        let first = signed.head.count.min(end.count.saturating_sub(1));
        return Err(Break::at(first, Flaw::NotSignedHead));
    }
    // The walk has compared an expected head that names one of the entries.
    if let Some(expected) = &checks.expect_head {
        let is_false_start = expected.count == 0 && *expected != Head::default();
        if expected.count > end.count || is_false_start {
            return Err(Break::at(end.count, Flaw::ShortOfExpectedHead(expected.count)));
        }
    }
    Ok(())
}

/// Follows the chain, and checks each entry against the files that it cites.
pub(crate) struct Walk<'a> {
    ledger: &'a Ledger,
    checks: &'a Checks,
    /// The digests of manifests that have been checked.
    manifests: HashSet<String>,
    /// The end of the entries that have been found sound.
    pub head: Head,
    /// The first entry that was added to a damaged end.
    first_resumed: Option<Break>,
}

impl<'a> Walk<'a> {
    /// A walk whose first entry must follow `head`.
    pub(crate) fn new(ledger: &'a Ledger, checks: &'a Checks, head: Head) -> Self {
        Self { ledger, checks, manifests: HashSet::new(), head, first_resumed: None }
    }

    fn all(&mut self, mut lines: impl BufRead, visit: &mut impl FnMut(&Entry)) -> Checked {
        let mut line = Vec::new();
        // A line with no end is too long to be an entry, and is reported as malformed.
        while read_line(&mut lines, &mut line)? || !line.is_empty() {
            visit(&self.step(&line)?);
        }
        Ok(())
    }

    /// Checks the next entry, and moves on to it.
    pub(crate) fn step(&mut self, line: &[u8]) -> Checked<Entry> {
        let entry = Entry::parse(line, self.checks.min_schema)?;
        if entry.index != self.head.count {
            return Err(Flaw::Displaced(entry.index));
        }
        if entry.prev != self.head.hash {
            return Err(Flaw::EntryUnchained);
        }
        if let Some(expected) = &self.checks.expect_head
            && expected.count == entry.index + 1
            && expected.hash != entry.hash
        {
            return Err(Flaw::NotExpectedHead);
        }
        let in_run = |flaw: Flaw| Flaw::InRun { run: entry.run.clone(), source: flaw.into() };
        self.check_events(&entry).map_err(in_run)?;
        // It is about to name a file, so it must not lead anywhere else.
        if !is_digest(&entry.manifest) {
            return Err(Flaw::BadManifestDigest);
        }
        self.check_files(&entry).map_err(in_run)?;
        self.head = entry.head();
        Ok(entry)
    }

    fn check_events(&mut self, entry: &Entry) -> Checked {
        let file = self.ledger.open_events(&entry.run).map_err(|_| Flaw::EventsMissing)?;
        let mut events = Summary::of(&file, self.checks.min_schema)?;
        let resumed = events.resumed.take();
        let is_whole = file.metadata().is_ok_and(|found| found.len() == events.length);
        if !is_whole || !entry.agrees_with(events) {
            return Err(Flaw::EventsDiffer);
        }
        if let Some(reason) = resumed {
            self.first_resumed.get_or_insert(Break::at(entry.index, Flaw::Resumed(reason)));
        }
        Ok(())
    }

    fn check_files(&mut self, entry: &Entry) -> Checked {
        let ledger = self.ledger;
        if !self.manifests.contains(&entry.manifest) {
            let path = ledger.path_by_digest("manifests", &entry.manifest);
            check_digest(&path, &entry.manifest, "manifest")?;
            if self.manifests.len() == MANIFESTS_REMEMBERED {
                self.manifests.clear();
            }
            self.manifests.insert(entry.manifest.clone());
        }
        if let Some(digest) = &entry.assumptions {
            let path = ledger.path_by_digest("assumptions", digest);
            check_digest(&path, digest, "record of assumptions")?;
        }
        if let Some(digest) = &entry.receipt {
            check_digest(&ledger.receipt_path(&entry.run), digest, "receipt")?;
        }
        Ok(())
    }
}
