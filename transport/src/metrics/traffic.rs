//! Sums over links and channels that do not fall when one of them goes.

use super::cells::Cells;
use super::histogram::Histogram;
use crate::Direction;

/// What a node has carried since it started. A link within the node counts at both of its ends.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Traffic {
    /// Bytes sent, heads included.
    pub bytes_sent: u64,
    /// Bytes received, heads included.
    pub bytes_received: u64,
    /// Records sent.
    pub records_sent: u64,
    /// Records received.
    pub records_received: u64,
    /// Every link's [`flush_latency`](super::LinkMetrics::flush_latency), together.
    pub flush_latency: Histogram,
}

impl Traffic {
    pub(super) fn add(&mut self, cells: &Cells) {
        let add = |total: &mut u64, amount| *total = total.wrapping_add(amount);
        match cells {
            Cells::Link(link) => {
                add(&mut self.bytes_sent, link.bytes_sent.get());
                add(&mut self.bytes_received, link.bytes_received.get());
                self.flush_latency.add(&link.flush_latency);
            }
            Cells::Channel(channel) => match channel.direction {
                Direction::Out => add(&mut self.records_sent, channel.records_out.get()),
                Direction::In => add(&mut self.records_received, channel.records_in.get()),
            },
            Cells::Pool(_) => {}
        }
    }
}
