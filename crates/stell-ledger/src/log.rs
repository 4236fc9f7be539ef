//! A run's event log: one line of canonical JSON for each event, with the digest of the line before.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stell_base::state::now_ms;
use stell_base::text::{canonical, sha256};
use stell_base::{Context, Error, Result, RunId};
use stell_plan::Guarantees;

use crate::schema::{self, GENESIS, SCHEMA, Verdict, ensure, malformed};
use crate::{Event, Status};

/// No event comes near this, and a damaged log cannot fill the memory.
pub(crate) const LONGEST_LINE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Line<E> {
    schema: u32,
    seq: u64,
    prev: String,
    time_ms: u64,
    #[serde(flatten)]
    event: E,
}

/// What the events so far amount to.
#[derive(Debug, Clone, Default)]
pub(crate) struct Summary {
    pub count: u64,
    /// The digest of the last line.
    pub head: Option<String>,
    /// The bytes of all whole lines.
    pub length: u64,
    /// The run, its author and its manifest.
    pub started: Option<(RunId, String, String)>,
    pub guarantees: Guarantees,
    pub unenforced_sandbox: bool,
    pub status: Option<Status>,
    pub receipt: Option<String>,
    pub assumptions: Option<String>,
    pub index: Option<u64>,
}

impl Summary {
    fn add(&mut self, line: &[u8], event: &Event) {
        (self.count, self.length) = (self.count + 1, self.length + line.len() as u64 + 1);
        self.head = Some(sha256(line));
        match event {
            Event::Started { run, author, manifest, .. } => {
                self.started = Some((run.clone(), author.clone(), manifest.clone()));
            }
            Event::Granted { guarantees, .. } => self.guarantees = guarantees.clone(),
            Event::Waived => self.unenforced_sandbox = true,
            Event::Ended { receipt, .. } => {
                (self.status, self.receipt) = (Some(Status::Finished), Some(receipt.clone()))
            }
            Event::StepAssumed { assumptions, .. } => self.assumptions = Some(assumptions.clone()),
            Event::Detached => self.status = Some(Status::Detached),
            Event::Aborted => self.status = Some(Status::Aborted),
            Event::AdmissionRefused { .. } => self.status = Some(Status::Refused),
            Event::Appended { index } => self.index = Some(*index),
            _ => {}
        }
    }

    /// Checks the next whole line of `log`, and takes it in. Says whether there was one.
    pub(crate) fn read_line(&mut self, log: &mut impl BufRead, floor: u32) -> Verdict<bool> {
        let (mut text, seq) = (Vec::new(), self.count);
        let mut read = || {
            if !read_line(log, &mut text).map_err(|error| error.to_string())? {
                return Ok(false);
            }
            let line: Line<Event> = serde_json::from_slice(&text).map_err(|error| {
                // A later version may well have other fields.
                let schema = serde_json::from_slice::<Line<()>>(&text).map(|line| line.schema);
                schema
                    .ok()
                    .and_then(|it| schema::check(it, floor).err())
                    .unwrap_or_else(|| malformed(error))
            })?;
            schema::check(line.schema, floor)?;
            let follows = line.seq == seq && line.prev == self.head.as_deref().unwrap_or(GENESIS);
            ensure(follows, "it does not follow the one before")?;
            self.add(&text, &line.event);
            Ok(true)
        };
        read().map_err(|cause: String| format!("event {seq}: {cause}"))
    }
}

/// Reads a line into `text`, without its end. Says whether it had one.
pub(crate) fn read_line(from: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<bool> {
    text.clear();
    io::Read::take(from, LONGEST_LINE).read_until(b'\n', text)?;
    Ok(text.pop_if(|byte| *byte == b'\n').is_some())
}

/// The log of a run that has no entry yet. Its file is locked for as long as this lives.
#[derive(Debug)]
pub struct EventLog {
    pub(crate) path: PathBuf,
    file: File,
    pub(crate) summary: Summary,
}

impl EventLog {
    pub(crate) fn new(path: PathBuf, file: File) -> Self {
        Self { path, file, summary: Summary::default() }
    }

    /// Reads the log of a run that has died. Returns it up to the event that would go with its entry,
    /// and whether it has that event. Nothing is changed yet.
    pub(crate) fn resume(path: PathBuf, file: File) -> Result<(Self, bool)> {
        let (mut lines, mut summary) = (io::BufReader::new(&file), Summary::default());
        let mut longer = summary.clone();
        while longer.read_line(&mut lines, SCHEMA).map_err(Error::new)? && longer.index.is_none() {
            summary = longer.clone();
        }
        Ok((Self { path, file, summary }, longer.index.is_some()))
    }

    pub(crate) fn go_back_to(&mut self, summary: Summary) -> Result<()> {
        self.summary = summary;
        self.file.set_len(self.summary.length).on("mend", &self.path)
    }

    /// Adds `events`, all or none.
    pub fn append(&mut self, events: &[Event]) -> Result<()> {
        let time_ms = now_ms();
        let (mut text, mut summary) = (Vec::new(), self.summary.clone());
        for event in events {
            let prev = summary.head.clone().unwrap_or_else(|| GENESIS.into());
            let line =
                canonical(&Line { schema: SCHEMA, seq: summary.count, prev, time_ms, event });
            summary.add(&line, event);
            text.extend(line.into_iter().chain([b'\n']));
        }
        // Half a line, on a full disk, would swallow the next one.
        let written = self
            .file
            .write_all(&text)
            .inspect_err(|_| drop(self.file.set_len(self.summary.length)));
        written.on("write", &self.path).map(|()| self.summary = summary)
    }

    /// Removes the log of a run whose command never started.
    pub fn discard(&mut self) {
        // If it stays, it goes into the ledger as aborted.
        let _ = std::fs::remove_file(&self.path);
    }
}
