//! Checks a ledger from its first entry to its signed head, one entry at a time.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use stell_base::paths::open_regular;
use stell_base::text::digest_of;
use stell_base::{Context, Result, RunId};

use crate::append::last_line;
use crate::log::{Summary, read_line};
use crate::schema::{Verdict, ensure, is_digest};
use crate::{Entry, Head, Key, Ledger, Receipt};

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
#[derive(Debug, Clone, Default)]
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
#[derive(Debug, Clone)]
pub struct Break {
    /// The entry that it is in, or the first that is missing.
    pub index: Option<u64>,
    /// What is wrong.
    pub cause: String,
}

/// A run that has no entry yet.
#[derive(Debug, Clone)]
pub struct Pending {
    /// The run.
    pub run: RunId,
    /// `running`; `aborted` if its stell was killed; or `finished` if the ledger refused it.
    pub status: &'static str,
}

impl Ledger {
    /// `key` is the environment's, and `visit` sees each entry that is sound.
    pub fn verify(
        &self,
        key: Option<&Key>,
        checks: &Checks,
        mut visit: impl FnMut(&Entry),
    ) -> Result<Verification> {
        let (path, mut found) = (self.entries_path(), Verification::default());
        let file = match open_regular(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other.on("read", &path)?),
        };
        // Runs go on meanwhile, and wait only while the end is looked at.
        let mut length = 0;
        if let Some(file) = &file {
            self.lock(file, true)?;
            (_, length) = last_line(file).on("read", &path)?;
            found.torn = file.metadata().on("read", &path)?.len() > length;
        }
        let signed = self.signed_head(length, key, checks.min_schema);
        let pending: Vec<_> = self
            .runs_in("open")
            .filter_map(|run| self.pending(run, key, checks.min_schema).transpose())
            .collect();
        if file.is_none() && path.exists() {
            // The project's first run has just begun.
            return self.verify(key, checks, visit);
        }
        file.iter().try_for_each(File::unlock).on("unlock", &path)?;

        let mut walk =
            Walk { ledger: self, checks, manifests: HashSet::new(), head: Head::default() };
        let lines = file.map(|file| BufReader::with_capacity(1 << 16, file.take(length)));
        let walked = lines.map_or(Ok(()), |lines| walk.all(lines, &mut visit));
        let (end, at) = (walk.head, |index, cause: String| Break { index: Some(index), cause });
        let expected = checks.expect_head.as_ref().filter(|expected| {
            expected.count > end.count || expected.count == 0 && **expected != Head::default()
        });
        found.broken = match (walked, signed) {
            (Err(cause), _) => Some(at(end.count, cause)),
            (_, Err(cause)) => Some(Break { index: None, cause }),
            (_, Ok(signed)) if end.count < signed.head.count => Some(at(
                end.count,
                format!("it is missing: the signed head counts {} entries", signed.head.count),
            )),
            (_, Ok(signed)) if !signed.allows(&end) => {
                let first = if end.count > signed.head.count {
                    signed.head.count
                } else {
                    end.count.saturating_sub(1)
                };
                Some(at(
                    first,
                    "it is not what the head was signed for; an earlier one may be changed too"
                        .into(),
                ))
            }
            _ => expected.map(|it| {
                at(
                    end.count,
                    format!("it is missing: the expected head counts {} entries", it.count),
                )
            }),
        };
        for run in pending {
            match run {
                Ok(run) => found.pending.push(run),
                Err(cause) => found.broken = found.broken.or(Some(Break { index: None, cause })),
            }
        }
        let unreadable =
            self.claimants().find_map(|author| self.read_claims(&author, 0, |_| Ok(())).err());
        found.broken = found
            .broken
            .or(unreadable.map(|error| Break { index: None, cause: error.to_string() }));
        Ok(Verification { head: end, ..found })
    }

    /// `None` if the run never began, or its entry is made or was about to be.
    fn pending(&self, run: RunId, key: Option<&Key>, floor: u32) -> Verdict<Option<Pending>> {
        let Some(file) = self.dead_log(&run) else {
            return Ok(Some(Pending { run, status: "running" }));
        };
        let events = read_events(&file, floor)
            .and_then(|events| self.check_dead(&run, &events, key).map(|()| events));
        let events =
            events.map_err(|cause| format!("run {run}, which has no entry yet: {cause}"))?;
        let status = if events.receipt.is_some() { "finished" } else { "aborted" };
        Ok((events.started.is_some() && events.index.is_none()).then_some(Pending { run, status }))
    }

    /// The receipt of `run`, if it is that run's and the environment's `key` has signed it.
    pub fn signed_receipt(
        &self,
        run: &RunId,
        key: Option<&Key>,
        floor: u32,
    ) -> Result<Receipt, String> {
        let check = |receipt: Receipt| {
            receipt.verify(&[key.ok_or("the environment's key is missing")?.public()])?;
            ensure(receipt.statement.predicate.run == *run, "it is another run's").map(|()| receipt)
        };
        Receipt::read(&self.receipt_path(run), floor)
            .and_then(check)
            .map_err(|cause| format!("its receipt: {cause}"))
    }
}

