//! Values for the unit tests of the protocol's small types.

use ringweir_engine::{Arena, Pools, Segment, Slice, Waker};

use crate::store::Key;
use crate::wire::frame::{Data, Form};

pub(super) const SEGMENT_BYTES: usize = 4096;

pub(super) fn key(index: u32) -> Key {
    Key { index, stamp: 1 }
}

/// An empty segment, in an arena of its own.
pub(super) fn segment() -> Segment {
    let arena = Arena::new(SEGMENT_BYTES, 1, false).unwrap();
    let mut pools = Pools::new(&arena, Waker::new().unwrap());
    let pool = pools.create(1, 1).unwrap();
    assert!(pools.reserve(pool));
    pools.take(pool, 0)
}

pub(super) fn slice(bytes: &[u8]) -> Slice {
    let mut segment = segment();
    segment.extend_from_slice(bytes);
    segment.freeze()
}

/// A frame of `len` bytes of packed records.
pub(super) fn data(len: u32) -> Data {
    Data {
        channel: 0,
        len,
        records: 1,
        backlog: 0,
        checksum: 0,
        form: Form::Packed,
        seals: false,
        inline: false,
        handover: false,
    }
}
