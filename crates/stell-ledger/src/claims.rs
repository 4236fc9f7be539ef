//! Which author's receipt a file still matches.
//!
//! `claims/AUTHOR.jsonl` lists that author's runs that wrote a file. A run reads only the lists of
//! other authors, and only once it is about to change something, so one author alone pays nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stell_base::os::FileExt;
use stell_base::paths::open_regular;
use stell_base::text::canonical;
use stell_base::{Context, Error, Result, RunId};

use crate::flaw::{Flaw, has_hole};
use crate::ledger::{appendable, in_folder};
use crate::log::read_line;
use crate::schema::{self, SCHEMA};
use crate::{Author, Entry, Ledger, LedgerError, Receipt, Written};

const FORMAT: &str = "stell-claims";

#[derive(Serialize, Deserialize)]
struct Line {
    format: String,
    schema: u32,
    run: RunId,
}

/// The line for `run`, with its end.
fn line_for(run: RunId) -> Vec<u8> {
    let mut line = canonical(&Line { format: FORMAT.into(), schema: SCHEMA, run });
    line.push(b'\n');
    line
}

/// A run that wrote a file.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim {
    /// Who it is by.
    pub author: String,
    /// The run.
    pub run: RunId,
    ended_ms: u64,
}

/// What one author has written at each name. An undo can bring any of it back.
#[derive(Default)]
struct Work {
    /// How much of the list has been read.
    offset: u64,
    files: HashMap<String, Vec<(Written, Arc<Claim>)>>,
}

/// The claims that stand against one author.
pub struct Claims {
    ledger: Ledger,
    own: Author,
    /// The ledger's length when the lists were last read.
    read_at: Option<u64>,
    by_author: BTreeMap<String, Work>,
}

impl Ledger {
    fn claims_path(&self, author: &str) -> PathBuf {
        self.folder.join(format!("claims/{author}.jsonl"))
    }

    /// Adds `run` to the list of `author`.
    pub(crate) fn note_claims(&self, author: &str, run: &RunId) -> Result<()> {
        let path = self.claims_path(author);
        let mut list = match appendable().open(&path) {
            Ok(list) => {
                self.mend_claims(author, &list)?;
                list
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                in_folder(&path, || appendable().create(true).open(&path)).on("write", &path)?
            }
            Err(error) => return Err(error).on("write", &path),
        };
        // The first line end parts it from whatever a crash has left.
        list.write_all(&[b"\n".into(), line_for(run.clone())].concat()).on("write", &path)
    }

    /// If `list`, that of `author`, is empty or stops within a line, adds the runs that the ledger
    /// has and the list has lost. Only that takes a time which grows with the ledger.
    fn mend_claims(&self, author: &str, mut list: &File) -> Result<()> {
        let path = self.claims_path(author);
        if ends_with_a_line(list).on("read", &path)? {
            return Ok(());
        }
        let mut listed = HashSet::new();
        self.read_claims(author, 0, |run| {
            listed.insert(run.to_string());
            Ok(())
        })?;
        let entries_path = self.entries_path();
        let entries = open_regular(&entries_path).on("read", &entries_path)?;
        let mut text = b"\n".to_vec();
        for line in BufReader::new(entries).split(b'\n') {
            // Whatever is damaged claims nothing, and verification reports it.
            let Ok(entry) = Entry::parse(&line.on("read", &entries_path)?, SCHEMA) else {
                continue;
            };
            if entry.author != author || listed.contains(entry.run.as_str()) {
                continue;
            }
            if let Ok(Receipt { statement, .. }) =
                Receipt::read(&self.receipt_path(&entry.run), SCHEMA)
                && !statement.subject.is_empty()
                && statement.predicate.undoes.is_none()
            {
                text.extend(line_for(entry.run));
            }
        }
        list.write_all(&text).on("write", &path)
    }

    /// Fails if any list has a line that this stell cannot read.
    pub(crate) fn check_claims(&self) -> Result<()> {
        for author in self.claimants() {
            self.read_claims(&author, 0, |_| Ok(()))?;
        }
        Ok(())
    }

    /// The authors who have a list.
    fn claimants(&self) -> impl Iterator<Item = String> + use<> {
        let lists = fs::read_dir(self.folder.join("claims")).into_iter().flatten().flatten();
        lists.filter_map(|list| Some(list.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned()))
    }

