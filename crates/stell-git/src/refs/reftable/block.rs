//! One block of a table: entries in the order of their names, each name stored as what it adds to
//! a prefix of the one before. It ends with the offsets of some entries whose names are stored
//! whole, its restart points, and their count.

use super::layout::{DELETED, ID_AND_PEELED, INDEX_BLOCK, ONE_ID, SYMBOLIC};
use crate::numbers::{big_endian, take_varint};

/// What an entry holds.
#[derive(Debug, Clone, Copy)]
pub enum Stored<'a> {
    Deleted,
    Id(&'a [u8]),
    Symbolic(&'a [u8]),
    /// In an index: where the block starts that ends with this name.
    Position(u64),
}

pub struct Block {
    pub kind: u8,
    /// Without padding. The first block of a table starts with the table's header.
    pub bytes: Vec<u8>,
    pub first_entry: usize,
    /// Where the following block would start.
    pub next: u64,
}

/// A walk through the entries of a block, which checks its order and its restart points.
pub struct Entries<'a> {
    kind: u8,
    id_width: usize,
    rest: &'a [u8],
    /// The offset in the block at which the entries end.
    end: usize,
    /// Those not yet passed, three bytes each.
    restarts: &'a [u8],
    /// The name of the entry that was taken last.
    pub name: Vec<u8>,
}

impl<'a> Entries<'a> {
    pub fn of(block: &'a Block, id_width: usize) -> Option<Self> {
        let (body, count) = block.bytes.split_last_chunk::<2>()?;
        let end = body.len().checked_sub(3 * big_endian(count) as usize)?;
        let rest = body.get(block.first_entry..end)?;
        let restarts = &body[end..];
        if rest.is_empty() || restarts.is_empty() {
            return None;
        }
        Some(Self { kind: block.kind, id_width, rest, end, restarts, name: Vec::new() })
    }

    /// A restart point that is left over points at no entry, so `take` goes on to fail.
    pub fn is_done(&self) -> bool {
        self.rest.is_empty() && self.restarts.is_empty()
    }

    /// The next entry, or `None` if the block is damaged.
    pub fn take(&mut self) -> Option<Stored<'a>> {
        let offset = (self.end - self.rest.len()) as u64;
        let shared = usize::try_from(take_varint(&mut self.rest)?).ok()?;
        let length_and_type = take_varint(&mut self.rest)?;
        let suffix = self.take_bytes(length_and_type >> 3)?;

        if self.restarts.get(..3).map(big_endian) == Some(offset) {
            self.restarts = &self.restarts[3..];
            if shared != 0 {
                return None;
            }
        }
        // Names must rise. One with a zero byte would be two names to git: the whole, and its start.
        if suffix <= self.name.get(shared..)? || suffix.contains(&0) {
            return None;
        }
        self.name.truncate(shared);
        self.name.extend(suffix);

        // In a ref's entry this number says which transaction wrote it, which decides nothing.
        let number = take_varint(&mut self.rest)?;
        if self.kind == INDEX_BLOCK {
            return Some(Stored::Position(number));
        }
        let width = self.id_width;
        match length_and_type as u8 & 7 {
            DELETED => Some(Stored::Deleted),
            ONE_ID => Some(Stored::Id(self.rest.split_off(..width)?)),
            ID_AND_PEELED => Some(Stored::Id(&self.rest.split_off(..2 * width)?[..width])),
            SYMBOLIC => {
                let length = take_varint(&mut self.rest)?;
                Some(Stored::Symbolic(self.take_bytes(length)?))
            }
            _ => None,
        }
    }

    fn take_bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(length).ok()?)
    }
}
