//! A link's next batch: which frames go, and the head that lists them.

use std::time::Duration;

use bytes::BufMut;
use ringweir_engine::{Segment, Slice};

use super::log::Logged;
use super::outbound::{Entry, Piece};
use super::pairing::Directory;
use super::share::Tag;
use super::signal::{ORDERED, PRIORITY};
use super::{Link, Protocol};
use crate::policy::stagger::stagger;
use crate::store::Key;
use crate::time::nanos;
use crate::wire::frame::{Data, Frame};
use crate::wire::head::{MAX_FRAMES, PREFIX_BYTES, Prefix, SPECULATIVE_BYTES};
use crate::{Direction, Error};

/// The most frames in a batch within a node.
pub(crate) const MAX_LOCAL_FRAMES: usize = 128;
/// Room for a prefix, a ping, a pong and the largest frame.
const MIN_HEAD_ROOM: usize = 2048;
/// A receiver acknowledges at once when this many bytes have gathered.
pub(super) const PROMPT_ACK_BYTES: usize = 64 * 1024;
const MANY_CONTROL_FRAMES: usize = 256;
/// About how long a link takes to send a small batch.
const SMALL_BATCH_TIME: Duration = Duration::from_micros(200);

impl Protocol {
    pub(super) fn batch_bytes(&self, link: &Link) -> usize {
        let settings = &self.settings;
        if self.now < link.priority_until {
            settings.priority_batch_bytes.min(settings.batch_bytes)
        } else {
            settings.batch_bytes
        }
    }

    /// A link has two batches in flight, and what its round trip holds. More would only sit in the
    /// sockets' buffers, out of cache and ahead of a quiet channel. It would also use up the
    /// channels' credit, and bytes without credit do not make the link busy. While a channel has
    /// priority, one batch is all that may be ahead of it.
    fn flight_limit(&self, link: &Link) -> usize {
        let least = if self.now < link.priority_until { 1 } else { 2 };
        let batches = least + 2 * nanos(link.pulse.round_trip()) / nanos(SMALL_BATCH_TIME);
        self.batch_bytes(link)
            .max(PROMPT_ACK_BYTES)
            .saturating_mul(batches as usize)
    }

    /// Puts a head and its payloads in `batch`. Returns false if there is nothing to send.
    pub(crate) fn next_batch(&mut self, key: Key, batch: &mut Vec<Slice>) -> bool {
        if !self
            .links
            .get(key)
            .is_some_and(|link| link.up && link.funded)
            || !self.find_head_room(key)
        {
            return false;
        }
        if self.links[key].log.unsent() == 0 {
            self.produce(key);
        } else {
            let link = &mut self.links[key];
            link.grants_cut_short = !link.grants.is_empty();
        }
        let link = &self.links[key];
        let any = link.log.unsent() > 0
            || link.pulse.ping_due
            || link.pulse.pong_due.is_some()
            || link.intake.is_ack_due();
        if any {
            self.encode(key, batch);
        }
        any
    }

    pub(crate) fn on_batch_sent(&mut self, key: Key) {
        let Some(link) = self.links.get_mut(key) else {
            return;
        };
        link.cells.write_idle.run(true, self.now);
        if let Some(written) = link.oldest_in_flight.take() {
            link.cells.flush_latency.record(self.now - written);
        }
        if link.log.unsent() > 0 || link.closing.said_bye {
            self.wake_link(key);
        } else {
            self.wake_if_backed_up(key);
        }
    }

    fn wake_if_backed_up(&mut self, key: Key) {
        let link = &self.links[key];
        if !link.control.is_empty()
            || link.ready.iter().any(|ready| !ready.is_empty())
            || link.grants_cut_short
        {
            self.wake_link(key);
        }
    }

    pub(super) fn on_ack(&mut self, key: Key, position: u64) -> Result<(), Error> {
        let link = &mut self.links[key];
        let refusals = link.log.acknowledge(position)?;
        link.on_acknowledged(refusals);
        // Declaring many channels at once should not leave its queues behind for good.
        if link.control.capacity() > MANY_CONTROL_FRAMES
            && link.control.is_empty()
            && link.log.is_empty()
        {
            link.control.shrink_to(MANY_CONTROL_FRAMES / 8);
            link.directories.iter_mut().for_each(Directory::shrink);
            link.log.shrink();
        }
        if link.closing.said_bye {
            self.wake_link(key);
        }
        self.wake_if_backed_up(key);
        Ok(())
    }

