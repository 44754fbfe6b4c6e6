//! The checks of a debug build, and what the simulator may see of a core.

use super::{Protocol, recv, send};

/// How much `check_invariants` has to look at.
pub(crate) fn size(Protocol { cx, send, recv }: &Protocol) -> usize {
    cx.links.table().len() + send.channels.len() + recv.channels.len()
}

/// Panics if the counts do not add up.
pub(crate) fn check_invariants(Protocol { cx, send, recv }: &Protocol) {
    let links = cx
        .links
        .table()
        .iter()
        .map(|(_, it)| cx.pools.counts(it.pool));
    let runs = cx
        .links
        .table()
        .iter()
        .filter_map(|(_, it)| it.runs.pool.as_ref());
    let links = links.chain(runs.map(|pool| cx.pools.counts(pool.id)));
    let free = links
        .map(|counts| counts.idle + counts.reserved)
        .sum::<usize>()
        + send::inspect::check_invariants(send, cx)
        + recv::inspect::check_invariants(recv, cx);
    assert_eq!(
        cx.pools.stocked(),
        free,
        "the pools and their stock disagree"
    );
}

/// The entries of all the queues that a peer can add to.
#[cfg(any(test, fuzzing))]
pub(crate) fn queued(Protocol { cx, send, recv }: &Protocol) -> usize {
    let links = cx.links.table().iter().map(|(_, link)| {
        let ready = link.grants.channels.len() + link.scheduler.ready_channels();
        link.control.len() + ready + link.log.unsent()
    });
    links.sum::<usize>()
        + send::inspect::queued(send)
        + recv::inspect::queued(recv)
        + cx.events.len()
}

/// The segments that this core has from the arena, free or not.
#[cfg(any(test, fuzzing))]
pub(crate) fn segments_held(Protocol { cx, .. }: &Protocol) -> usize {
    cx.pools.stocked() + cx.pools.in_use()
}

#[cfg(any(test, fuzzing))]
pub(crate) fn segments_promised(Protocol { cx, send, recv }: &Protocol) -> usize {
    let links = cx.links.table().iter().map(|(_, it)| it.pool);
    let partitions = send.partitions.iter().map(|(_, it)| it.pool.id);
    let pools = links
        .chain(partitions)
        .chain(recv.gates.iter().map(|(_, it)| it.pool.id));
    pools.map(|pool| cx.pools.counts(pool).required).sum()
}

#[cfg(test)]
pub(crate) use send::inspect::items_written;

/// Whether an end that waits for its peer holds segments that were not promised to it.
#[cfg(test)]
pub(crate) fn is_ahead_of_its_peer(Protocol { send, recv, .. }: &Protocol) -> bool {
    send::inspect::is_ahead_of_its_peer(send) || recv::inspect::is_ahead_of_its_peer(recv)
}

/// The figures that explain a hang, a line for each link, channel and pool.
#[cfg(test)]
pub(crate) fn describe(Protocol { cx, send, recv }: &Protocol) -> String {
    let links = crate::trace::table!("link", cx.links.table(), it: it.up, it.has_segments,
        it.open_channels, it.control.len(), it.log.is_empty(), it.scheduler.unsent,
        it.closing.said_bye, it.closing.heard_bye, cx.pools.counts(it.pool));
    links + &send::inspect::describe(send, cx) + &recv::inspect::describe(recv, cx)
}

/// The entries of the lists in which channels wait for a reader, a segment or a flush.
#[cfg(test)]
pub(crate) fn listed(Protocol { send, recv, .. }: &Protocol) -> usize {
    send::inspect::listed(send) + recv::inspect::listed(recv)
}
