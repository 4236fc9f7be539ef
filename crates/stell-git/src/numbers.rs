//! How git's files spell numbers and object ids.

/// An unsigned integer of up to eight bytes, the highest first.
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Takes a size from a pack: seven bits to a byte, the lowest first.
pub fn take_size(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)))
}

/// Takes a number in the encoding that packs use for offsets, and the index and reftables for
/// everything: seven bits to a byte, the highest first, and each byte but the last counts one more.
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(8).position(|byte| byte & 0x80 == 0)? + 1;
    let (first, rest) = bytes.split_off(..length)?.split_first()?;
    let mut number = u64::from(first & 0x7f);
    for byte in rest {
        number = (number + 1) << 7 | u64::from(byte & 0x7f);
    }
    Some(number)
}

/// Appends what [`take_varint`] takes.
pub fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    let start = out.len();
    out.push(number as u8 & 0x7f);
    while number > 0x7f {
        number = (number >> 7) - 1;
        out.push(number as u8 | 0x80);
    }
    out[start..].reverse();
}

/// Whether `text` is a SHA-1 or SHA-256 id in hex.
pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The bytes of an id in hex.
pub fn id_bytes(id: &str) -> Option<Vec<u8>> {
    if !is_id(id) {
        return None;
    }
    hex_bytes(id)
}

/// The bytes that `text` spells in hex.
pub fn hex_bytes(text: &str) -> Option<Vec<u8>> {
    let byte_at = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_varint_reads_back() {
        for number in [0, 1, 127, 128, 16_511, 16_512, 1 << 30] {
            let mut bytes = Vec::new();
            put_varint(&mut bytes, number);
            assert_eq!(take_varint(&mut &bytes[..]), Some(number as u64));
        }
    }
}
