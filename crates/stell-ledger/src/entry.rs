//! One line of the ledger.

use serde::{Deserialize, Serialize};
use stell_base::RunId;
use stell_base::text::{canonical, sha256};
use stell_plan::Guarantees;

use crate::log::Summary;
use crate::schema::{self, SCHEMA, Verdict, ensure, required};

const FORMAT: &str = "stell-ledger";

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// stell saw it end, and wrote its receipt.
    Finished,
    /// stell was killed.
    Aborted,
    /// The command was not admitted.
    Refused,
    /// stell became the command, so only the start is known.
    Detached,
}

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
    /// The entry for a whole event log, without its own digest. `None` if the log is not whole.
    pub(crate) fn of(events: Summary, prev: &str) -> Option<Self> {
        let (run, author, manifest) = events.started?;
        Some(Self {
            format: FORMAT.into(),
            schema: SCHEMA,
            index: events.index?,
            prev: prev.into(),
            run,
            author,
            status: events.status?,
            manifest,
            guarantees: events.guarantees,
            unenforced_sandbox: events.unenforced_sandbox,
            events_count: events.count,
            events_head: events.head?,
            receipt: events.receipt,
            assumptions: events.assumptions,
            hash: String::new(),
        })
    }

    /// Gives it its digest, and returns its line.
    pub(crate) fn seal(&mut self) -> Vec<u8> {
        self.hash = sha256(canonical(self));
        [canonical(self), b"\n".into()].concat()
    }

    pub(crate) fn with_hash_of(self, other: &Self) -> Self {
        Self { hash: other.hash.clone(), ..self }
    }

    /// Reads a line, and checks its digest.
    pub(crate) fn parse(line: &[u8], floor: u32) -> Verdict<Self> {
        let entry: Self = schema::parse(line, FORMAT, floor)?;
        // Taking a field out of canonical JSON leaves canonical JSON.
        let field = format!(",\"hash\":\"{}\"", entry.hash);
        let at = memchr::memmem::find(line, field.as_bytes());
        let rest = at.map(|at| sha256([&line[..at], &line[at + field.len()..]].concat()));
        ensure(rest.as_ref() == Some(&entry.hash), "it has been edited").map(|()| entry)
    }
}
