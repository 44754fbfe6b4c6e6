//! The bytes on a connection: a hello each way, then batches. `docs/wire.md` is the specification.
//!
//! Every integer is little-endian.

pub(crate) mod frame;
pub(crate) mod head;
pub(crate) mod hello;
pub(crate) mod ipc;
pub(crate) mod label;
#[cfg(any(test, fuzzing, feature = "rdma"))]
pub(crate) mod rdma;
pub(crate) mod run;

use std::ops::Range;

/// The length that stands before each record in a segment.
pub(crate) const RECORD_PREFIX: usize = 4;

/// Where the record lies whose length prefix is at `offset`, if all of it is there.
#[inline(always)]
pub(crate) fn record_at(packed: &[u8], offset: usize) -> Option<Range<usize>> {
    let (length, rest) = packed.get(offset..)?.split_first_chunk::<RECORD_PREFIX>()?;
    let (start, len) = (offset + RECORD_PREFIX, u32::from_le_bytes(*length) as usize);
    (len <= rest.len()).then(|| start..start + len)
}
