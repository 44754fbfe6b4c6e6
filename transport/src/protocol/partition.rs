//! A partition: its channels, the segments promised to them, and the choice among them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{Pools, Segment};

use super::open::Open;
use super::outbound::Outbound;
use super::share::{Share, Tag};
use super::{Protocol, Timer};
use crate::metrics::PoolKind;
use crate::store::Key;
use crate::wire::frame::{Ending, Grant};
use crate::{Direction, Error, LinkId, Refused};

/// Where a write goes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Channel(Key),
    RoundRobin(Key),
    LeastBacklog(Key),
    Broadcast(Key),
}

/// One writer's segments. It always has one, set aside or in use, and so no neighbour can stop it.
#[derive(Default)]
pub(super) struct Purse {
    pub(super) reserved: bool,
    pub(super) in_use: u32,
}

impl Purse {
    fn is_funded(&self) -> bool {
        self.reserved || self.in_use > 0
    }

    pub(super) fn take(
        &mut self,
        share: &mut Share,
        pools: &mut Pools,
        may_borrow: bool,
        tag: Tag,
    ) -> Option<Segment> {
        let found = std::mem::take(&mut self.reserved)
            || (self.in_use > 0 && may_borrow && share.reserve(pools));
        if !found {
            return None;
        }
        self.in_use += 1;
        Some(share.take(pools, tag))
    }

    fn on_returned(&mut self, share: &Share, pools: &mut Pools, still_promised: bool) {
        self.in_use -= 1;
        self.reserved = self.in_use == 0 && still_promised;
        share.unreserve(pools, u32::from(!self.reserved));
    }

    fn release(&mut self, share: &Share, pools: &mut Pools) {
        share.unreserve(pools, std::mem::take(&mut self.reserved).into());
    }
}

pub(super) struct PartitionState {
    /// The segment that broadcasts are written to.
    pub(super) open: Open,
    pub(super) purse: Purse,
    pub(super) share: Share,
    /// The channels that can be written to.
    pub(super) members: Vec<Key>,
    /// Channels that have not ended, and so count towards the promise.
    promised: usize,
    /// Channels in the table, those that only wait for their segments included.
    pub(super) ends: usize,
    /// Channels that wait for their promised segment. Nobody borrows before they have it.
    pub(super) unfunded: VecDeque<Key>,
    /// Channels that were refused for want of a segment.
    pub(super) waiters: Vec<Key>,
    turn: usize,
    pub(super) last_barrier: Option<u64>,
    pub(super) cancelled_barrier: Option<u64>,
    pub(super) lag_limit: Option<Duration>,
    dropped: bool,
}

impl PartitionState {
    fn required(&self) -> usize {
        self.promised + usize::from(!self.dropped)
    }
}

impl Protocol {
    pub(crate) fn add_partition(
        &mut self,
        channels: Vec<(LinkId, Arc<str>)>,
    ) -> Result<(Key, Vec<Key>), Error> {
        self.check_names(Direction::Out, &channels)?;
        let share = self.new_share(PoolKind::Partition, channels.len() + 1)?;
        let key = self.partitions.insert_with(|key| PartitionState {
            open: Open::default(),
            purse: Purse::default(),
            share: share.owned_by(key),
            members: Vec::with_capacity(channels.len()),
            promised: 0,
            ends: 0,
            unfunded: VecDeque::new(),
            waiters: Vec::with_capacity(channels.len().min(128)),
            turn: 0,
            last_barrier: None,
            cancelled_barrier: None,
            lag_limit: None,
            dropped: false,
        });
        self.outs.reserve(channels.len());
        self.opens.cover(channels.len());
        let outs = channels
            .into_iter()
            .map(|(link, name)| self.add_out(key, link.key, name))
            .collect();
        self.supply_partition(key);
        Ok((key, outs))
    }

    pub(crate) fn join_partition(
        &mut self,
        key: Key,
        link: LinkId,
        name: Arc<str>,
    ) -> Result<Key, Error> {
        self.check_names(Direction::Out, &[(link, name.clone())])?;
        self.cut_broadcast(key);
        let partition = &mut self.partitions[key];
        let required = partition.required() + 1;
        partition.share.promise(&mut self.pools, required)?;
        Ok(self.add_out(key, link.key, name))
    }

    fn add_out(&mut self, key: Key, link: Key, name: Arc<str>) -> Key {
        let end = self.new_end(Direction::Out, link, name);
        let out = self
            .outs
            .insert_with(|_| Outbound::new(end, key, self.settings.segment_bytes));
        self.opens.cover(out.index as usize + 1);
        let partition = &mut self.partitions[key];
        partition.members.push(out);
        partition.promised += 1;
        partition.ends += 1;
        if partition.unfunded.is_empty() && partition.share.reserve(&mut self.pools) {
            self.outs[out].purse.reserved = true;
        } else {
            partition.unfunded.push_back(out);
            self.timers.set(
                self.now + self.settings.request_timeout,
                Timer::OutFunding(out),
            );
        }
        self.register(Direction::Out, out);
        self.declare(Direction::Out, out, Grant::default());
        out
    }

