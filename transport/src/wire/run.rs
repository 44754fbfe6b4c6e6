//! A run: the small records of many channels, in the order in which they were written.
//!
//! It is a prefix and then entries. An entry is a `u32`, with a channel's run id above a length of
//! 11 bits, and then a record of that length. One length stands for no record, and says that the
//! channel spends a credit to open its next segment.

use std::ops::Range;

use super::RECORD_PREFIX;

const LENGTH_BITS: u32 = 11;
const OPENS: u32 = (1 << LENGTH_BITS) - 1;
/// Run ids are below this.
pub(crate) const MAX_IDS: usize = 1 << (u32::BITS - LENGTH_BITS);

/// The largest run, prefix included. It is also the largest head that starts within a read-ahead.
#[inline]
pub(crate) fn max_run_bytes(segment_bytes: usize) -> usize {
    (segment_bytes / 4).clamp(2048, 8192)
}

/// The largest record that is sent in a run.
pub(crate) const MAX_RECORD_BYTES: usize = 1024;

/// The largest entry that a receiver takes.
pub(crate) const MAX_ENTRY_BYTES: u32 = OPENS - 1 + RECORD_PREFIX as u32;

/// An entry's first word, without the length.
pub(crate) fn tag(id: u32) -> u32 {
    id << LENGTH_BITS
}

/// The entry that opens a segment.
pub(crate) fn opening(tag: u32) -> [u8; RECORD_PREFIX] {
    (tag | OPENS).to_le_bytes()
}

pub(crate) struct Entry {
    pub(crate) id: usize,
    /// Where its record lies. An entry that opens a segment has an empty one.
    pub(crate) record: Range<usize>,
    pub(crate) opens: bool,
}

/// The entry at `offset`, if all of it is there.
#[inline(always)]
pub(crate) fn entry_at(entries: &[u8], offset: usize) -> Option<Entry> {
    let (word, rest) = entries.get(offset..)?.split_first_chunk()?;
    let (word, start) = (u32::from_le_bytes(*word), offset + RECORD_PREFIX);
    let opens = word & OPENS == OPENS;
    let len = if opens { 0 } else { (word & OPENS) as usize };
    (len <= rest.len()).then(|| Entry {
        id: (word >> LENGTH_BITS) as usize,
        record: start..start + len,
        opens,
    })
}

/// Copies the first word of each entry to the same place in `outline`, as far as they are whole.
pub(crate) fn outline(entries: &[u8], outline: &mut [u8]) {
    let mut offset = 0;
    while let Some(&word) = entries
        .get(offset..)
        .and_then(<[u8]>::first_chunk::<RECORD_PREFIX>)
    {
        outline[offset..][..RECORD_PREFIX].copy_from_slice(&word);
        let len = u32::from_le_bytes(word) & OPENS;
        offset += RECORD_PREFIX + if len == OPENS { 0 } else { len as usize };
    }
}

/// The id and the record of the entry at `offset`, unchecked: the record may run past the end, and
/// an entry that opens a segment is over `MAX_ENTRY_BYTES`.
#[inline(always)]
pub(crate) fn record_at(entries: &[u8], offset: usize) -> Option<(usize, Range<usize>)> {
    let word = u32::from_le_bytes(*entries.get(offset..)?.first_chunk()?);
    let start = offset + RECORD_PREFIX;
    Some((
        (word >> LENGTH_BITS) as usize,
        start..start + (word & OPENS) as usize,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_read_only_when_whole() {
        let id = MAX_IDS - 1;
        let tag = tag(id as u32);
        let bytes = [&opening(tag)[..], &(tag | 2).to_le_bytes(), b"ok"].concat();

        let [first, second] = [0, 4].map(|offset| entry_at(&bytes, offset).unwrap());
        assert_eq!((first.id, first.opens, first.record), (id, true, 4..4));
        assert_eq!((second.opens, second.record), (false, 8..10));
        assert_eq!(record_at(&bytes, 4), Some((id, 8..10)));
        assert!((4..10).all(|len| entry_at(&bytes[..len], 4).is_none()));
    }
}
