//! Refs in reftables. `tables.list` names a stack of tables, oldest first, and the newest table
//! that has a name decides its value. A table never changes: an update adds one, and git later
//! merges neighbours.

mod block;
mod layout;
mod stash;
mod table;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stell_base::text::sha256;

use super::error::RefError;
use super::format::Hash;
use super::value::{Edit, RefValue, Updates, is_ref_name};
use super::view::{self, View, is_missing};
use crate::objects::Objects;
use table::{Budget, Table};

const LARGEST_LIST: u64 = 1 << 20;
/// How often a read starts again because git merged tables under it.
const MOST_RETRIES: usize = 5;

/// The tables of one git folder, in one view.
pub struct Stack<'a> {
    folder: PathBuf,
    hash: Hash,
    view: View<'a>,
    budget: Budget,
}

impl<'a> Stack<'a> {
    pub fn new(git_dir: &Path, hash: Hash, view: View<'a>) -> Self {
        Self { folder: git_dir.join("reftable"), hash, view, budget: Budget::new() }
    }

    /// The same stack in another view.
    pub fn seen_through<'b>(&self, view: View<'b>) -> Stack<'b> {
        Stack { folder: self.folder.clone(), hash: self.hash, view, budget: Budget::new() }
    }

    pub fn list_path(&self) -> PathBuf {
        self.folder.join("tables.list")
    }

    /// The tables that the list names, oldest first.
    pub fn tables(&self) -> Result<Vec<PathBuf>, RefError> {
        Ok(self.names()?.iter().map(|name| self.folder.join(name)).collect())
    }

    /// The value of one ref. Only the blocks on the way to it are read.
    pub fn find(&self, name: &str) -> Result<Option<RefValue>, RefError> {
        self.with_tables(|tables| {
            for path in tables.iter().rev() {
                // A table that has the name answers for it, even if only to say that it is deleted.
                if let Some(value) = self.open(path)?.find(name)? {
                    return Ok(value);
                }
            }
            Ok(None)
        })
    }

    pub fn read_all(&self) -> Result<BTreeMap<String, RefValue>, RefError> {
        self.with_tables(|tables| {
            let mut refs = BTreeMap::new();
            for path in tables {
                let table = self.open(path)?;
                table.scan(|name, stored| {
                    if let Ok(name) = str::from_utf8(name)
                        && is_ref_name(name)
                    {
                        match table.value(stored)? {
                            Some(value) => refs.insert(name.to_owned(), value),
                            None => refs.remove(name),
                        };
                    }
                    Ok(())
                })?;
            }
            Ok(refs)
        })
    }

    /// Checks that `table` means the same however it is read, and is no link to a file elsewhere.
    pub fn verify(&self, table: &Path) -> Result<(), RefError> {
        if (self.view)(table).is_some_and(|source| source.is_symlink()) {
            return Err(RefError::Damaged(table.into()));
        }
        self.open(table)?.verify()
    }

    /// The log of the stash, as text.
    pub fn stash_log(&self) -> Result<String, RefError> {
        Ok(stash::to_text(&self.stash_entries()?, self.hash))
    }

    fn stash_entries(&self) -> Result<stash::Log, RefError> {
        self.with_tables(|tables| {
            let mut log = stash::Log::new();
            for path in tables {
                for block in self.open(path)?.log_blocks()? {
                    stash::read_block(&block, self.hash, &mut log)
                        .ok_or_else(|| RefError::Damaged(path.clone()))?;
                }
            }
            Ok(log)
        })
    }

    /// A new table with the `updates` and any new `stash_log`, and the list with that table on top.
    pub fn edits(
        &self,
        updates: &Updates,
        stash_log: Option<&str>,
        objects: &Objects,
    ) -> Result<Vec<Edit>, RefError> {
        let mut names = self.names()?;
        let last_update = match names.last() {
            Some(newest) => self.open(&self.folder.join(newest))?.last_update(),
            None => 0,
        };
        let damaged = || RefError::Damaged(self.list_path());
        // Each entry of a log has a transaction of its own.
        let count = stash_log.map_or(0, |log| log.lines().count()).max(1);
        let last = last_update.checked_add(count as u64).ok_or_else(damaged)?;
        let first = last_update + 1;
        let mut log = Vec::new();
        if let Some(text) = stash_log {
            log = stash::replacing(&self.stash_entries()?, text, first).ok_or_else(damaged)?;
        }
        let table = write::table(self.hash, first..=last, updates, &log, objects)?;
        // Readers cache a table by its name, so other content must get another name.
        let name = format!("0x{first:012x}-0x{last:012x}-{}.ref", &sha256(&table)[..8]);
        let path = self.folder.join(&name);
        names.push(name);
        let list = names.join("\n") + "\n";
        Ok(vec![(path, Some(table)), (self.list_path(), Some(list.into_bytes()))])
    }

    fn names(&self) -> Result<Vec<String>, RefError> {
        let path = self.list_path();
        let list = view::read(self.view, &path, LARGEST_LIST)?.unwrap_or_default();
        let mut names = Vec::new();
        for name in list.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
            if name.starts_with(b".") || !name.iter().all(is_plain) {
                return Err(RefError::Damaged(path));
            }
            names.push(String::from_utf8_lossy(name).into());
        }
        Ok(names)
    }

    fn open(&self, table: &Path) -> Result<Table<'_>, RefError> {
        Table::open(table, self.view, self.hash, &self.budget)
    }

    /// Calls `read` with the tables, and again if one of them has gone and the list has changed.
    fn with_tables<T>(
        &self,
        read: impl Fn(&[PathBuf]) -> Result<T, RefError>,
    ) -> Result<T, RefError> {
        let mut tables = self.tables()?;
        for _ in 0..MOST_RETRIES {
            match read(&tables) {
                Err(RefError::Unreadable { path, source }) if is_missing(&source) => {
                    let newer = self.tables()?;
                    if newer == tables {
                        return Err(RefError::Unreadable { path, source });
                    }
                    tables = newer;
                }
                outcome => return outcome,
            }
        }
        read(&tables)
    }
}
