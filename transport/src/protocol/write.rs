//! Records on their way into a channel's queue: admission, open segments and flushing.
//!
//! A claim that fits its channel's open segment touches nothing but that segment. All the rest
//! happens once for each segment or flush, in `prepare`.

use std::time::Duration;

use ringweir_engine::{Segment, Slice, Slot};

use super::open::Open;
use super::outbound::{Outbound, Piece};
use super::share::Tag;
use super::{Protocol, Target};
use crate::Refused;
use crate::policy::stagger::stagger;
use crate::store::Key;
use crate::time::Time;
use crate::wire::RECORD_PREFIX;
use crate::wire::frame::Form;

/// The most entries in one channel's queue, however small they are.
pub(super) const MAX_ENTRIES: u32 = 1024;
/// The least that may be written between two looks at a link's unsent bytes.
const MIN_BUDGET: usize = 4096;

/// Whose open segment is meant.
#[derive(Clone, Copy)]
pub(super) enum Writer {
    Channel(Key),
    Broadcast(Key),
}

impl Protocol {
    /// Room for a record of `len` bytes.
    #[inline(always)]
    pub(crate) fn claim(
        &mut self,
        core: u32,
        target: Target,
        len: usize,
    ) -> Result<Slot<'_>, Refused> {
        let (open, written) = match target {
            Target::Channel(key)
                if self
                    .opens
                    .at(key)
                    .is_some_and(|open| self.is_hot(open, key, len)) =>
            {
                return Ok(self.opens[key].slot(len, true, &mut self.written));
            }
            // Passed in registers, so that the hot path stores nothing for this one's sake.
            Target::Channel(key) => self.claim_on_channel(core, key.index, key.stamp, len)?,
            _ => self.claim_slowly(core, target, len)?,
        };
        Ok(open.slot(len, !open.whole, written))
    }

    #[inline(always)]
    pub(super) fn is_hot(&self, open: &Open, owner: Key, len: usize) -> bool {
        open.hot_for == owner.stamp && open.fits(len) && self.written < self.budget_end
    }

    #[cold]
    fn claim_on_channel(
        &mut self,
        core: u32,
        index: u32,
        stamp: u32,
        len: usize,
    ) -> Result<(&mut Open, &mut u64), Refused> {
        self.claim_slowly(core, Target::Channel(Key { index, stamp }), len)
    }

    fn claim_slowly(
        &mut self,
        core: u32,
        target: Target,
        len: usize,
    ) -> Result<(&mut Open, &mut u64), Refused> {
        self.own(core)?;
        self.check_len(len)?;
        let key = match target {
            Target::Broadcast(partition) => {
                self.prepare_broadcast(partition, len)?;
                return Ok((&mut self.partitions[partition].open, &mut self.written));
            }
            _ => self.route(target, |protocol, key| {
                protocol.prepare(key, len).map(|()| key)
            })?,
        };
        Ok((&mut self.opens[key], &mut self.written))
    }

    /// Offers a write to the one channel that `target` picks.
    pub(super) fn route<T>(
        &mut self,
        target: Target,
        mut offer: impl FnMut(&mut Protocol, Key) -> Result<T, Refused>,
    ) -> Result<T, Refused> {
        match target {
            Target::Channel(key) => offer(self, key),
            Target::RoundRobin(partition) | Target::Broadcast(partition) => {
                self.choose(partition, false, offer)
            }
            Target::LeastBacklog(partition) => self.choose(partition, true, offer),
        }
    }

    fn check_len(&self, len: usize) -> Result<(), Refused> {
        let limit = self.settings.segment_bytes;
        if len > limit {
            Err(Refused::TooLarge {
                len: len as u64,
                limit: limit as u64,
            })
        } else {
            Ok(())
        }
    }

    /// The channel, if the user may write to it now.
    pub(super) fn writable(&self, key: Key) -> Result<&Outbound, Refused> {
        let out = self
            .outs
            .get(key)
            .filter(|out| out.writable)
            .ok_or(Refused::Ended)?;
        if out.large_remaining > 0 {
            Err(Refused::MidRecord)
        } else {
            Ok(out)
        }
    }

    fn prepare(&mut self, key: Key, len: usize) -> Result<(), Refused> {
        let out = self.writable(key)?;
        if self.is_hot(&self.opens[key], key, len) {
            return Ok(());
        }
        self.cut_broadcast(out.partition);
        self.check_budget();
        let open = &self.opens[key];
        let (fits, rolls_over) = (!open.whole && open.fits(len), open.segment.is_attached());
        if !fits {
            self.close_open(key);
        }
        self.admit(key, !fits)?;
        if !fits {
            let mut segment = self.acquire(key)?;
            // Channels that start at different offsets stay apart from then on.
            if !rolls_over && len <= 4096 {
                segment.skip(stagger(key, self.settings.segment_bytes));
            }
            let out = &mut self.outs[key];
            self.opens[key].start(segment, len, out.grant.seal_bytes);
        }
        self.list(Writer::Channel(key));
        Ok(())
    }

    /// Notes that the writer's open segment is about to hold records that need a flush.
    pub(super) fn list(&mut self, writer: Writer) {
        let (open, owner) = match writer {
            Writer::Channel(key) => (&mut self.opens[key], key),
            Writer::Broadcast(key) => (&mut self.partitions[key].open, key),
        };
        open.hot_for = if open.whole { 0 } else { owner.stamp };
        if open.records == 0 {
            open.since = self.now;
        }
        if !std::mem::replace(&mut open.listed, true) {
            self.unflushed.push_back((writer, self.now));
        }
        // A whole segment is full as soon as it is committed, and waits for no timeout.
        self.full_segments |= open.whole;
    }

    /// Records in open segments do not count towards a link's unsent bytes until they are cut.
    pub(super) fn check_budget(&mut self) {
        if self.written >= self.budget_end {
            self.flush_all();
        }
    }

    pub(super) fn has_room(&self, out: &Outbound, needs_segment: bool) -> bool {
        let limit = out.queue_limit(self.settings.max_per_channel);
        out.entries < MAX_ENTRIES && out.backlog + u32::from(needs_segment) <= limit
    }

    pub(super) fn refuse_full(&mut self, key: Key) -> Refused {
        self.outs[key].waits.queue = true;
        self.hurry = true;
        Refused::Full
    }

    fn admit(&mut self, key: Key, needs_segment: bool) -> Result<(), Refused> {
        if !self.has_room(&self.outs[key], needs_segment) {
            return Err(self.refuse_full(key));
        }
        self.admit_to_link(key)
    }

    /// A link takes one batch of unsent bytes. With more, a producer would cycle through the whole
    /// arena, out of cache, and a quiet channel would queue behind it.
    pub(super) fn admit_to_link(&mut self, key: Key) -> Result<(), Refused> {
        if self.outs[key].priority {
            self.hurry = true;
            return Ok(());
        }
        let link = self.outs[key].end.link;
        let room = self
            .batch_bytes(&self.links[link])
            .saturating_sub(self.links[link].unsent);
        if room == 0 {
            if !std::mem::replace(&mut self.outs[key].waits.link, true) {
                self.links[link].waiters.push(key);
            }
            self.hurry = true;
            return Err(Refused::Busy);
        }
        if self.settings.buffer_timeout == Some(Duration::ZERO) {
            self.budget_end = self
                .budget_end
                .min(self.written + room.max(MIN_BUDGET) as u64);
        }
        Ok(())
    }

    fn acquire(&mut self, key: Key) -> Result<Segment, Refused> {
        let out = &mut self.outs[key];
        let partition = &mut self.partitions[out.partition];
        let may_borrow = partition.unfunded.is_empty();
        let segment = out.purse.take(
            &mut partition.share,
            &mut self.pools,
            may_borrow,
            Tag::Out(key.index),
        );
        out.end.cells.buffers_in_use.set(out.purse.in_use);
        segment.ok_or_else(|| self.refuse_for_segment(key))
    }

    pub(super) fn refuse_for_segment(&mut self, key: Key) -> Refused {
        let out = &mut self.outs[key];
        if !std::mem::replace(&mut out.waits.segment, true) {
            self.partitions[out.partition].waiters.push(key);
        }
        self.hurry = true;
        Refused::Full
    }

    pub(super) fn cut(&mut self, key: Key) {
        if let Some(piece) = self.opens[key].cut(false) {
            self.enqueue(key, piece);
        }
    }

    /// Gives up the open segment, and seals the receiver's.
    pub(super) fn close_open(&mut self, key: Key) {
        match self.opens[key].cut(true) {
            Some(piece) => self.enqueue(key, piece),
            None => self.seal(key),
        }
    }

    /// Makes way for bytes from a segment that is not the channel's own. Within a node the receiver
    /// owns a segment that it was handed, so the sender must let go of it before going on to another.
    pub(super) fn make_way(&mut self, key: Key) {
        let out = &self.outs[key];
        if self.opens[key].segment.is_attached() && self.links[out.end.link].is_local() {
            self.close_open(key);
        } else {
            self.cut(key);
        }
    }

    #[inline]
    pub(crate) fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    pub(super) fn flush_deadline(&self) -> Option<Time> {
        Some(self.unflushed.front()?.1 + self.settings.buffer_timeout?)
    }

    /// Queues the records whose buffer timeout has run out.
    pub(crate) fn flush_due(&mut self) {
        if self.settings.buffer_timeout == Some(Duration::ZERO) {
            return self.flush_all();
        }
        while self
            .flush_deadline()
            .is_some_and(|deadline| deadline <= self.now)
        {
            self.counters.timeout_flushes.add(1);
            self.flush_oldest();
        }
        if std::mem::take(&mut self.full_segments) {
            for place in 0..self.unflushed.len() {
                let (writer, _) = self.unflushed[place];
                if self.open_of(writer).is_some_and(|open| open.whole) {
                    self.cut_writer(writer);
                }
            }
        }
    }

    pub(crate) fn flush_all(&mut self) {
        while !self.unflushed.is_empty() {
            self.flush_oldest();
        }
        self.budget_end = u64::MAX;
    }

    fn flush_oldest(&mut self) {
        if let Some((writer, _)) = self.unflushed.pop_front()
            && let Some(open) = self.open_of(writer)
        {
            open.listed = false;
            self.cut_writer(writer);
        }
    }

    fn open_of(&mut self, writer: Writer) -> Option<&mut Open> {
        match writer {
            Writer::Channel(key) => self.outs.get(key).map(|_| &mut self.opens[key]),
            Writer::Broadcast(key) => self
                .partitions
                .get_mut(key)
                .map(|partition| &mut partition.open),
        }
    }

    fn cut_writer(&mut self, writer: Writer) {
        match writer {
            Writer::Channel(key) => self.cut(key),
            Writer::Broadcast(key) => self.cut_broadcast(key),
        }
    }

    /// A whole segment for the user to fill, and the channel that it is charged to.
    pub(crate) fn lend_segment(&mut self, target: Target) -> Result<(Segment, Key), Refused> {
        if let Target::Broadcast(partition) = target {
            self.close_broadcast(partition);
            self.admit_broadcast(partition, true)?;
            return Ok((self.acquire_broadcast(partition)?, Key::NONE));
        }
        self.route(target, |protocol, key| {
            protocol.cut_broadcast(protocol.writable(key)?.partition);
            protocol.close_open(key);
            protocol.admit(key, true)?;
            Ok((protocol.acquire(key)?, key))
        })
    }

    /// Queues a lent segment. Choosing again would skip a turn of a round robin, and could leave the
    /// one segment promised to `lender` in the queue of a stalled channel.
    pub(crate) fn send_lent(
        &mut self,
        target: Target,
        lender: Key,
        len: usize,
        mut take: impl FnMut() -> Slice,
    ) -> Result<(), Refused> {
        if let Target::RoundRobin(partition) | Target::LeastBacklog(partition) = target
            && self
                .outs
                .get(lender)
                .is_some_and(|out| out.partition == partition)
            && self
                .send_slice(Target::Channel(lender), len, true, &mut take)
                .is_ok()
        {
            return Ok(());
        }
        self.send_slice(target, len, true, take)
    }

    /// Queues bytes that already lie in a segment as one record. `own` says that the segment holds
    /// nothing else. `take` gives the `len` bytes, and is called only on success.
    pub(crate) fn send_slice(
        &mut self,
        target: Target,
        len: usize,
        own: bool,
        mut take: impl FnMut() -> Slice,
    ) -> Result<(), Refused> {
        self.check_len(len)?;
        let shares = !own && len + RECORD_PREFIX <= self.settings.segment_bytes;
        let form = if shares { Form::Bare } else { Form::Whole };
        if let Target::Broadcast(partition) = target {
            self.cut_broadcast(partition);
            self.admit_broadcast(partition, true)?;
            self.enqueue_broadcast(partition, Piece::new(take(), form, 1, self.now));
        } else {
            self.route(target, |protocol, key| {
                protocol.cut_broadcast(protocol.writable(key)?.partition);
                protocol.make_way(key);
                let out = &protocol.outs[key];
                let opens = !shares
                    || out
                        .room
                        .is_none_or(|room| (room as usize) < len + RECORD_PREFIX);
                protocol.admit(key, opens)?;
                let piece = Piece::new(take(), form, 1, protocol.now);
                protocol.enqueue(
                    key,
                    Piece {
                        handover: own,
                        ..piece
                    },
                );
                Ok(())
            })?;
        }
        self.written += (len + RECORD_PREFIX) as u64;
        Ok(())
    }

    pub(crate) fn begin_large(&mut self, key: Key, len: u64) -> Result<(), Refused> {
        let limit = self.settings.limits.record_bytes;
        if len > limit {
            return Err(Refused::TooLarge { len, limit });
        }
        self.cut_broadcast(self.writable(key)?.partition);
        if len == 0 {
            return self.send_slice(Target::Channel(key), 0, false, Slice::default);
        }
        self.close_open(key);
        let out = &mut self.outs[key];
        (out.large_remaining, out.large_is_split) = (len, len > self.settings.segment_bytes as u64);
        Ok(())
    }

    /// Writes as much of `bytes` as one chunk takes. A chunk leaves when full or last.
    pub(crate) fn write_large(&mut self, key: Key, bytes: &[u8]) -> Result<usize, Refused> {
        self.outs
            .get(key)
            .filter(|out| out.writable)
            .ok_or(Refused::Ended)?;
        if !self.opens[key].segment.is_attached() {
            self.admit(key, true)?;
            let segment = self.acquire(key)?;
            let out = &mut self.outs[key];
            self.opens[key].start(
                segment,
                0,
                if out.large_is_split {
                    out.grant.seal_bytes
                } else {
                    u32::MAX
                },
            );
        }
        let out = &mut self.outs[key];
        let segment = &mut self.opens[key].segment;
        let taken = bytes.len().min(segment.spare_len());
        segment.extend_from_slice(&bytes[..taken]);
        out.large_remaining -= taken as u64;
        self.written += taken as u64;
        if segment.spare_len() == 0 || out.large_remaining == 0 {
            let (form, records) = match out.large_remaining {
                0 if out.large_is_split => (Form::LastChunk, 1),
                0 => (Form::Whole, 1),
                _ => (Form::Chunk, 0),
            };
            let piece = Piece::new(std::mem::take(segment).freeze(), form, records, self.now);
            self.enqueue(
                key,
                Piece {
                    handover: true,
                    ..piece
                },
            );
        }
        Ok(taken)
    }

    pub(crate) fn set_priority(&mut self, key: Key, priority: bool) -> Result<(), Refused> {
        self.outs.get_mut(key).ok_or(Refused::Ended)?.priority = priority;
        Ok(())
    }
}