    /// Calls `each` with the runs in the list of `author` from `offset` on, and returns where it ends.
    fn read_claims(
        &self,
        author: &str,
        mut offset: u64,
        mut each: impl FnMut(RunId) -> Result<()>,
    ) -> Result<u64> {
        let path = self.claims_path(author);
        let Ok(mut file) = open_regular(&path) else { return Ok(offset) };
        file.seek(SeekFrom::Start(offset)).on("read", &path)?;
        let mut lines = BufReader::new(file);
        let mut text = Vec::new();
        while read_line(&mut lines, &mut text).on("read", &path)? {
            // Any other line is blank, or is what a crash has left of one.
            if text.ends_with(b"}") && !has_hole(&text) {
                let line: Line =
                    schema::parse(&text, FORMAT, SCHEMA).map_err(|flaw| unreadable(&path, flaw))?;
                each(line.run)?;
            }
            offset += text.len() as u64 + 1;
        }
        Ok(offset)
    }

    /// The claims of every author but `own`. Nothing is read yet.
    pub fn claims_against(&self, own: Author) -> Claims {
        Claims { ledger: self.clone(), own, read_at: None, by_author: BTreeMap::new() }
    }
}

impl Claims {
    /// The other authors who have written anything.
    fn others(&self) -> Vec<String> {
        self.ledger.claimants().filter(|name| name != self.own.as_str()).collect()
    }

    /// Takes in the runs that have ended since it was last called. Says whether there is any claim.
    pub fn refresh(&mut self) -> Result<bool> {
        let length = Some(self.ledger.entries_path().metadata().map_or(0, |it| it.len()));
        if length != self.read_at {
            for author in self.others() {
                self.read_list(&author)?;
            }
            self.read_at = length;
        }
        Ok(!self.by_author.is_empty())
    }

    /// The other author's run that wrote what is now at `name`, which `now` reads if need be. Only
    /// runs that ended at `since_ms` or later count.
    pub fn on(
        &mut self,
        name: &str,
        since_ms: u64,
        now: impl FnOnce() -> Option<Written>,
    ) -> Result<Option<Arc<Claim>>> {
        let own = self.own.as_str().to_owned();
        let counts = |claim: &Claim| claim.author != own && claim.ended_ms >= since_ms;
        if !self.versions(name).any(|(_, claim)| counts(claim)) {
            return Ok(None);
        }
        // The same content may be this author's later work.
        self.read_list(&own)?;
        let now = now();
        let standing = self
            .versions(name)
            .filter(|(written, _)| Some(written) == now.as_ref())
            .map(|(_, claim)| claim);
        Ok(standing.max_by_key(|claim| claim.ended_ms).filter(|claim| counts(claim)).cloned())
    }

    fn versions<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a (Written, Arc<Claim>)> {
        self.by_author.values().filter_map(move |work| work.files.get(name)).flatten()
    }

    fn read_list(&mut self, author: &str) -> Result<()> {
        let ledger = &self.ledger;
        if let Ok(list) = appendable().open(ledger.claims_path(author)) {
            // If it cannot be mended, as on a full disk, what is left of it still counts.
            let _ = ledger.mend_claims(author, &list);
        }
        let work = self.by_author.entry(author.into()).or_default();
        work.offset = ledger.read_claims(author, work.offset, |run| {
            let path = ledger.receipt_path(&run);
            let statement = match Receipt::read(&path, SCHEMA) {
                Ok(receipt) => receipt.statement,
                // A receipt that a power cut took claims nothing, as if its run had been killed.
                Err(flaw) if flaw.is_lost_write() => return Ok(()),
                Err(flaw) => return Err(unreadable(&path, flaw)),
            };
            let claim = Arc::new(Claim {
                author: author.into(),
                run,
                ended_ms: statement.predicate.ended_ms,
            });
            // What two have written is neither's.
            for file in statement.subject.into_iter().filter(|file| !file.is_shared()) {
                let written = file.written();
                work.files.entry(file.name).or_default().push((written, claim.clone()));
            }
            Ok(())
        })?;
        Ok(())
    }
}

fn ends_with_a_line(file: &File) -> io::Result<bool> {
    let Some(last) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut byte = [0];
    file.read_exact_at(&mut byte, last)?;
    Ok(byte == *b"\n")
}

fn unreadable(path: &Path, source: Flaw) -> Error {
    LedgerError::Unreadable { path: path.into(), source }.into()
}
