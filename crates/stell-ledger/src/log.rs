//! A run's event log: one line of canonical JSON for each event, with the digest of the line before.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use stell_policy::state::make_private;
use stell_policy::text::sha256;
use stell_policy::{Context, Result, RunId};

use crate::Event;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Line<'a> {
    schema: u32,
    seq: u64,
    prev: &'a str,
    time_ms: u64,
    #[serde(flatten)]
    event: &'a Event,
}

/// The log of a run in progress.
#[derive(Debug)]
pub struct EventLog {
    path: PathBuf,
    file: Option<File>,
    count: u64,
    head: String,
}

fn path_of(folder: &Path, run: &RunId) -> PathBuf {
    folder.join("events").join(format!("{run}.jsonl"))
}

impl EventLog {
    /// The log of `run` in a project's state folder. Its file is made with its first event.
    pub fn new(folder: &Path, run: &RunId) -> Self {
        Self { path: path_of(folder, run), file: None, count: 0, head: "genesis".into() }
    }

    /// Adds `event`.
    pub fn append(&mut self, event: &Event) -> Result<()> {
        let time_ms = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let line = Line { schema: SCHEMA, seq: self.count, prev: &self.head, time_ms, event };
        let line = serde_json_canonicalizer::to_vec(&line).on("encode", &self.path)?;
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.path.parent().map_or(Ok(()), make_private)?;
                let created =
                    File::options().append(true).create_new(true).mode(0o600).open(&self.path);
                none.insert(created.on("create", &self.path)?)
            }
        };
        file.write_all(&[&line[..], b"\n"].concat()).on("write", &self.path)?;
        (self.count, self.head) = (self.count + 1, sha256(line));
        Ok(())
    }

    /// The lines of a run's log.
    pub fn read(folder: &Path, run: &RunId) -> Result<Vec<serde_json::Value>> {
        let path = path_of(folder, run);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.on("read", &path)?,
        };
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        Ok(lines.map_while(|line| serde_json::from_slice(&line).ok()).collect())
    }
}
