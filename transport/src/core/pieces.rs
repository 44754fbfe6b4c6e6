//! What the handles need of a core beyond its public methods. Their records are read and written
//! on other threads, so they move whole pieces of segments.

use std::ops::ControlFlow;
use std::sync::Arc;

use ringweir_engine::{Arena, Segment, Slice};

use super::{Core, Gate, Item, Partition};
use crate::config::Settings;
use crate::metrics::cells::ChannelCells;
use crate::protocol::{Protocol, skip, spill};
use crate::wire::frame::{Ending, Form};
use crate::{ChannelEvent, Direction, Error, LinkId, OutChannel, Refused};

/// What a channel has received next.
pub(crate) enum Piece {
    /// Packed records have been checked: none overruns the slice.
    Data(Slice, Form),
    Event(ChannelEvent),
}

impl Gate {
    /// The next piece of a gate that has one channel, or how that channel ended. An aligned barrier
    /// becomes an event, and the channel resumes.
    pub(crate) fn read_piece(
        &mut self,
        core: &mut Core,
    ) -> Option<ControlFlow<Result<(), Error>, Piece>> {
        for channel in self.channels() {
            spill::from_now_on(&mut core.protocol.recv, &mut core.protocol.cx, channel.key);
        }
        let piece = loop {
            match self.read(core).expect("the gate is this core's")? {
                Item::Record(_) => {}
                // The reader copies every chunk.
                Item::Chunk(chunk) => (core.protocol.recv).count_gather(
                    &core.protocol.cx,
                    chunk.channel().key,
                    chunk.len(),
                ),
                Item::Event { event, .. } => break Piece::Event(event),
                Item::BarrierAligned(number) => {
                    self.resume_barrier(core).expect("the barrier is aligned");
                    break Piece::Event(ChannelEvent::Barrier(number));
                }
                Item::BarrierCancelled(_) => continue,
                Item::End { result, .. } => return Some(ControlFlow::Break(result)),
            }
            let (bytes, form) = self.take_piece(core);
            break Piece::Data(bytes, form);
        };
        Some(ControlFlow::Continue(piece))
    }

    /// Whether a gate's one channel still waits for its segments, and so is unknown to the peer.
    pub(crate) fn is_undeclared(&self, core: &Core) -> bool {
        let mut channels = self.channels().iter();
        channels.any(|it| core.protocol.recv.channels[it.key].end.is_undeclared())
    }
}

impl Partition {
    /// [`Partition::join`], for a caller that keeps its own table of channels. The partition does not
    /// list the channel, so it need not leave, which takes a search.
    pub(crate) fn join_unlisted(
        &self,
        core: &mut Core,
        link: LinkId,
        name: Arc<str>,
    ) -> Result<OutChannel, Error> {
        let id = self.id();
        let (send, cx) = core.refresh().senders(id.core)?;
        let key = send.join(cx, id.key, link, name)?;
        Ok(OutChannel { key, core: id.core })
    }

    /// An empty segment for the writer of a partition that skips laggards. If there is none,
    /// `Event::Writable` follows, with no channel.
    pub(crate) fn lend_segment(&self, core: &mut Core) -> Option<Segment> {
        skip::lend_segment(
            &mut core.protocol.send,
            &mut core.protocol.cx,
            self.id().key,
        )
    }

    /// Copies `count` records from such a segment to each channel that has room for them.
    pub(crate) fn publish(&self, core: &mut Core, bytes: &[u8], form: Form, count: u32) {
        let Protocol { cx, send, .. } = &mut core.protocol;
        let written = cx.now;
        send.written += bytes.len() as u64;
        skip::copy_to_all(
            send,
            cx,
            self.id().key,
            skip::Records {
                bytes,
                form,
                count,
                written,
            },
        );
    }
}

impl OutChannel {
    /// A sending channel's figures, which stay readable once it is gone.
    pub(crate) fn cells(self, core: &Core) -> Option<Arc<ChannelCells>> {
        let channel = core.protocol.send.channels.get(self.key)?;
        Some(channel.end.cells.clone())
    }

    /// Breaks a channel behind what it has queued.
    pub(crate) fn abort_after_queued(self, core: &mut Core) {
        (core.protocol.send).finish(&mut core.protocol.cx, self.key, Ending::Aborted);
    }

    /// Breaks a channel that is still being written, and drops what it has queued.
    pub(crate) fn abort(self, core: &mut Core) {
        (core.protocol.send).abort(&mut core.protocol.cx, self.key, Ending::Aborted);
    }

    /// Lets the name of a channel that is still being written be declared again.
    pub(crate) fn release_name(self, core: &mut Core) {
        if let Some(channel) = core.protocol.send.channels.get_mut(self.key) {
            core.protocol.cx.links.release_name(&mut channel.end);
        }
    }

    /// One more empty segment for a writer that has `unused` of them, and the size to fill it to.
    pub(crate) fn lend_segment(
        self,
        core: &mut Core,
        unused: u32,
    ) -> Result<(Segment, u32), Refused> {
        (core.protocol.send).prefetch_for_writer(&mut core.protocol.cx, self.key, unused)
    }

    /// Queues records from a lent segment. `first` says that they are the first from it.
    pub(crate) fn queue_lent(
        self,
        core: &mut Core,
        bytes: Slice,
        form: Form,
        records: u32,
        first: bool,
    ) {
        let Protocol { cx, send, .. } = &mut core.protocol;
        send.queue_from_writer(cx, self.key, (bytes, form, records), first);
    }

    /// Checks that the channel takes records from a segment that it did not lend.
    pub(crate) fn admit_forwarded(self, core: &mut Core) -> Result<(), Refused> {
        (core.protocol.send).admit_for_writer(&mut core.protocol.cx, self.key)
    }

    /// The writer has released its segment, so the receiver can release its own.
    pub(crate) fn seal_lent(self, core: &mut Core) {
        (core.protocol.send).seal_for_writer(&mut core.protocol.cx, self.key);
    }

    /// Whether the peer has yet to take or refuse a sending channel, which may have ended here.
    pub(crate) fn is_unanswered(self, core: &Core) -> bool {
        let channel = core.protocol.send.channels.get(self.key);
        channel.is_some_and(|channel| !channel.end.paired && !channel.end.close_received)
    }
}

impl LinkId {
    /// Counts, in the metrics, payload that a handle has copied.
    pub(crate) fn count_copy(self, core: &mut Core, bytes: usize) {
        core.protocol().cx.links.count_copy(self.key, bytes);
    }

    /// Whether the peer has declared `name` and waits for this side's `end` of it.
    pub(crate) fn is_offered(self, core: &Core, end: Direction, name: &str) -> bool {
        core.protocol.cx.links.is_offered(self.key, end, name)
    }

    /// How many more channels the link may have.
    pub(crate) fn spare_channels(self, core: &Core) -> usize {
        let open = core.protocol.cx.links.open_channels(self.key);
        core.settings()
            .limits
            .channels_per_link
            .saturating_sub(open)
    }

    /// Breaks a link, and reports `error` as the cause.
    pub(crate) fn fail(self, core: &mut Core, error: Error) {
        core.protocol().fail_link(self.key, error);
    }
}

impl Core {
    pub(crate) fn arena(&self) -> &Arena {
        self.protocol.cx.arena()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.protocol.cx.settings
    }
}
