//! Finds where the ledger ends, and mends what a power cut has done there.
//!
//! A run syncs nothing, so the ledger and its head may each lack their latest writes:
//!
//! | found | done |
//! | --- | --- |
//! | the ledger ends in a torn line, or in lines with holes | they are dropped |
//! | the head counts entries that the ledger lacks | they are made again from their events, and must lead to the signed digest |
//! | the ledger has entries beyond the head | they are checked as the logs of dead runs are |
//! | that fails, or the head is cut short | the next entry says that it follows a damaged end |
//!
//! Someone without the key can make any of these on purpose. So none of them gets a signature on
//! more than that person could have had signed anyway, and the last stays on record for good.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};

use stell_base::{Context, Error, Result};

use crate::flaw::{Checked, Flaw, has_hole};
use crate::head::SignedHead;
use crate::ledger::last_line;
use crate::log::Summary;
use crate::schema::SCHEMA;
use crate::verify::Walk;
use crate::{Checks, Entry, Head, Key, Ledger, LedgerError};

/// The place for the next entry.
pub(crate) struct End {
    pub head: Head,
    /// The bytes of the ledger up to there.
    pub length: u64,
    /// Why the key does not vouch for what comes before, if it does not.
    pub damage: Option<Flaw>,
}

impl Ledger {
    /// Finds the end of `file`, the locked ledger, and makes the file stop there. Unless there is
    /// something to mend, this reads only the last line and the head.
    pub(crate) fn find_end(&self, mut file: &File, key: &Key) -> Result<End> {
        let path = self.entries_path();
        let refuse =
            |source| Error::from(LedgerError::DamagedEnd { folder: self.folder.clone(), source });
        let (mut line, mut length) = last_line(file).on("read", &path)?;
        if has_hole(&line) {
            (line, length) = self.last_line_without_hole().on("read", &path)?;
        }
        let signed = match self.signed_head(length, Some(key), SCHEMA) {
            Err(flaw) if !self.is_cut_head(&flaw) => return Err(refuse(flaw)),
            other => other,
        };
        let mut end = End { head: Head::default(), length, damage: None };
        if length > 0 {
            let last = Entry::parse(&line, SCHEMA)
                .map_err(|flaw| refuse(Flaw::InLastEntry(flaw.into())))?;
            end.head = last.head();
        }

        let mut rebuilt = Vec::new();
        match signed {
            Ok(signed) if signed.allows(&end.head) => {}
            // No lost write turns one entry into another.
            Ok(signed) if signed.head.count == end.head.count => {
                return Err(refuse(Flaw::UnsignedEnd));
            }
            Ok(signed) if signed.head.count > end.head.count => {
                match self.rebuild_entries(&end.head, &signed.head) {
                    Some(lines) => {
                        rebuilt = lines;
                        end.head = signed.head;
                    }
                    None => end.damage = Some(Flaw::UnsignedEnd),
                }
            }
            Ok(signed) => {
                if self.check_entries_beyond(&signed, &end.head, key).is_err() {
                    end.damage = Some(Flaw::UnsignedEnd);
                }
            }
            Err(flaw) => end.damage = Some(flaw),
        }

        if file.metadata().is_ok_and(|found| found.len() > length) {
            file.set_len(length).on("mend", &path)?;
        }
        file.write_all(&rebuilt).on("mend", &path)?;
        end.length += rebuilt.len() as u64;
        Ok(end)
    }

    /// A head that is gone altogether was removed: its file is synced before any run leaves a trace.
    fn is_cut_head(&self, flaw: &Flaw) -> bool {
        match flaw {
            Flaw::HeadMissing => self.head_path().exists(),
            other => other.is_lost_write(),
        }
    }

    /// The last whole line of the ledger that has no hole, and where it ends.
    fn last_line_without_hole(&self) -> io::Result<(Vec<u8>, u64)> {
        let mut lines = BufReader::new(File::open(self.entries_path())?);
        let mut last = (Vec::new(), 0);
        let mut offset = 0;
        loop {
            let mut line = Vec::new();
            offset += lines.read_until(b'\n', &mut line)? as u64;
            if line.pop() != Some(b'\n') {
                return Ok(last);
            }
            if !has_hole(&line) {
                last = (line, offset);
            }
        }
    }

    /// The lines of the entries between `end` and `signed`, if the event logs give exactly those.
    fn rebuild_entries(&self, end: &Head, signed: &Head) -> Option<Vec<u8>> {
        let mut by_index: BTreeMap<u64, Summary> = BTreeMap::new();
        for run in self.runs_in("events").chain(self.runs_in("open")) {
            let Ok(file) = self.open_events(&run) else { continue };
            let Ok(events) = Summary::of(&file, SCHEMA) else { continue };
            let Some(index) =
                events.index.filter(|index| (end.count..signed.count).contains(index))
            else {
                continue;
            };
            // A run whose entry was lost in an earlier power cut may have had the same index.
            if by_index.get(&index).is_none_or(|other| other.time_ms < events.time_ms) {
                by_index.insert(index, events);
            }
        }
        let mut head = end.clone();
        let mut lines = Vec::new();
        for events in by_index.into_values() {
            let entry = Entry::of(events, &head.hash)?;
            lines.extend(entry.line());
            head = entry.head();
        }
        if head == *signed { Some(lines) } else { None }
    }

    /// Checks that the entries after the signed head lead from it to `end`. Like the log of a dead
    /// run, each is vouched for only by its receipt, if it has one.
    fn check_entries_beyond(&self, signed: &SignedHead, end: &Head, key: &Key) -> Checked {
        let checks = Checks::default();
        let mut walk = Walk::new(self, &checks, signed.head.clone());
        let lines = BufReader::new(File::open(self.entries_path())?).split(b'\n');
        for line in lines.skip(signed.head.count as usize) {
            let entry = walk.step(&line?)?;
            if entry.receipt.is_some() {
                self.signed_receipt(&entry.run, Some(key), SCHEMA)?;
            }
            if walk.head == *end {
                return Ok(());
            }
        }
        Err(Flaw::UnsignedEnd)
    }
}
