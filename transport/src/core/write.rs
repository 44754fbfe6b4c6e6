//! The ways to write to a channel. None blocks: a write is taken whole, or refused.

use std::fmt;

use bytes::BufMut;
use ringweir_engine::Slot;

use super::{Core, DropList, Dropped, OwnedRecord, Route};
use crate::protocol::Protocol;
use crate::wire::frame::Ending;
use crate::{ChannelEvent, Error, OutChannel, Refused};

impl Core {
    /// Claims room for a record of up to `len` bytes, to be written in place.
    ///
    /// ```
    /// # let node = ringweir::Node::new(ringweir::Config::default())?;
    /// # let mut core = node.core(0)?;
    /// # let link = core.connect_local(0)?;
    /// use std::io::Write;
    ///
    /// let quotes = core.partition([(link, "quotes")])?;
    /// let mut slot = core.claim(&quotes, 64)?;
    /// write!(slot, "ACME {:.2}", 99.5)?;
    /// slot.commit();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Says why the route takes no record now, or none of that size: `len` is at most a segment.
    #[inline(always)]
    pub fn claim(&mut self, route: impl Into<Route>, len: usize) -> Result<Slot<'_>, Refused> {
        let route = route.into();
        let Protocol { cx, send, .. } = &mut self.protocol;
        send.claim(cx, route.core, route.target, len)
    }

    /// Writes `record`: a claim, a copy into the slot and a commit. It leaves in a later
    /// [`poll`](Self::poll) or [`flush`](Self::flush).
    ///
    /// # Errors
    /// As for [`claim`](Self::claim).
    #[inline]
    pub fn send(&mut self, route: impl Into<Route>, record: &[u8]) -> Result<(), Refused> {
        let mut slot = self.claim(route, record.len())?;
        slot.put_slice(record);
        slot.commit();
        Ok(())
    }

    /// Sends a received record on, with no copy. It holds its upstream credit until it has arrived
    /// downstream, so backpressure passes through.
    ///
    /// # Errors
    /// As for [`claim`](Self::claim).
    pub fn forward(
        &mut self,
        route: impl Into<Route>,
        record: &OwnedRecord,
    ) -> Result<(), Refused> {
        let route = route.into();
        let (send, cx) = self.protocol.senders(route.core)?;
        send.send_slice(cx, route.target, record.len(), false, || record.0.clone())
    }

    /// Starts a record of `len` bytes, which may be larger than a segment or the whole window. The
    /// channel takes nothing else until all of it is written.
    ///
    /// # Errors
    /// If the channel has ended or is in the middle of a record, or `len` is over
    /// `ringweir.limits.record-size`.
    pub fn begin_record(&mut self, channel: OutChannel, len: u64) -> Result<LargeRecord, Refused> {
        let (send, cx) = self.protocol.senders(channel.core)?;
        send.begin_large(cx, channel.key, len)?;
        Ok(LargeRecord {
            channel,
            remaining: len,
            dropped: self.dropped.clone(),
        })
    }

    /// Sends an event that keeps its place among the records. It needs no segment.
    ///
    /// # Errors
    /// If a channel has ended, or holds `ringweir.limits.events` unsent events.
    pub fn emit(&mut self, route: impl Into<Route>, event: ChannelEvent) -> Result<(), Refused> {
        let route = route.into();
        let (send, cx) = self.protocol.senders(route.core)?;
        send.emit(cx, route.target, event, false)
    }

    /// Sends an event that overtakes the records queued at both ends, but no aligned barrier.
    ///
    /// # Errors
    /// If a channel has ended, or holds eight unsent priority events.
    pub fn emit_priority(
        &mut self,
        route: impl Into<Route>,
        event: ChannelEvent,
    ) -> Result<(), Refused> {
        let route = route.into();
        let (send, cx) = self.protocol.senders(route.core)?;
        send.emit(cx, route.target, event, true)
    }

    /// Lets a channel go first on its link. While it is active, the link keeps its batches and its
    /// bytes in flight small, which costs the other channels throughput.
    ///
    /// # Errors
    /// If the channel is over, or another core's.
    pub fn set_priority(&mut self, channel: OutChannel, priority: bool) -> Result<(), Error> {
        let (send, cx) = self.protocol.senders(channel.core)?;
        Ok(send.set_priority(cx, channel.key, priority)?)
    }

    /// Ends a channel cleanly, behind all that was written. A channel that has ended is left alone.
    /// [`Event::Finished`](crate::Event::Finished) says whether all of it arrived.
    ///
    /// # Errors
    /// If the channel is another core's.
    pub fn finish(&mut self, channel: OutChannel) -> Result<(), Error> {
        let (send, cx) = self.protocol.senders(channel.core)?;
        send.finish(cx, channel.key, Ending::Clean);
        Ok(())
    }

    /// Breaks a channel at once, and discards what has not left. That includes a finish which waits
    /// behind records that the receiver does not take. A channel whose end has left is left alone.
    ///
    /// # Errors
    /// If the channel is another core's.
    pub fn abort_channel(&mut self, channel: OutChannel) -> Result<(), Error> {
        let (send, cx) = self.protocol.senders(channel.core)?;
        send.discard(cx, channel.key, Ending::Aborted);
        Ok(())
    }
}

/// A record that is written piece by piece. Dropping it before its last byte breaks the channel.
#[must_use = "dropping an unfinished record breaks its channel"]
pub struct LargeRecord {
    channel: OutChannel,
    remaining: u64,
    dropped: DropList,
}

impl LargeRecord {
    /// The bytes still to write. At 0 the record is complete.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// Writes as much of `bytes` as the channel takes now, and gives how much that was.
    ///
    /// # Errors
    /// If it took nothing, or `bytes` is longer than what remains.
    pub fn write(&mut self, core: &mut Core, bytes: &[u8]) -> Result<usize, Refused> {
        let (send, cx) = core.protocol.senders(self.channel.core)?;
        if bytes.len() as u64 > self.remaining {
            return Err(Refused::TooLarge {
                len: bytes.len() as u64,
                limit: self.remaining,
            });
        }
        let mut taken = 0;
        while taken < bytes.len() {
            match send.write_large(cx, self.channel.key, &bytes[taken..]) {
                Ok(more) => taken += more,
                Err(refused) if taken == 0 => return Err(refused),
                Err(_) => break,
            }
        }
        self.remaining -= taken as u64;
        Ok(taken)
    }
}

impl Drop for LargeRecord {
    fn drop(&mut self) {
        if self.remaining > 0 {
            self.dropped.push(Dropped::LargeRecord(self.channel.key));
        }
    }
}

impl fmt::Debug for LargeRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LargeRecord")
            .field("channel", &self.channel)
            .field("remaining", &self.remaining)
            .finish()
    }
}
