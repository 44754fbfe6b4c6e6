//! What the handles need of a core beyond its public methods. Their records are read and written
//! on other threads, so they move whole pieces of segments.

use std::ops::ControlFlow;
use std::sync::Arc;

use ringweir_engine::{Arena, Segment, Slice};

use super::{Core, Gate, Item, Partition};
use crate::config::Settings;
use crate::metrics::cells::ChannelCells;
use crate::protocol::{Protocol, Records};
use crate::wire::frame::{Ending, Form};
use crate::{ChannelEvent, Direction, Error, LinkId, OutChannel, Refused};

/// What a channel has received next.
pub(crate) enum Piece {
    /// Packed records have been checked: none overruns the slice.
    Data(Slice, Form),
    Event(ChannelEvent),
}

impl Core {
    /// The next piece of a gate that has one channel, or how that channel ended. An aligned barrier
    /// becomes an event, and the channel resumes.
    pub(crate) fn read_piece(
        &mut self,
        gate: &mut Gate,
    ) -> Option<ControlFlow<Result<(), Error>, Piece>> {
        for channel in gate.channels() {
            (self.protocol.recv).copy_from_now_on(&mut self.protocol.cx, channel.key);
        }
        let piece = loop {
            match gate.read(self).expect("the gate is this core's")? {
                Item::Record(_) => {}
                // The reader copies every chunk.
                Item::Chunk(chunk) => (self.protocol.recv).count_gather(
                    &self.protocol.cx,
                    chunk.channel().key,
                    chunk.len(),
                ),
                Item::Event { event, .. } => break Piece::Event(event),
                Item::BarrierAligned(number) => {
                    gate.resume_barrier(self).expect("the barrier is aligned");
                    break Piece::Event(ChannelEvent::Barrier(number));
                }
                Item::BarrierCancelled(_) => continue,
                Item::End { result, .. } => return Some(ControlFlow::Break(result)),
            }
            let (bytes, form) = gate.take_piece(self);
            break Piece::Data(bytes, form);
        };
        Some(ControlFlow::Continue(piece))
    }

    /// [`Partition::join`], for a caller that keeps its own table of channels. The partition does not
    /// list the channel, so it need not leave, which takes a search.
    pub(crate) fn join_unlisted(
        &mut self,
        partition: &Partition,
        link: LinkId,
        name: Arc<str>,
    ) -> Result<OutChannel, Error> {
        let id = partition.id();
        let (send, cx) = self.refresh().senders(id.core)?;
        let key = send.join(cx, id.key, link, name)?;
        Ok(OutChannel { key, core: id.core })
    }

    /// A sending channel's figures, which stay readable once it is gone.
    pub(crate) fn channel_cells(&self, channel: OutChannel) -> Option<Arc<ChannelCells>> {
        let channel = self.protocol.send.channels.get(channel.key)?;
        Some(channel.end.cells.clone())
    }

    /// Breaks a channel behind what it has queued.
    pub(crate) fn abort_after_queued(&mut self, channel: OutChannel) {
        (self.protocol.send).finish(&mut self.protocol.cx, channel.key, Ending::Aborted);
    }

    /// Breaks a channel, and drops what it has queued.
    pub(crate) fn abort_channel(&mut self, channel: OutChannel) {
        (self.protocol.send).abort(&mut self.protocol.cx, channel.key, Ending::Aborted);
    }

    /// Lets the name of a channel that is still being written be declared again.
    pub(crate) fn release_name(&mut self, channel: OutChannel) {
        if let Some(channel) = self.protocol.send.channels.get_mut(channel.key) {
            self.protocol.cx.links.release_name(&mut channel.end);
        }
    }

    /// One more empty segment for a writer that has `unused` of them, and the size to fill it to.
    pub(crate) fn lend_segment(
        &mut self,
        channel: OutChannel,
        unused: u32,
    ) -> Result<(Segment, u32), Refused> {
        (self.protocol.send).prefetch_for_writer(&mut self.protocol.cx, channel.key, unused)
    }

    /// Queues records from a lent segment. `first` says that they are the first from it.
    pub(crate) fn queue_lent(
        &mut self,
        channel: OutChannel,
        bytes: Slice,
        form: Form,
        records: u32,
        first: bool,
    ) {
        let Protocol { cx, send, .. } = &mut self.protocol;
        send.queue_from_writer(cx, channel.key, (bytes, form, records), first);
    }

    /// Checks that the channel takes records from a segment that it did not lend.
    pub(crate) fn admit_forwarded(&mut self, channel: OutChannel) -> Result<(), Refused> {
        (self.protocol.send).admit_for_writer(&mut self.protocol.cx, channel.key)
    }

    /// The writer has released its segment, so the receiver can release its own.
    pub(crate) fn seal_lent(&mut self, channel: OutChannel) {
        (self.protocol.send).seal_for_writer(&mut self.protocol.cx, channel.key);
    }

    /// An empty segment for the writer of a partition that skips laggards. If there is none,
    /// `Event::Writable` follows, with no channel.
    pub(crate) fn lend_to_publisher(&mut self, partition: &Partition) -> Option<Segment> {
        (self.protocol.send).lend_own_segment(&mut self.protocol.cx, partition.id().key)
    }

    /// Copies `count` records from such a segment to each channel that has room for them.
    pub(crate) fn publish(&mut self, partition: &Partition, bytes: &[u8], form: Form, count: u32) {
        let Protocol { cx, send, .. } = &mut self.protocol;
        let written = cx.now;
        send.written += bytes.len() as u64;
        send.copy_to_all(
            cx,
            partition.id().key,
            Records {
                bytes,
                form,
                count,
                written,
            },
        );
    }

    /// Counts, in the metrics, payload that a handle has copied.
    pub(crate) fn count_copy(&mut self, link: LinkId, bytes: usize) {
        self.protocol().cx.links.count_copy(link.key, bytes);
    }

    /// Whether the peer has declared `name` and waits for this side's `end` of it.
    pub(crate) fn is_offered(&self, link: LinkId, end: Direction, name: &str) -> bool {
        self.protocol.cx.links.is_offered(link.key, end, name)
    }

    /// Whether the peer has yet to take or refuse a sending channel, which may have ended here.
    pub(crate) fn is_unanswered(&self, channel: OutChannel) -> bool {
        let channel = self.protocol.send.channels.get(channel.key);
        channel.is_some_and(|channel| !channel.end.paired && !channel.end.close_received)
    }

    /// Whether a gate's one channel still waits for its segments, and so is unknown to the peer.
    pub(crate) fn is_undeclared(&self, gate: &Gate) -> bool {
        let mut channels = gate.channels().iter();
        channels.any(|it| self.protocol.recv.channels[it.key].end.is_undeclared())
    }

    /// How many more channels the link may have.
    pub(crate) fn spare_channels(&self, link: LinkId) -> usize {
        let open = self.protocol.cx.links.open_channels(link.key);
        self.settings()
            .limits
            .channels_per_link
            .saturating_sub(open)
    }

    /// Breaks a link, and reports `error` as the cause.
    pub(crate) fn fail_link(&mut self, link: LinkId, error: Error) {
        self.protocol().fail_link(link.key, error);
    }

    pub(crate) fn arena(&self) -> &Arena {
        self.protocol.cx.arena()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.protocol.cx.settings
    }
}
