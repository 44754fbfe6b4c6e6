//! The bytes on a connection: a hello each way, then batches. `docs/wire.md` is the specification.
//!
//! Every integer is little-endian.

pub(crate) mod frame;
pub(crate) mod head;
pub(crate) mod hello;

/// The length that stands before each record in a segment.
pub(crate) const RECORD_PREFIX: usize = 4;
