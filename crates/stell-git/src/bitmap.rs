//! Git's compressed bitmaps (EWAH), as a split index has them.

use crate::numbers::big_endian;

/// Takes a bitmap, and returns the positions of its set bits in order. `None` if it is damaged, or
/// sets a bit that is not below `limit`.
pub fn take_bitmap(bytes: &mut &[u8], limit: usize) -> Option<Vec<usize>> {
    // It has its length in bits and in words, the words, and the position of the last marker.
    let count = big_endian(&bytes.split_off(..8)?[4..]) as usize;
    let mut words = bytes.split_off(..count.checked_mul(8)?)?.chunks(8).map(big_endian);
    bytes.split_off(..4)?;

    let mut positions = Vec::new();
    let mut at = 0_usize;
    // A marker has a bit, how many words are filled with it, and how many plain words follow.
    while let Some(marker) = words.next() {
        let end = at.checked_add((marker >> 1) as u32 as usize * 64)?;
        if marker & 1 == 1 && end > at {
            if end > limit {
                return None;
            }
            positions.extend(at..end);
        }
        at = end;
        for _ in 0..marker >> 33 {
            let word = words.next()?;
            let end = at.checked_add(64)?;
            positions.extend((at..end).filter(|position| word >> (position - at) & 1 == 1));
            at = end;
        }
    }
    if positions.last().is_some_and(|last| *last >= limit) { None } else { Some(positions) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(words: &[u64], limit: usize) -> Option<Vec<usize>> {
        let mut bytes = (words.len() as u64).to_be_bytes().to_vec();
        bytes.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        bytes.extend([0; 4]);
        take_bitmap(&mut &bytes[..], limit)
    }

    #[test]
    fn runs_and_plain_words_are_read_within_the_limit() {
        let one_plain_word = 1 << 33;
        assert_eq!(read(&[one_plain_word | 2 << 1, 0b101], 131), Some(vec![128, 130]));
        assert_eq!(read(&[one_plain_word | 2 << 1, 0b101], 130), None);
        assert_eq!(read(&[1 << 1 | 1], 64), Some((0..64).collect()));
        assert_eq!(read(&[u64::from(u32::MAX) << 1 | 1], 64), None);
        assert_eq!(read(&[one_plain_word], 64), None);
    }
}