    /// Heads are written one after another while the kernel or a local peer still reads earlier ones.
    fn find_head_room(&mut self, key: Key) -> bool {
        let link = &mut self.links[key];
        if link.head.rewind() {
            link.head.skip(stagger(key, self.settings.segment_bytes));
        }
        if link.head.spare_len() >= MIN_HEAD_ROOM {
            return true;
        }
        link.head = Segment::default();
        let found = self.pools.reserve(link.pool);
        if found {
            link.head = self.pools.take(link.pool, Tag::Head(key.index).encode());
        }
        found
    }

    /// Fills the log with up to one batch of new frames. Ready channels take turns, a frame each.
    fn produce(&mut self, key: Key) {
        let (batch_bytes, flight_limit) = (
            self.batch_bytes(&self.links[key]),
            self.flight_limit(&self.links[key]),
        );
        let is_full = |link: &Link| link.log.is_full() || link.log.unsent() >= MAX_FRAMES / 2;
        // Control frames go first: a declaration must be ahead of all that names its id.
        let link = &mut self.links[key];
        while !is_full(link)
            && let Some(frame) = link.control.pop_front()
        {
            link.log.push(frame.into());
        }
        while !is_full(&self.links[key])
            && let Some(channel) = self.links[key].grants.pop_front()
        {
            if let Some(frame) = self.credit_frame(channel) {
                self.links[key].log.push(frame.into());
            }
        }
        let link = &mut self.links[key];
        link.grants_cut_short = !link.grants.is_empty();
        let start = link.log.payload_bytes();
        for (class, limit) in [
            (0, start + batch_bytes),
            (1, flight_limit.min(start + batch_bytes)),
        ] {
            while !is_full(&self.links[key])
                && self.links[key].log.payload_bytes() < limit
                && let Some(channel) = self.links[key].ready[class].pop_front()
            {
                if self.take_turn(channel) {
                    self.links[key].ready[class].push_back(channel);
                }
            }
        }
        while self.links[key].unsent < batch_bytes
            && let Some(waiter) = self.links[key].waiters.pop()
        {
            if self
                .outs
                .get_mut(waiter)
                .is_some_and(|out| std::mem::take(&mut out.waits.link))
            {
                self.announce_writable(waiter);
            }
        }
    }

    /// Logs the channel's next frame. Returns whether it may have another.
    fn take_turn(&mut self, key: Key) -> bool {
        let Some(out) = self.outs.get(key) else {
            return false;
        };
        let link = out.end.link;
        let logged = if out.end.close_sent {
            None
        } else {
            self.next_frame(key)
        };
        let out = &mut self.outs[key];
        out.ready =
            logged.is_some() && (!out.queue.is_empty() || !out.urgent.is_empty() || out.blocked);
        let ready = out.ready;
        self.recount(key);
        if let Some(logged) = logged {
            self.links[link].log.push(logged);
            self.on_queue_shorter(key);
        }
        ready
    }

    fn next_frame(&mut self, key: Key) -> Option<Logged> {
        let out = &mut self.outs[key];
        let channel = out.end.id;
        if out.blocked && out.credit() > out.grant.exclusive {
            out.returned += u64::from(out.credit() - out.grant.exclusive);
            out.owes_return = true;
        }
        if std::mem::take(&mut out.owes_return) {
            return Some(
                Frame::Return {
                    channel,
                    returned: out.returned,
                }
                .into(),
            );
        }
        if out.blocked {
            return None;
        }
        let urgent = matches!(
            self.queues.front(&out.urgent),
            Some(Entry::PriorityEvent { barriers_before, .. }) if *barriers_before == out.barriers_passed
        );
        let has_slot = |class: usize| out.events_sent[class] < out.grant.events[class];
        let can_go = match self
            .queues
            .front(if urgent { &out.urgent } else { &out.queue })?
        {
            Entry::Data(piece) => !piece.opens || out.credit() > 0,
            Entry::Event(_) => has_slot(ORDERED),
            Entry::PriorityEvent { .. } => has_slot(PRIORITY),
            Entry::Seal | Entry::Barrier(_) | Entry::End(_) => true,
        };
        if !can_go {
            let news = std::mem::replace(&mut out.announced_backlog, out.backlog) != out.backlog;
            return news.then(|| {
                Frame::Backlog {
                    channel,
                    backlog: out.backlog,
                }
                .into()
            });
        }
        out.entries -= u32::from(!urgent);
        let entry = self.queues.pop_front(if urgent {
            &mut out.urgent
        } else {
            &mut out.queue
        })?;
        let mut use_slot = |class: usize| {
            out.events_sent[class] += 1;
            out.events_queued[class] -= 1;
        };
        let frame = match entry {
            Entry::Data(piece) => return Some(self.data_frame(key, piece)),
            Entry::Seal => Frame::Seal { channel },
            Entry::Event(event) => {
                use_slot(ORDERED);
                Frame::Event { channel, event }
            }
            Entry::PriorityEvent {
                event,
                records_before,
                ..
            } => {
                use_slot(PRIORITY);
                Frame::PriorityEvent {
                    channel,
                    event,
                    records_before,
                }
            }
            Entry::Barrier(barrier) => {
                (out.blocked, out.announced_backlog) = (true, 0);
                Frame::Barrier { channel, barrier }
            }
            Entry::End(ending) => self.closing_frame(Direction::Out, key, ending)?,
        };
        Some(frame.into())
    }

