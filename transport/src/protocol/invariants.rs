//! The design's invariants, as far as one core can check them.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::Protocol;
use crate::store::Key;

thread_local! {
    /// The sums for each pool. The table is kept, so that a debug build allocates no more than
    /// a release build does.
    static SUMS: Cell<FxHashMap<Key, [usize; 3]>> = Cell::default();
}

impl Protocol {
    /// How much `check_invariants` has to look at.
    pub(crate) fn size(&self) -> usize {
        self.links.len() + self.outs.len() + self.ins.len()
    }

    /// Panics if the counts do not add up.
    pub(crate) fn check_invariants(&self) {
        let mut taken = SUMS.take();
        taken.clear();
        let mut count = |pool: Key, more: [u32; 3]| {
            for (sum, more) in taken.entry(pool).or_default().iter_mut().zip(more) {
                *sum += more as usize;
            }
        };
        for (_, channel) in self.ins.iter() {
            let name = channel.end.name();
            assert!(
                channel.used + channel.returned <= channel.granted,
                "{name:?} spent credit that it never had"
            );
            assert!(
                channel.outstanding() <= channel.aside,
                "{name:?} has credit that no segment backs"
            );
            if channel.end.is_open() && !channel.end.is_undeclared() {
                assert!(
                    channel.held() >= self.settings.exclusive,
                    "{name:?} lost an exclusive segment"
                );
                assert!(
                    channel.held() <= self.settings.max_per_channel.unwrap_or(u32::MAX),
                    "{name:?} is over its cap"
                );
            }
            if channel.end.is_open() && channel.end.paired {
                assert!(
                    channel.aside == channel.outstanding() || channel.lists.grants,
                    "{name:?} has credit that nobody will announce"
                );
                assert!(
                    channel.backlog == 0 || channel.held() > 0 || channel.lists.waiters,
                    "{name:?} needs a segment and is not in line for one"
                );
            }
            assert!(
                channel.inbox.is_empty() || channel.paused || channel.lists.ready,
                "{name:?} has something that its gate will not read"
            );
            count(
                channel.gate,
                [channel.aside, channel.in_use, channel.shared],
            );
        }
        for (_, out) in self.outs.iter() {
            let name = out.end.name();
            assert!(
                out.used + out.returned <= out.grant.segments,
                "{name:?} spent credit that it never had"
            );
            assert_eq!(
                out.entries == 0,
                out.queue.is_empty(),
                "{name:?} miscounts its queue"
            );
            count(
                out.partition,
                [out.purse.reserved.into(), out.purse.in_use, 0],
            );
        }
        for (key, partition) in self.partitions.iter() {
            count(
                key,
                [partition.purse.reserved.into(), partition.purse.in_use, 0],
            );
        }
        let gates = self
            .gates
            .iter()
            .map(|(key, gate)| (key, gate.share.pool, gate.shared));
        let partitions = self
            .partitions
            .iter()
            .map(|(key, partition)| (key, partition.share.pool, 0));
        let mut stocked = 0;
        for (key, pool, shared) in gates.chain(partitions) {
            let counts = self.pools.counts(pool);
            stocked += counts.idle + counts.reserved;
            let expected = taken.get(&key).copied().unwrap_or_default();
            assert_eq!(
                [counts.reserved, counts.in_use, shared as usize],
                expected,
                "a pool and its channels disagree"
            );
        }
        SUMS.set(taken);
        let heads = self
            .links
            .iter()
            .map(|(_, link)| self.pools.counts(link.pool));
        let links: usize = heads.map(|counts| counts.idle + counts.reserved).sum();
        assert_eq!(
            self.pools.stocked(),
            stocked + links,
            "the pools and their stock disagree"
        );
    }
}
