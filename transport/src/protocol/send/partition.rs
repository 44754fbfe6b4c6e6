//! A partition: its channels, and the segments promised to them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{Need, Pools, Segment};

use super::open::Open;
use super::{SendChannel, Senders, broadcast};
use crate::metrics::PoolKind;
use crate::metrics::registry::Cells;
use crate::protocol::context::{Context, Timer};
use crate::protocol::pool::{LocalPool, Tag};
use crate::store::{Key, Members, Table};
use crate::wire::frame::Grant;
use crate::{Direction, Error, Event, LinkId, OutChannel, PartitionId, Refused};

/// One writer's segments. It always has one, set aside or in use, so no neighbour can stop it.
#[derive(Debug, Default)]
pub(super) struct WriterQuota {
    pub(super) reserved: bool,
    pub(super) in_use: u32,
}

impl WriterQuota {
    pub(super) fn has_segment(&self) -> bool {
        self.reserved || self.in_use > 0
    }

    fn take(
        &mut self,
        pool: &mut LocalPool,
        pools: &mut Pools,
        borrowing: Option<Need>,
        tag: Tag,
    ) -> Option<Segment> {
        let found = std::mem::take(&mut self.reserved)
            || (self.in_use > 0 && borrowing.is_some_and(|need| pool.reserve(pools, need)));
        self.in_use += u32::from(found);
        found.then(|| pool.take(pools, tag))
    }

    fn on_returned(&mut self, pool: &LocalPool, pools: &mut Pools, still_promised: bool) {
        self.in_use -= 1;
        self.reserved = self.in_use == 0 && still_promised;
        pool.unreserve(pools, u32::from(!self.reserved));
    }

    pub(super) fn release(&mut self, pool: &LocalPool, pools: &mut Pools) {
        pool.unreserve(pools, std::mem::take(&mut self.reserved).into());
    }
}

pub(crate) struct Partition {
    /// The segment that broadcasts are written to, and their quota.
    pub(super) open: Open,
    pub(super) quota: WriterQuota,
    pub(crate) pool: LocalPool,
    /// The channels that can be written to.
    pub(super) members: Members<Key>,
    /// Channels that have not ended, and so count towards the promise.
    pub(super) promised: usize,
    /// Channels in the table, those that only wait for their segments to return included.
    pub(super) ends: Members<Key>,
    /// Channels that wait for their promised segment. Nobody borrows before they have it.
    pub(super) awaiting_segments: VecDeque<Key>,
    /// Channels that were refused for want of a segment.
    waiters: Vec<Key>,
    /// The place in `members` where a round robin goes on.
    pub(super) turn: usize,
    pub(super) last_barrier: Option<u64>,
    pub(super) cancelled_barrier: Option<u64>,
    pub(crate) lag_limit: Option<Duration>,
    /// A broadcast skips a channel that is full.
    pub(super) skips: bool,
    /// Its own key, while a publisher waits for a segment. It may have no channel to wait on.
    pub(super) waiting_publisher: Option<Key>,
    pub(super) dropped: bool,
}

impl Partition {
    /// A segment for each channel, and one for broadcasts.
    pub(super) fn required(&self) -> usize {
        self.promised + usize::from(!self.dropped)
    }

    pub(super) fn take_for(
        &mut self,
        cx: &mut Context,
        channel: &mut SendChannel,
        key: Key,
    ) -> Result<Segment, Refused> {
        self.take_ahead_for(cx, channel, key, 0)
    }

    /// Takes a segment for a writer that has `unused` empty ones already.
    pub(super) fn take_ahead_for(
        &mut self,
        cx: &mut Context,
        channel: &mut SendChannel,
        key: Key,
        unused: u32,
    ) -> Result<Segment, Refused> {
        let need = channel.need(cx, unused);
        let segment = self.take(cx, channel, key, need);
        segment.ok_or_else(|| self.refuse_for_segment(cx, channel, key))
    }

    pub(super) fn take(
        &mut self,
        cx: &mut Context,
        channel: &mut SendChannel,
        key: Key,
        need: Need,
    ) -> Option<Segment> {
        let (borrowing, tag) = (self.borrowing(need), Tag::Out(key.index));
        let segment = (channel.quota).take(&mut self.pool, &mut cx.pools, borrowing, tag);
        channel.end.cells.buffers_in_use.set(channel.quota.in_use);
        cx.to_sweep.partitions.insert(channel.partition);
        segment.map(|it| cx.place(it, |cx| cx.lends(channel.end.link)))
    }

    pub(super) fn take_for_broadcast(
        &mut self,
        cx: &mut Context,
        channels: &Table<SendChannel>,
        key: Key,
    ) -> Option<Segment> {
        // A shared segment stays until its last channel has sent it.
        let mut needs = self
            .members
            .iter()
            .map(|member| channels[*member].need(cx, 0));
        let unearned = (!self.skips).then(|| needs.find(|need| *need != Need::Earned));
        let need = unearned.flatten().unwrap_or(Need::Earned);
        let (borrowing, tag) = (self.borrowing(need), Tag::Broadcast(key.index));
        cx.to_sweep.partitions.insert(key);
        let segment = (self.quota).take(&mut self.pool, &mut cx.pools, borrowing, tag)?;
        let mut links = self.members.iter().map(|it| channels[*it].end.link);
        Some(cx.place(segment, |cx| links.any(|link| cx.lends(link))))
    }

    /// Nobody borrows while a channel waits for its promised segment.
    fn borrowing(&self, need: Need) -> Option<Need> {
        self.awaiting_segments.is_empty().then_some(need)
    }

