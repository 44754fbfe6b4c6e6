//! A record that is larger than a segment, put together from its chunks.

use bytes::Bytes;

/// Up to this size, the buffer doubles.
const DOUBLING_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Gather(Vec<u8>);

impl Gather {
    /// Grows the buffer by a sixteenth at a time. A record's length is known only at its end, and
    /// doubling could take twice the memory that it needs.
    pub(super) fn push(&mut self, chunk: &[u8]) {
        let len = self.0.len();
        if len + chunk.len() > self.0.capacity() {
            let growth = (len / 16).max(len.min(DOUBLING_BYTES));
            self.0.reserve_exact(growth.max(chunk.len()));
        }
        self.0.extend_from_slice(chunk);
    }

    pub(super) fn finish(mut self, last: &[u8]) -> Bytes {
        self.push(last);
        self.0.into_boxed_slice().into()
    }
}
