//! A whole segment that the user fills at leisure, on any thread, and sends as one record.

use std::ops::{Deref, DerefMut};
use std::{fmt, io};

use ringweir_engine::{Segment, Slice};

use super::{Core, Route};
use crate::store::Key;
use crate::{Error, Refused};

/// A whole segment, on loan from a partition or a writer. It dereferences to the bytes written so far.
///
/// It may cross threads, so that a slow read can fill it without holding up the core. It counts
/// against its channel until it is sent and acknowledged, or dropped.
#[must_use = "a buffer sends nothing until it is given to `send_buffer`"]
pub struct Buffer {
    segment: Segment,
    /// The channel that it counts against.
    charged: Key,
}

/// A [`Buffer`] that was refused, handed back.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Unsent {
    /// Why it was refused.
    pub reason: Refused,
    /// The buffer, as it was.
    pub buffer: Buffer,
}

/// Drops the buffer.
impl From<Unsent> for Error {
    fn from(unsent: Unsent) -> Error {
        unsent.reason.into()
    }
}

impl Core {
    /// Takes an empty segment to fill and to give to [`send_buffer`](Self::send_buffer).
    ///
    /// # Errors
    /// As for [`claim`](Self::claim).
    pub fn buffer(&mut self, route: impl Into<Route>) -> Result<Buffer, Refused> {
        let route = route.into();
        let (send, cx) = self.protocol.senders(route.core)?;
        let (segment, charged) = send.take_buffer(cx, route.target)?;
        Ok(Buffer { segment, charged })
    }

    /// Sends what was written to `buffer` as one record, with no copy. It uses a whole credit.
    ///
    /// A round robin or a least backlog keeps to the channel that lent the buffer, if that takes it.
    ///
    /// # Errors
    /// As for [`claim`](Self::claim), with the buffer.
    pub fn send_buffer(
        &mut self,
        route: impl Into<Route>,
        mut buffer: Buffer,
    ) -> Result<(), Unsent> {
        let route = route.into();
        (self.protocol.senders(route.core))
            .and_then(|(send, cx)| {
                send.send_buffer(cx, route.target, buffer.charged, buffer.len(), || {
                    std::mem::take(&mut buffer.segment).freeze()
                })
            })
            .map_err(|reason| Unsent { reason, buffer })
    }
}

impl Buffer {
    /// A segment that a handle's channel has lent.
    pub(crate) fn new(segment: Segment) -> Buffer {
        let charged = Key::NONE;
        Buffer { segment, charged }
    }

    pub(crate) fn into_slice(self) -> Slice {
        self.segment.freeze()
    }

    /// How many more bytes fit.
    pub fn remaining(&self) -> usize {
        self.segment.spare_len()
    }

    /// The bytes not yet written, to read into.
    ///
    /// They hold whatever the segment last carried, perhaps for another peer. Overwrite all that
    /// you [`advance`](Self::advance) over.
    pub fn raw_spare(&mut self) -> &mut [u8] {
        self.segment.spare_mut()
    }

    /// Counts the first `len` bytes of [`raw_spare`](Self::raw_spare) as written.
    ///
    /// # Panics
    /// If it has fewer.
    pub fn advance(&mut self, len: usize) {
        self.segment.advance(len);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.segment.filled()
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.segment.filled_mut()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.raw_spare().write(bytes)?;
        self.advance(len);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len())
            .field("remaining", &self.remaining())
            .finish()
    }
}
