//! What the simulator may see of a core's insides.

// The fuzz targets use only a part.
#![cfg_attr(not(test), allow(dead_code))]

use std::fmt::Write;

use ringweir_engine::PoolId;

use super::{Outbound, Protocol};
use crate::store::Key;

impl Protocol {
    /// How many records, events and barriers the channel has taken, while it takes any.
    pub(crate) fn items_written(&self, key: Key) -> Option<u64> {
        let out = self.outs.get(key).filter(|out| out.writable)?;
        let uncut = self.opens[key].records + self.partitions[out.partition].open.records;
        let events =
            (0..2).map(|class| out.events_sent[class] + u64::from(out.events_queued[class]));
        Some(
            out.end.cells.records_in.get()
                + u64::from(uncut + u32::from(out.barriers_written))
                + events.sum::<u64>(),
        )
    }

    /// The segments that this core has from the arena, free or not.
    pub(crate) fn segments_held(&self) -> usize {
        self.pools.stocked() + self.pools.in_use()
    }

    pub(crate) fn segments_promised(&self) -> usize {
        let required = |pool: PoolId| self.pools.counts(pool).required;
        let links = self.links.iter().map(|(_, it)| required(it.pool));
        let gates = self.gates.iter().map(|(_, it)| required(it.share.pool));
        let partitions = self
            .partitions
            .iter()
            .map(|(_, it)| required(it.share.pool));
        links.chain(gates).chain(partitions).sum()
    }

    /// The entries of all the queues that a peer can add to.
    pub(crate) fn queued(&self) -> usize {
        let links = self.links.iter().map(|(_, link)| {
            link.control.len()
                + link.grants.len()
                + link.ready[0].len()
                + link.ready[1].len()
                + link.log.unsent()
        });
        links.sum::<usize>() + self.queues.len() + self.inboxes.len() + self.events.len()
    }

    /// Whether an end that waits for its peer holds segments that were not promised to it: a sender
    /// with no receiver or at a barrier, or a receiver that has left with its credit outstanding.
    pub(crate) fn is_ahead_of_its_peer(&self) -> bool {
        let has_borrowed =
            |out: &Outbound| out.backlog > 0 && (out.backlog, out.purse.in_use) != (1, 1);
        self.outs
            .iter()
            .any(|(_, it)| (!it.end.paired || it.blocked) && has_borrowed(it))
            || self
                .ins
                .iter()
                .any(|(_, it)| !it.end.paired && !it.member && it.aside > 0)
    }

    /// The figures that explain a hang, a line for each link, channel and pool.
    pub(crate) fn describe(&self) -> String {
        let mut text = String::new();
        macro_rules! show {
            ($table:ident, $it:ident: $($figure:expr),*) => {
                for (key, $it) in self.$table.iter() {
                    write!(text, "  {} {}:", stringify!($table), key.stamp).unwrap();
                    $(write!(text, " {}={:?}", stringify!($figure).replace("it.", ""), $figure).unwrap();)*
                    text.push('\n');
                }
            };
        }
        show!(links, it: it.up, it.funded, it.open_channels, it.control.len(), it.log.is_empty(),
            it.unsent, it.closing.said_bye, it.closing.heard_bye, self.pools.counts(it.pool));
        show!(outs, it: it.end.name(), it.partition.stamp, it.end.paired, it.end.is_open(), it.credit(),
            it.backlog, it.announced_backlog, it.entries, it.room, it.blocked, it.ready,
            it.purse.reserved, it.purse.in_use, it.waits.queue, it.waits.link, it.waits.segment);
        show!(ins, it: it.end.name(), it.gate.stamp, it.end.paired, it.end.is_open(), it.member,
            it.outstanding(), it.aside, it.in_use, it.backlog, it.blocked, it.recalling,
            it.inbox.is_empty());
        show!(partitions, it: it.unfunded.len(), it.open.segment, it.purse.reserved, it.purse.in_use,
            self.pools.counts(it.share.pool));
        show!(gates, it: it.unfunded.len(), it.waiters.len(), it.shared,
            self.pools.counts(it.share.pool));
        text
    }
}