    /// Hands out promised segments that have become free, and wakes the writers that waited for any.
    pub(super) fn supply_partition(&mut self, key: Key) {
        let partition = &mut self.partitions[key];
        while let Some(&next) = partition.unfunded.front() {
            if let Some(out) = self.outs.get_mut(next).filter(|out| out.writable) {
                if !partition.share.reserve(&mut self.pools) {
                    break;
                }
                out.purse.reserved = true;
            }
            partition.unfunded.pop_front();
        }
        if !partition.dropped && partition.unfunded.is_empty() && !partition.purse.is_funded() {
            partition.purse.reserved = partition.share.reserve(&mut self.pools);
        }
        partition.share.publish(&self.pools);
        while let Some(waiter) = self.partitions[key].waiters.pop() {
            if self
                .outs
                .get_mut(waiter)
                .is_some_and(|out| std::mem::take(&mut out.waits.segment))
            {
                self.announce_writable(waiter);
            }
        }
    }

    pub(super) fn on_out_funding_deadline(&mut self, key: Key) {
        if let Some(out) = self
            .outs
            .get(key)
            .filter(|out| out.writable && !out.purse.is_funded())
        {
            let error = self.funding_timeout(format_args!("channel {:?}", out.end.name()));
            self.break_out(key, Ending::NoSegments, error);
        }
    }

    pub(super) fn on_out_returned(&mut self, key: Key) {
        let out = &mut self.outs[key];
        out.purse.on_returned(
            &self.partitions[out.partition].share,
            &mut self.pools,
            out.writable,
        );
        out.end.cells.buffers_in_use.set(out.purse.in_use);
        let partition = out.partition;
        self.supply_partition(partition);
        self.reap_out(key);
    }

    pub(super) fn on_broadcast_returned(&mut self, key: Key) {
        let partition = &mut self.partitions[key];
        partition
            .purse
            .on_returned(&partition.share, &mut self.pools, !partition.dropped);
        self.supply_partition(key);
        self.reap_partition(key);
    }

    pub(super) fn release_promise(&mut self, key: Key) {
        let out = &mut self.outs[key];
        let owner = out.partition;
        let partition = &mut self.partitions[owner];
        out.purse.release(&partition.share, &mut self.pools);
        partition.promised -= 1;
        let required = partition.required();
        partition.share.lower_promise(&mut self.pools, required);
        self.supply_partition(owner);
    }

    /// Breaks the channels that were not finished. Finished ones go on to their end.
    pub(crate) fn drop_partition(&mut self, key: Key) {
        self.partitions[key].open = Open::default();
        for member in std::mem::take(&mut self.partitions[key].members) {
            self.abort(member, Ending::Aborted);
        }
        let partition = &mut self.partitions[key];
        partition.dropped = true;
        partition.purse.release(&partition.share, &mut self.pools);
        let required = partition.required();
        partition.share.lower_promise(&mut self.pools, required);
        self.reap_partition(key);
    }

    pub(super) fn reap_partition(&mut self, key: Key) {
        let partition = &self.partitions[key];
        if partition.dropped && partition.ends == 0 && partition.purse.in_use == 0 {
            self.pools.destroy(partition.share.pool);
            self.partitions.remove(key);
            self.registry.remove(key);
        }
    }

    pub(crate) fn set_lag_limit(&mut self, key: Key, limit: Option<Duration>) {
        self.partitions[key].lag_limit = limit;
    }

    /// Offers a write to the partition's channels in turn until one takes it, so that a stalled
    /// consumer does not stop its neighbours. `lightest` starts with the one that has least queued.
    pub(super) fn choose<T>(
        &mut self,
        key: Key,
        lightest: bool,
        mut offer: impl FnMut(&mut Protocol, Key) -> Result<T, Refused>,
    ) -> Result<T, Refused> {
        let partition = self.partitions.get(key).ok_or(Refused::Ended)?;
        let count = partition.members.len();
        let load = |place: &usize| {
            let member = partition.members[place % count];
            let out = &self.outs[member];
            (
                out.backlog.saturating_sub(out.credit()),
                out.queued_bytes + self.opens[member].segment.len() as u64,
            )
        };
        let turns = partition.turn..partition.turn + count;
        let first = if lightest {
            turns.min_by_key(load).unwrap_or(0)
        } else {
            turns.start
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
}
