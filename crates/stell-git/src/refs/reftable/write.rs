//! Makes the table of one transaction. Its blocks are padded, so it needs no index, and every name
//! is stored whole. Git tightens it when it next merges tables.

use std::ops::RangeInclusive;

use super::layout::{
    BLOCK_HEAD, DELETED, ID_AND_PEELED, LOG_BLOCK, ONE_ID, REF_BLOCK, SYMBOLIC, footer_bytes,
    header_bytes, three_bytes,
};
use crate::numbers::{id_bytes, put_varint};
use crate::objects::Objects;
use crate::refs::error::RefError;
use crate::refs::format::Hash;
use crate::refs::value::{RefValue, Updates};

/// Git's default.
const BLOCK_SIZE: usize = 4096;
/// Room for all that a block with one entry holds besides it.
const BLOCK_OVERHEAD: usize = 64;

/// A block's length has three bytes.
const LARGEST_BLOCK: usize = (1 << 24) - 1;

/// `log` has the entries of a log block, if there is to be one.
pub fn table(
    hash: Hash,
    transactions: RangeInclusive<u64>,
    updates: &Updates,
    log: &[u8],
    objects: &Objects,
) -> Result<Vec<u8>, RefError> {
    let mut entries = Vec::new();
    for (name, value) in updates {
        entries.push(entry(name, *value, hash, objects)?);
    }
    let longest = entries.iter().map(Vec::len).max().unwrap_or(0).max(log.len());
    let block_size = (longest + BLOCK_OVERHEAD).next_multiple_of(BLOCK_SIZE);
    if block_size > LARGEST_BLOCK {
        return Err(RefError::TooLarge(crate::refs::STASH.into()));
    }
    let header = header_bytes(hash, block_size, transactions);

    let mut table = header.clone();
    let mut entries = entries.iter().peekable();
    let mut start = 0;
    while entries.peek().is_some() {
        // Pad the block before. The first has none, and starts with the table's header.
        table.resize(table.len().max(start), 0);
        let head = table.len();
        table.extend([REF_BLOCK, 0, 0, 0]);
        // Every entry is a restart point, which takes three bytes. Their count takes two.
        let mut restarts = Vec::new();
        while let Some(entry) = entries
            .next_if(|entry| table.len() - start + entry.len() + restarts.len() + 5 <= block_size)
        {
            restarts.extend(three_bytes(table.len() - start));
            table.extend(entry);
        }
        table.extend(&restarts);
        table.extend((restarts.len() as u16 / 3).to_be_bytes());
        let length = three_bytes(table.len() - start);
        table[head + 1..head + BLOCK_HEAD].copy_from_slice(&length);
        start += block_size;
    }
    let mut logs = 0;
    if !log.is_empty() {
        logs = table.len() as u64;
        table.extend(log_block(log));
    }
    table.extend(footer_bytes(&header, logs));
    Ok(table)
}

/// All but its head is deflated. Its one restart point is its first entry.
fn log_block(entries: &[u8]) -> Vec<u8> {
    let body = [entries, &three_bytes(BLOCK_HEAD), &1_u16.to_be_bytes()].concat();
    let deflated = miniz_oxide::deflate::compress_to_vec_zlib(&body, 6);
    [&[LOG_BLOCK][..], &three_bytes(BLOCK_HEAD + body.len()), &deflated].concat()
}

fn entry(
    name: &str,
    value: Option<&RefValue>,
    hash: Hash,
    objects: &Objects,
) -> Result<Vec<u8>, RefError> {
    let bytes_of = |id: &str| {
        let bytes = id_bytes(id).filter(|bytes| bytes.len() == hash.width());
        bytes.ok_or_else(|| RefError::BadValue(id.into()))
    };
    let (kind, content) = match value {
        None => (DELETED, Vec::new()),
        // Git takes a ref with no peeled id for one that is not an annotated tag.
        Some(RefValue::Id(id)) => match objects.peel(id) {
            Some(peeled) => (ID_AND_PEELED, [bytes_of(id)?, bytes_of(&peeled)?].concat()),
            None => (ONE_ID, bytes_of(id)?),
        },
        Some(RefValue::Symbolic(target)) => {
            let mut content = Vec::new();
            put_varint(&mut content, target.len());
            content.extend(target.bytes());
            (SYMBOLIC, content)
        }
    };
    // No prefix is shared with the name before.
    let mut entry = vec![0];
    put_varint(&mut entry, name.len() << 3 | usize::from(kind));
    entry.extend(name.bytes());
    // The entry's transaction is the table's first.
    entry.push(0);
    entry.extend(content);
    Ok(entry)
}
