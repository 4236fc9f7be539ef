//! The log of `refs/stash` in a stack of tables. Other logs are history, but this one is the only
//! record of every stash but the newest.
//!
//! An entry's key is the ref's name, a zero byte, and the number of its transaction with all bits
//! inverted. Its value is two ids, a name, an address, a time, a time zone and a message.

use std::collections::BTreeMap;

use stell_base::text::hex;

use crate::numbers::{big_endian, hex_bytes, put_varint, take_varint};
use crate::refs::format::Hash;

const KEY_START: &[u8] = b"refs/stash\0";
const DELETED: u8 = 0;
const PRESENT: u8 = 1;

/// The value of each entry, by its transaction.
pub type Log = BTreeMap<u64, Vec<u8>>;

/// Brings `log` up to date with an inflated `block`. `None` if that is damaged.
pub fn read_block(block: &[u8], hash: Hash, log: &mut Log) -> Option<()> {
    let (body, restarts) = block.split_last_chunk::<2>()?;
    let mut rest = &body[..body.len().checked_sub(3 * big_endian(restarts) as usize)?];
    let mut key = Vec::new();
    while !rest.is_empty() {
        key.truncate(usize::try_from(take_varint(&mut rest)?).ok()?);
        let length_and_type = take_varint(&mut rest)?;
        key.extend(rest.split_off(..usize::try_from(length_and_type >> 3).ok()?)?);
        let value = match length_and_type as u8 & 7 {
            DELETED => None,
            PRESENT => Some(take_value(&mut rest, hash)?),
            _ => return None,
        };
        let Some(number) = key.strip_prefix(KEY_START) else { continue };
        let transaction = !u64::from_be_bytes(number.try_into().ok()?);
        match value {
            Some(value) => log.insert(transaction, value.to_vec()),
            None => log.remove(&transaction),
        };
    }
    Some(())
}

fn take_value<'a>(rest: &mut &'a [u8], hash: Hash) -> Option<&'a [u8]> {
    let start = *rest;
    let _ids = rest.split_off(..2 * hash.width())?;
    let _name = take_text(rest)?;
    let _address = take_text(rest)?;
    let _time = take_varint(rest)?;
    let _zone = rest.split_off(..2)?;
    let _message = take_text(rest)?;
    Some(&start[..start.len() - rest.len()])
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_varint(rest)?).ok()?;
    rest.split_off(..length)
}

/// A line for each entry, oldest first: its two ids and the rest of its value, all in hex.
pub fn to_text(log: &Log, hash: Hash) -> String {
    let mut text = String::new();
    for value in log.values() {
        let (old, rest) = value.split_at(hash.width());
        let (new, rest) = rest.split_at(hash.width());
        text += &format!("{} {} {}\n", hex(old), hex(new), hex(rest));
    }
    text
}

/// The entries of a block that deletes all of `present`, and adds those of `text`, from the
/// transaction `first` on. `None` if `text` is not from [`to_text`].
pub fn replacing(present: &Log, text: &str, first: u64) -> Option<Vec<u8>> {
    let mut entries = BTreeMap::new();
    for transaction in present.keys() {
        entries.insert(*transaction, (DELETED, Vec::new()));
    }
    for (at, line) in text.lines().enumerate() {
        entries.insert(first + at as u64, (PRESENT, hex_bytes(&line.replace(' ', ""))?));
    }
    let mut block = Vec::new();
    for (transaction, (kind, value)) in entries.into_iter().rev() {
        let key = [KEY_START, &(!transaction).to_be_bytes()].concat();
        // No prefix is shared with the key before.
        block.push(0);
        put_varint(&mut block, key.len() << 3 | usize::from(kind));
        block.extend(key);
        block.extend(value);
    }
    Some(block)
}
