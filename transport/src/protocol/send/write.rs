//! Records on their way into an open segment: routing and admission.
//!
//! A claim that fits the run or the channel's open segment touches nothing else. All the rest
//! happens once for each segment or flush, in `prepare`.

use std::time::Duration;

use ringweir_engine::{Segment, Slot};

use super::flush::OpenOwner;
use super::{SendChannel, Senders, Target, broadcast};
use crate::Refused;
use crate::policy::stagger::stagger;
use crate::protocol::context::Context;
use crate::store::Key;
use crate::wire::{RECORD_PREFIX, run};

/// The least that may be written between two looks at a link's unsent bytes.
const MIN_BUDGET: usize = 4096;
/// A first record of more than this starts at the segment's start, so that it is sure to fit.
const MAX_STAGGERED_BYTES: usize = 4096;

/// Where a record is written, and for whom.
#[derive(Clone, Copy)]
enum Place {
    Run(Key),
    Open(Key),
    Broadcast(Key),
}

pub(super) fn check_len(cx: &Context, len: usize) -> Result<(), Refused> {
    let (len, limit) = (len as u64, cx.settings.segment_bytes as u64);
    (len <= limit)
        .then_some(())
        .ok_or(Refused::TooLarge { len, limit })
}

impl Senders {
    /// Room for a record of `len` bytes.
    #[inline(always)]
    pub(crate) fn claim(
        &mut self,
        cx: &mut Context,
        core: u32,
        target: Target,
        len: usize,
    ) -> Result<Slot<'_>, Refused> {
        let place = match target {
            // A forked child has none of the open segments.
            _ if cx.is_inherited() => return Err(Refused::WrongCore),
            Target::Channel(key) if self.runs.is_hot(key, len) => {
                return Ok(self.run_slot(key, len));
            }
            Target::Channel(key)
                if self.opens.at(key).is_some_and(|open| open.is_hot(key, len))
                    && self.written < self.budget_end =>
            {
                return Ok(self.opens[key].slot(len, true, &mut self.written));
            }
            // Passed in registers, so that the hot path stores nothing for this one's sake.
            Target::Channel(key) => self.claim_on_channel(cx, core, key.index, key.stamp, len)?,
            _ => self.claim_routed(cx, core, target, len)?,
        };
        let open = match place {
            Place::Run(key) => return Ok(self.run_slot(key, len)),
            Place::Open(key) => &mut self.opens[key],
            Place::Broadcast(key) => &mut self.partitions[key].open,
        };
        Ok(open.slot(len, !open.whole, &mut self.written))
    }

    #[inline(always)]
    fn run_slot(&mut self, key: Key, len: usize) -> Slot<'_> {
        let slot = self.runs.slot(key, len);
        self.written += (len + RECORD_PREFIX) as u64;
        slot
    }

    #[cold]
    fn claim_on_channel(
        &mut self,
        cx: &mut Context,
        core: u32,
        index: u32,
        stamp: u32,
        len: usize,
    ) -> Result<Place, Refused> {
        cx.check_core(core)?;
        let key = Key { index, stamp };
        match self.restart_run(cx, key, len) {
            true => Ok(Place::Run(key)),
            false => check_len(cx, len).and_then(|()| self.prepare(cx, key, len)),
        }
    }

    #[inline(never)]
    fn claim_routed(
        &mut self,
        cx: &mut Context,
        core: u32,
        target: Target,
        len: usize,
    ) -> Result<Place, Refused> {
        cx.check_core(core)?;
        check_len(cx, len)?;
        if let Target::Broadcast(partition) = target {
            broadcast::prepare(self, cx, partition, len)?;
            return Ok(Place::Broadcast(partition));
        }
        self.route(target, |send, key| match send.runs.is_hot(key, len) {
            true => Ok(Place::Run(key)),
            false => send.prepare(cx, key, len),
        })
    }

    /// Offers a write to `target`'s channel, or to its partition's channels in turn until one takes
    /// it, so that a stalled consumer does not stop its neighbours.
    pub(super) fn route<T>(
        &mut self,
        target: Target,
        mut offer: impl FnMut(&mut Senders, Key) -> Result<T, Refused>,
    ) -> Result<T, Refused> {
        let key = match target {
            Target::Channel(key) => return offer(self, key),
            Target::RoundRobin(key) | Target::Broadcast(key) | Target::LeastBacklog(key) => key,
        };
        let partition = self.partitions.get(key).ok_or(Refused::Ended)?;
        let count = partition.members.len();
        let load = |place: &usize| {
            let member = partition.members[place % count];
            let (channel, open) = (&self.channels[member], &self.opens[member]);
            (
                channel.uncredited(),
                channel.queue.bytes + open.segment.len() as u64,
            )
        };
        let turns = partition.turn..partition.turn + count;
        let first = match target {
            Target::LeastBacklog(_) => turns.min_by_key(load).unwrap_or(0),
            _ => turns.start,
        };
        let mut refusal = Refused::Ended;
        for place in (first..first + count).map(|place| place % count) {
            match offer(self, self.partitions[key].members[place]) {
                Ok(taken) => {
                    self.partitions[key].turn = place + 1;
                    return Ok(taken);
                }
                Err(refused) if !refusal.is_transient() => refusal = refused,
                Err(_) => {}
            }
        }
        Err(refusal)
    }

    /// The channel, if the user may write to it now.
    pub(super) fn writable(&mut self, key: Key) -> Result<&mut SendChannel, Refused> {
        match self
            .channels
            .get_mut(key)
            .filter(|channel| channel.writable)
        {
            None => Err(Refused::Ended),
            Some(channel) if channel.large_remaining > 0 => Err(Refused::MidRecord),
            Some(channel) => Ok(channel),
        }
    }

    /// Makes the link's run, or else the channel's open segment, ready for a record of `len` bytes.
    #[inline(never)]
    fn prepare(&mut self, cx: &mut Context, key: Key, len: usize) -> Result<Place, Refused> {
        self.writable(key)?;
        if len <= run::MAX_RECORD_BYTES && self.prepare_run(cx, key, len + RECORD_PREFIX)? {
            return Ok(Place::Run(key));
        }
        self.prepare_open(cx, key, len).map(|()| Place::Open(key))
    }

    #[inline(never)]
    fn prepare_open(&mut self, cx: &mut Context, key: Key, len: usize) -> Result<(), Refused> {
        self.runs.leave(&mut self.channels, key);
        let partition = self.channels[key].partition;
        if self.opens[key].is_hot(key, len) && self.written < self.budget_end {
            return Ok(());
        }
        broadcast::flush(self, cx, partition);
        if self.written >= self.budget_end {
            self.flush_all(cx);
        }
        let open = &self.opens[key];
        let (fits, rolls_over) = (!open.whole && open.fits(len), open.segment.is_attached());
        if fits {
            self.admit(cx, key, 0)?;
        } else {
            self.close_open(cx, key);
            let mut segment = self.take_segment(cx, key)?;
            // Channels that start at different offsets stay apart in the cache from then on.
            if !rolls_over && len <= MAX_STAGGERED_BYTES {
                segment.skip(stagger(key, cx.settings.segment_bytes));
            }
            self.opens[key].start(segment, len, self.channels[key].seal_bytes());
        }
        self.opens[key].has_large |= len > run::MAX_RECORD_BYTES;
        (self.unflushed).mark(&mut self.opens[key], OpenOwner::Channel(key), cx.now);
        Ok(())
    }

    /// Checks that the channel's queue takes `segments` more, and that its link takes more bytes.
    pub(super) fn admit(
        &mut self,
        cx: &mut Context,
        key: Key,
        segments: u32,
    ) -> Result<(), Refused> {
        let channel = &mut self.channels[key];
        if !channel.has_room(cx, segments) {
            return Err(channel.refuse_full(cx));
        }
        if channel.priority {
            cx.flush_now = true;
            return Ok(());
        }
        let room = channel.check_link_room(cx, key)?;
        // Records count as unsent only once they are cut, so a flush is forced after `room` bytes.
        if cx.settings.buffer_timeout == Some(Duration::ZERO) {
            self.budget_end = (self.budget_end).min(self.written + room.max(MIN_BUDGET) as u64);
        }
        Ok(())
    }

    /// Admits one more segment to the channel, and takes it from the partition's pool.
    pub(super) fn take_segment(&mut self, cx: &mut Context, key: Key) -> Result<Segment, Refused> {
        self.admit(cx, key, 1)?;
        let channel = &mut self.channels[key];
        self.partitions[channel.partition].take_for(cx, channel, key)
    }
}
