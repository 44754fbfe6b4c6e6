//! The sending half's invariants, and what the simulator may see of it.

use super::Senders;
use crate::protocol::context::Context;
use crate::protocol::pool::sums::PoolSums;

/// Panics if the counts do not add up. Returns the free segments of the partitions' pools.
pub(crate) fn check_invariants(send: &Senders, cx: &Context) -> usize {
    let mut sums = PoolSums::new();
    for (_, channel) in send.channels.iter() {
        let (name, queue) = (channel.end.name(), &channel.queue);
        assert!(
            channel.credit.is_within_grant(),
            "{name:?} spent credit that it never had"
        );
        assert_eq!(
            queue.len == 0,
            queue.ordered.is_empty(),
            "{name:?} miscounts its queue"
        );
        sums.add(
            channel.partition,
            [channel.quota.reserved.into(), channel.quota.in_use, 0],
        );
    }
    let partitions = send.partitions.iter().map(|(key, partition)| {
        sums.add(
            key,
            [partition.quota.reserved.into(), partition.quota.in_use, 0],
        );
        sums.check(key, cx.pools.counts(partition.pool.id), 0)
    });
    partitions.sum()
}

#[cfg(any(test, fuzzing))]
pub(crate) fn queued(send: &Senders) -> usize {
    send.entries.len()
}

/// How many records, events and barriers the channel has taken, while it takes any.
#[cfg(test)]
pub(crate) fn items_written(send: &Senders, key: crate::store::Key) -> Option<u64> {
    let channel = send.channels.get(key).filter(|channel| channel.writable)?;
    let unflushed = send.opens[key].records
        + send.runs.uncounted_records(key)
        + send.partitions[channel.partition].open.records;
    let events =
        (0..2).map(|class| channel.events_sent[class] + u64::from(channel.events_queued[class]));
    let barriers = u64::from(channel.barriers_written);
    Some(
        channel.items_skipped
            + channel.records_queued
            + u64::from(unflushed)
            + barriers
            + events.sum::<u64>(),
    )
}

/// Whether a sender with no receiver, or at a barrier, holds segments that were not promised to it.
#[cfg(test)]
pub(crate) fn is_ahead_of_its_peer(send: &Senders) -> bool {
    use super::Entry;
    use crate::wire::frame::Form;
    let is_forwarded = |it: &Entry| matches!(it, Entry::Data(data) if data.form == Form::Bare);
    send.channels.iter().any(|(_, it)| {
        let forwards = || send.entries.iter(&it.queue.ordered).any(is_forwarded);
        (!it.end.paired || it.blocked)
            && it.backlog() > 0
            && ((it.backlog(), it.quota.in_use) != (1, 1) || forwards())
    })
}

#[cfg(test)]
pub(crate) fn describe(send: &Senders, cx: &Context) -> String {
    use crate::trace::table;
    let channels = table!("sender", send.channels, it: it.end.name(), it.partition.stamp,
        it.end.paired, it.end.is_open(), it.credit.available(), it.queue.mirror, it.announced_backlog,
        it.queue.len, it.blocked, it.ready, it.quota, it.waits);
    channels
        + &table!("partition", send.partitions, it: it.awaiting_segments.len(), it.open.segment,
        it.quota, cx.pools.counts(it.pool.id))
}

#[cfg(test)]
pub(crate) fn listed(send: &Senders) -> usize {
    let awaiting = send
        .partitions
        .iter()
        .map(|(_, it)| it.awaiting_segments.len());
    send.unflushed.len() + awaiting.sum::<usize>()
}