    fn data_frame(&mut self, key: Key, mut piece: Piece) -> Logged {
        let out = &mut self.outs[key];
        out.used += u64::from(piece.opens);
        out.backlog -= u32::from(piece.opens);
        out.announced_backlog = out.backlog;
        out.queued_bytes -= piece.bytes.len() as u64;
        out.end.cells.records_out.add(piece.records.into());
        out.end.cells.bytes.add(piece.bytes.len() as u64);
        // A segment on loan to a handle cannot be closed from here. Handed over and then sealed below,
        // it would hold the credit that its own next records need.
        if out.grant.exclusive == 0 && !piece.seals && !self.opens[key].segment.is_attached() {
            piece.handover = false;
        }
        // With no exclusive segment, the receiver's open one is floating, and others may need it.
        if out.grant.exclusive == 0 && !piece.seals && out.backlog == 0 {
            let last = out.queue.is_empty();
            if last && self.opens[key].records == 0 && out.large_remaining == 0 {
                self.opens[key].cut(true);
                (piece.seals, out.room) = (true, None);
            } else if out.large_remaining == 0
                && !matches!(self.queues.back_mut(&out.queue), Some(Entry::Data(_)))
            {
                self.close_open(key);
            }
        }
        let out = &self.outs[key];
        let data = Data {
            channel: out.end.id,
            len: piece.bytes.len() as u32,
            records: piece.records,
            backlog: out.announced_backlog,
            checksum: if self.links[out.end.link].checksums {
                crc32c::crc32c(&piece.bytes)
            } else {
                0
            },
            form: piece.form,
            seals: piece.seals,
            inline: false,
            handover: piece.handover,
        };
        Logged {
            frame: Frame::Data(data),
            payload: piece.bytes,
            written: piece.written,
        }
    }

    fn encode(&mut self, key: Key, batch: &mut Vec<Slice>) {
        let link = &mut self.links[key];
        let local = link.is_local();
        let limit = link.head_bytes.min(link.head.spare_len());
        let mut cursor = &mut link.head.spare_mut()[PREFIX_BYTES..limit];
        if std::mem::take(&mut link.pulse.ping_due) {
            Frame::Ping { stamp: self.now.0 }.encode(&mut cursor);
        }
        if let Some(stamp) = link.pulse.pong_due.take() {
            Frame::Pong { stamp }.encode(&mut cursor);
        }
        batch.push(Slice::default());
        let (mut copied, mut payload_bytes) = (0, 0);
        for _ in 0..if local {
            MAX_LOCAL_FRAMES
        } else {
            MAX_FRAMES - 2
        } {
            let Some(Logged {
                frame,
                payload,
                written,
            }) = link.log.next_unsent()
            else {
                break;
            };
            let inline = !local && payload.len() <= self.settings.inline_bytes;
            let needs = frame.max_bytes() + if inline { payload.len() } else { 0 };
            if needs > cursor.len() || payload_bytes >= self.settings.batch_bytes {
                break;
            }
            let Frame::Data(data) = frame else {
                frame.encode(&mut cursor);
                link.log.advance(true);
                continue;
            };
            data.inline = inline;
            frame.encode(&mut cursor);
            link.oldest_in_flight = Some(
                link.oldest_in_flight
                    .map_or(*written, |oldest| oldest.min(*written)),
            );
            if inline {
                cursor.put_slice(payload);
                copied += payload.len();
            } else {
                payload_bytes += payload.len();
                batch.push(payload.clone());
            }
            link.log.advance(!local);
        }
        let frames_end = limit - cursor.len();
        let head_bytes = if batch.len() > 1 && !local {
            frames_end.max(SPECULATIVE_BYTES)
        } else {
            frames_end
        };
        let head = &mut link.head.spare_mut()[..head_bytes];
        head[frames_end..].fill(0);
        Prefix::write(
            head,
            frames_end - PREFIX_BYTES,
            link.intake.take_ack(),
            link.checksums,
        );
        link.head.advance(head_bytes);
        batch[0] = link.head.split_filled();
        link.cells.write_idle.run(false, self.now);
        link.cells
            .bytes_sent
            .add((head_bytes + payload_bytes) as u64);
        self.counters.batches.add(1);
        self.count_copy(key, copied);
    }
}
