//! One line of the ledger.

use serde::{Deserialize, Serialize};
use stell_base::RunId;
use stell_base::text::{canonical, sha256};
use stell_plan::Guarantees;

use crate::Head;
use crate::flaw::{Checked, Flaw};
use crate::log::{Status, Summary};
use crate::schema::{self, SCHEMA, required};

const FORMAT: &str = "stell-ledger";

/// What the ledger says of one run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    format: String,
    schema: u32,
    /// Its place in the ledger, from 0.
    pub index: u64,
    pub(crate) prev: String,
    /// The run.
    pub run: RunId,
    /// Who it is by.
    pub author: String,
    /// How it ended.
    pub status: Status,
    pub(crate) manifest: String,
    guarantees: Guarantees,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unenforced_sandbox: bool,
    events_count: u64,
    events_head: String,
    #[serde(deserialize_with = "required")]
    pub(crate) receipt: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) assumptions: Option<String>,
    /// The digest of the entry without this field.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) hash: String,
}

impl Entry {
    fn without_hash(events: Summary, prev: &str) -> Option<Self> {
        let start = events.start?;
        Some(Self {
            format: FORMAT.into(),
            schema: SCHEMA,
            index: events.index?,
            prev: prev.into(),
            run: start.run,
            author: start.author,
            status: events.status?,
            manifest: start.manifest,
            guarantees: events.guarantees,
            unenforced_sandbox: events.unenforced_sandbox,
            events_count: events.count,
            events_head: events.head?,
            receipt: events.receipt,
            assumptions: events.assumptions,
            hash: String::new(),
        })
    }

    /// The entry for a whole event log, after the entry whose digest is `prev`. `None` if the log
    /// is not whole.
    pub(crate) fn of(events: Summary, prev: &str) -> Option<Self> {
        let mut entry = Self::without_hash(events, prev)?;
        entry.hash = sha256(canonical(&entry));
        Some(entry)
    }

    /// Whether it says what `events` do.
    pub(crate) fn agrees_with(&self, events: Summary) -> bool {
        Self::without_hash(events, &self.prev)
            .is_some_and(|implied| Self { hash: self.hash.clone(), ..implied } == *self)
    }

    /// Its line in the ledger.
    pub(crate) fn line(&self) -> Vec<u8> {
        let mut line = canonical(self);
        line.push(b'\n');
        line
    }

    /// The head of a chain that ends with it.
    pub(crate) fn head(&self) -> Head {
        Head { count: self.index.saturating_add(1), hash: self.hash.clone() }
    }

    /// Reads a line, and checks its digest.
    pub(crate) fn parse(line: &[u8], floor: u32) -> Checked<Self> {
        let entry: Self = schema::parse(line, FORMAT, floor)?;
        // Taking a field out of canonical JSON leaves canonical JSON.
        let field = format!(",\"hash\":\"{}\"", entry.hash);
        let at = memchr::memmem::find(line, field.as_bytes()).ok_or(Flaw::Edited)?;
        if sha256([&line[..at], &line[at + field.len()..]].concat()) != entry.hash {
            return Err(Flaw::Edited);
        }
        Ok(entry)
    }
}