    pub(super) fn refuse_for_segment(
        &mut self,
        cx: &mut Context,
        channel: &mut SendChannel,
        key: Key,
    ) -> Refused {
        if !std::mem::replace(&mut channel.waits.segment, true) {
            self.waiters.push(key);
        }
        cx.flush_now = true;
        Refused::Full
    }

    /// Hands out promised segments that have become free, and wakes the writers that waited for any.
    pub(crate) fn supply(&mut self, cx: &mut Context, channels: &mut Table<SendChannel>) {
        while let Some(&next) = self.awaiting_segments.front() {
            if let Some(channel) = channels.get_mut(next).filter(|channel| channel.writable) {
                if !self.pool.reserve(&mut cx.pools, Need::Promised) {
                    break;
                }
                channel.quota.reserved = true;
            }
            self.awaiting_segments.pop_front();
        }
        if !self.dropped && self.awaiting_segments.is_empty() && !self.quota.has_segment() {
            self.quota.reserved = self.pool.reserve(&mut cx.pools, Need::Promised);
        }
        self.pool.publish(&cx.pools);
        if let Some(key) = self.waiting_publisher.take() {
            let (partition, key) = (PartitionId { key, core: cx.id }, Key::NONE);
            let channel = OutChannel { key, core: cx.id };
            cx.events.push(Event::Writable { partition, channel });
        }
        while let Some(key) = self.waiters.pop() {
            if let Some(channel) = channels.get_mut(key)
                && std::mem::take(&mut channel.waits.segment)
            {
                channel.announce_writable(cx, key);
            }
        }
    }
}

impl Senders {
    pub(crate) fn add_partition(
        &mut self,
        cx: &mut Context,
        channels: Vec<(LinkId, Arc<str>)>,
    ) -> Result<(Key, Vec<Key>), Error> {
        cx.check_names(Direction::Out, &channels)?;
        let count = channels.len();
        let pool = cx.create_pool(count + 1, count + 1)?;
        let key = self.partitions.insert_with(|key| Partition {
            open: Open::default(),
            quota: WriterQuota::default(),
            pool: cx.register_pool(pool, PoolKind::Partition, key),
            members: Vec::with_capacity(count).into(),
            promised: 0,
            ends: Vec::with_capacity(count).into(),
            awaiting_segments: VecDeque::new(),
            waiters: Vec::with_capacity(count.min(128)),
            turn: 0,
            last_barrier: None,
            cancelled_barrier: None,
            lag_limit: None,
            skips: false,
            waiting_publisher: None,
            dropped: false,
        });
        self.channels.reserve(count);
        self.opens.cover(count);
        let add = |(link, name): (LinkId, _)| self.add_channel(cx, key, link.key, name);
        let channels = channels.into_iter().map(add).collect();
        self.partitions[key].supply(cx, &mut self.channels);
        Ok((key, channels))
    }

    pub(crate) fn join(
        &mut self,
        cx: &mut Context,
        key: Key,
        link: LinkId,
        name: Arc<str>,
    ) -> Result<Key, Error> {
        cx.check_names(Direction::Out, &[(link, name.clone())])?;
        broadcast::flush(self, cx, key);
        let partition = &mut self.partitions[key];
        let required = partition.required() + 1;
        cx.promise(&mut partition.pool, required)?;
        Ok(self.add_channel(cx, key, link.key, name))
    }

    fn add_channel(&mut self, cx: &mut Context, owner: Key, link: Key, name: Arc<str>) -> Key {
        let end = cx.links.new_end(link, Direction::Out, name);
        let segment_bytes = cx.settings.segment_bytes;
        let key = (self.channels).insert_with(|_| SendChannel::new(end, owner, segment_bytes));
        self.opens.cover(key.index as usize + 1);
        let (partition, channel) = (&mut self.partitions[owner], &mut self.channels[key]);
        partition.members.push(key);
        cx.links[link].sending.push(key);
        partition.promised += 1;
        partition.ends.push(key);
        channel.quota.reserved = partition.awaiting_segments.is_empty()
            && partition.pool.reserve(&mut cx.pools, Need::Promised);
        if !channel.quota.reserved {
            partition.awaiting_segments.push_back(key);
            cx.await_segments(key, Timer::SenderSegments);
        }
        (cx.registry).add(key, Cells::Channel(channel.end.cells.clone()));
        if let Some(theirs) = cx.links.declare(&mut channel.end, key, Grant::default()) {
            self.on_peer_end(cx, key, theirs);
        }
        key
    }

    /// A segment that the channel took is free again.
    pub(crate) fn on_returned(&mut self, cx: &mut Context, key: Key) {
        let channel = &mut self.channels[key];
        let partition = &mut self.partitions[channel.partition];
        (channel.quota).on_returned(&partition.pool, &mut cx.pools, channel.writable);
        cx.to_sweep.partitions.insert(channel.partition);
        channel.end.cells.buffers_in_use.set(channel.quota.in_use);
        partition.supply(cx, &mut self.channels);
        self.reap_channel(cx, key);
    }

    pub(crate) fn on_broadcast_returned(&mut self, cx: &mut Context, key: Key) {
        let partition = &mut self.partitions[key];
        (partition.quota).on_returned(&partition.pool, &mut cx.pools, !partition.dropped);
        cx.to_sweep.partitions.insert(key);
        partition.supply(cx, &mut self.channels);
        self.reap_partition(cx, key);
    }
}