fn read_events(file: &File, floor: u32) -> Verdict<Summary> {
    let (mut lines, mut events) = (BufReader::new(file), Summary::default());
    while events.read_line(&mut lines, floor)? {}
    Ok(events)
}

struct Walk<'a> {
    ledger: &'a Ledger,
    checks: &'a Checks,
    manifests: HashSet<String>,
    head: Head,
}

impl Walk<'_> {
    fn all(&mut self, mut lines: impl BufRead, visit: &mut impl FnMut(&Entry)) -> Verdict {
        let mut line = Vec::new();
        while read_line(&mut lines, &mut line).map_err(|error| error.to_string())?
            || !line.is_empty()
        {
            let entry = self.check(&line)?;
            visit(&entry);
            self.head = entry.head();
        }
        Ok(())
    }

    fn check(&mut self, line: &[u8]) -> Verdict<Entry> {
        let (entry, ledger) = (Entry::parse(line, self.checks.min_schema)?, self.ledger);
        if entry.index != self.head.count {
            return Err(format!("entry {} is in its place", entry.index));
        }
        ensure(entry.prev == self.head.hash, "it does not follow the entry before")?;
        let expected = self.checks.expect_head.as_ref().filter(|it| it.count == entry.index + 1);
        ensure(
            expected.is_none_or(|it| it.hash == entry.hash),
            "it is not the expected head; an earlier one may be changed too",
        )?;

        let of_run = |cause: String| format!("run {}: {cause}", entry.run);
        let file =
            ledger.open_events(&entry.run).map_err(|_| of_run("its events are missing".into()))?;
        let events = read_events(&file, self.checks.min_schema).map_err(of_run)?;
        let is_whole = file.metadata().is_ok_and(|it| it.len() == events.length);
        let implied = Entry::of(events, &entry.prev).map(|it| it.with_hash_of(&entry));
        ensure(is_whole && implied.as_ref() == Some(&entry), "its events differ from the entry")
            .map_err(of_run)?;

        if !self.manifests.contains(&entry.manifest) {
            ensure(is_digest(&entry.manifest), "its manifest's digest is malformed")?;
            has_digest(
                &ledger.path_by_digest("manifests", &entry.manifest),
                &entry.manifest,
                "manifest",
            )
            .map_err(of_run)?;
            if self.manifests.len() == MANIFESTS_REMEMBERED {
                self.manifests.clear();
            }
            self.manifests.insert(entry.manifest.clone());
        }
        if let Some(digest) = &entry.assumptions {
            has_digest(
                &ledger.path_by_digest("assumptions", digest),
                digest,
                "record of assumptions",
            )
            .map_err(of_run)?;
        }
        if let Some(digest) = &entry.receipt {
            has_digest(&ledger.receipt_path(&entry.run), digest, "receipt").map_err(of_run)?;
        }
        Ok(entry)
    }
}

pub(crate) fn has_digest(path: &Path, digest: &str, what: &str) -> Verdict {
    match open_regular(path).and_then(digest_of) {
        Ok(found) if found == digest => Ok(()),
        Ok(_) => Err(format!("its {what} has been changed")),
        Err(_) => Err(format!("its {what} is missing")),
    }
}
