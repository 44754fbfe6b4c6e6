//! Which channels, links and pools get series of their own.
//!
//! Stalled and down ones come first. The rest go by age, not load, so a scrape has the same ones as
//! the last: each change of choice would start new series in the database.

use std::collections::HashSet;

use crate::metrics::{ChannelMetrics, LinkMetrics, Metrics, PoolMetrics};

const MAX_CHANNELS: usize = 256;
const MAX_LINKS: usize = 64;
const MAX_POOLS: usize = 64;

pub(super) struct Selection<'a> {
    pub(super) channels: Vec<&'a ChannelMetrics>,
    pub(super) links: Vec<&'a LinkMetrics>,
    pub(super) pools: Vec<&'a PoolMetrics>,
}

impl Selection<'_> {
    pub(super) fn of(metrics: &Metrics) -> Selection<'_> {
        // An ended channel stays while its records are held, and its name may be in use again by
        // then. Two series with the same labels would spoil the scrape, so the newer one has them.
        let mut names = HashSet::new();
        let newest_first = metrics.channels.iter().rev();
        let mut channels: Vec<_> = newest_first
            .filter(|channel| names.insert((channel.link, channel.direction, &channel.name)))
            .collect();
        channels.reverse();
        channels.sort_by_key(|channel| (channel.stall.is_none(), channel.bytes == 0));
        channels.truncate(MAX_CHANNELS);

        let stalled = channels.iter().filter(|channel| channel.stall.is_some());
        let stalled_links: HashSet<_> = stalled.map(|channel| channel.link).collect();
        let mut links: Vec<_> = metrics.links.iter().collect();
        links.sort_by_key(|link| (!stalled_links.contains(&link.number), link.up));
        links.truncate(MAX_LINKS);

        Selection {
            channels,
            links,
            pools: metrics.pools.iter().take(MAX_POOLS).collect(),
        }
    }
}
