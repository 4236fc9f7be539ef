//! The fixed parts of a table: its header, its footer, and the codes of its blocks and values.
//!
//! ```text
//! header | ref blocks | index blocks | blocks for objects and logs | footer
//! ```

use std::ops::RangeInclusive;

use crate::numbers::big_endian;
use crate::refs::format::Hash;

pub const REF_BLOCK: u8 = b'r';
pub const INDEX_BLOCK: u8 = b'i';
pub const LOG_BLOCK: u8 = b'g';
/// A block starts with its type, and its length in three bytes.
pub const BLOCK_HEAD: usize = 4;

/// What follows a ref's name.
pub const DELETED: u8 = 0;
pub const ONE_ID: u8 = 1;
pub const ID_AND_PEELED: u8 = 2;
pub const SYMBOLIC: u8 = 3;

pub const LONGEST_HEADER: usize = 28;
/// The footer repeats the header, and adds the positions of five sections and a checksum.
pub const FOOTER_EXTRA: usize = 5 * 8 + 4;
/// The position of the logs is the fourth of those.
pub const LOGS_IN_FOOTER: usize = 3 * 8;

#[derive(Debug, Clone, Copy)]
pub struct Header {
    /// 24 bytes in version 1. Version 2 adds the name of the hash.
    pub length: usize,
    pub hash: Hash,
    /// What blocks are padded to, or 0.
    pub block_size: usize,
    /// The number of the newest transaction in the table.
    pub last_update: u64,
}

impl Header {
    pub fn parse(bytes: &[u8; LONGEST_HEADER]) -> Option<Self> {
        let (length, hash) = match (&bytes[..5], &bytes[24..]) {
            (b"REFT\x01", _) => (24, Hash::Sha1),
            (b"REFT\x02", b"sha1") => (28, Hash::Sha1),
            (b"REFT\x02", b"s256") => (28, Hash::Sha256),
            _ => return None,
        };
        let block_size = big_endian(&bytes[5..8]) as usize;
        Some(Self { length, hash, block_size, last_update: big_endian(&bytes[16..24]) })
    }
}

/// The header of a table that holds these `transactions`.
pub fn header_bytes(hash: Hash, block_size: usize, transactions: RangeInclusive<u64>) -> Vec<u8> {
    let (start, end): (&[u8], &[u8]) = match hash {
        Hash::Sha1 => (b"REFT\x01", b""),
        Hash::Sha256 => (b"REFT\x02", b"s256"),
    };
    let first = transactions.start().to_be_bytes();
    let last = transactions.end().to_be_bytes();
    [start, &three_bytes(block_size), &first, &last, end].concat()
}

/// The footer of a table that has no indexes. `logs` is where its log blocks start, or 0.
pub fn footer_bytes(header: &[u8], logs: u64) -> Vec<u8> {
    let mut footer = [header, &[0; LOGS_IN_FOOTER], &logs.to_be_bytes(), &[0; 8]].concat();
    footer.extend(crc32(&footer).to_be_bytes());
    footer
}

/// Where the index of refs starts, or 0 if there is none. `None` if the footer is damaged.
pub fn index_position(header: &[u8], footer: &[u8]) -> Option<u64> {
    let (content, checksum) = footer.split_last_chunk()?;
    if crc32(content) != u32::from_be_bytes(*checksum) {
        return None;
    }
    Some(big_endian(content.strip_prefix(header)?.get(..8)?))
}

pub fn three_bytes(number: usize) -> [u8; 3] {
    let [_, bytes @ ..] = (number as u32).to_be_bytes();
    bytes
}

/// The CRC-32 of zlib, a bit at a time: it only ever covers a footer.
fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = u32::MAX;
    for byte in bytes {
        crc ^= u32::from(*byte);
        for _ in 0..8 {
            crc = if crc & 1 == 1 { crc >> 1 ^ 0xedb8_8320 } else { crc >> 1 };
        }
    }
    !crc
}
