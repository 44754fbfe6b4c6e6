//! The receiving half's invariants, and what the simulator may see of it.

use super::Receivers;
use crate::protocol::context::Context;
use crate::protocol::pool::sums::PoolSums;

/// Panics if the counts do not add up. Returns the free segments of the gates' pools.
pub(crate) fn check_invariants(recv: &Receivers, cx: &Context) -> usize {
    let mut sums = PoolSums::new();
    for (_, channel) in recv.channels.iter() {
        let (name, end, credit) = (channel.end.name(), &channel.end, &channel.credit);
        assert!(
            credit.is_backed(),
            "{name:?} spent credit that it never had, or that no segment backs"
        );
        if end.is_open() && !end.is_undeclared() {
            let cap = cx.settings.max_per_channel.unwrap_or(u32::MAX);
            assert!(
                credit.held() >= cx.settings.exclusive,
                "{name:?} lost an exclusive segment"
            );
            assert!(credit.held() <= cap, "{name:?} is over its cap");
        }
        if end.is_open() && end.paired {
            assert!(
                credit.unannounced() == 0 || channel.lists.grants,
                "{name:?} has credit that nobody will announce"
            );
            assert!(
                channel.backlog == 0 || credit.held() > 0 || channel.lists.waiters,
                "{name:?} needs a segment and is not in line for one"
            );
        }
        assert!(
            channel.inbox.is_empty() || channel.paused || channel.lists.ready,
            "{name:?} has something that its gate will not read"
        );
        if let Some(reader) = channel.run_id.map(|id| &recv.runs.readers[id as usize]) {
            assert!(
                channel.inbox.is_empty() && !channel.paused
                    || !(reader.in_place || reader.has_queued()),
                "{name:?} could be read out of order"
            );
            assert!(
                reader.has_queued() || reader.sealed.is_empty(),
                "{name:?} holds a segment for nothing"
            );
        }
        sums.add(
            channel.gate,
            [credit.reserved(), credit.in_use(), channel.contested],
        );
    }
    let gates = recv.gates.iter();
    (gates.map(|(key, gate)| sums.check(key, cx.pools.counts(gate.pool.id), gate.contested))).sum()
}

#[cfg(any(test, fuzzing))]
pub(crate) fn queued(recv: &Receivers) -> usize {
    recv.inboxes.len()
        + recv
            .gates
            .iter()
            .map(|(_, gate)| gate.queue.len())
            .sum::<usize>()
}

/// Whether a receiver has left with its credit outstanding, before any sender came.
#[cfg(test)]
pub(crate) fn is_ahead_of_its_peer(recv: &Receivers) -> bool {
    (recv.channels.iter()).any(|(_, it)| !it.end.paired && !it.member && it.credit.reserved() > 0)
}

#[cfg(test)]
pub(crate) fn describe(recv: &Receivers, cx: &Context) -> String {
    use crate::trace::table;
    let channels = table!("receiver", recv.channels, it: it.end.name(), it.gate.stamp, it.end.paired,
        it.end.is_open(), it.member, it.credit, it.backlog, it.blocked, it.recalling, it.inbox.is_empty());
    channels
        + &table!("gate", recv.gates, it: it.awaiting_segments.len(), it.waiters.len(), it.contested,
        cx.pools.counts(it.pool.id))
}

#[cfg(test)]
pub(crate) fn listed(recv: &Receivers) -> usize {
    let gates = recv.gates.iter().map(|(_, it)| it);
    let queues = gates.flat_map(|it| {
        [
            &it.ready,
            &it.urgent,
            &it.awaiting_segments,
            &it.waiters,
            &it.holders,
        ]
    });
    queues.map(|queue| queue.len()).sum()
}
