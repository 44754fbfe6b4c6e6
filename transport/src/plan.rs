//! The sizing sum: how many segments a topology needs, and whether the arena has them.

use std::time::Duration;

use crate::config::{Config, ConfigError, Settings};
use crate::policy::window::STARTING_FLOATING;

/// The memory that a node's partitions, gates and links need, worked out without mapping any.
///
/// ```
/// use ringweir::{Config, Plan};
///
/// let plan = Plan::new(&Config::default())?.partitions(20, 16).gates(20, 16);
/// assert_eq!(plan.required_segments(), 340 + 800);
/// assert!(plan.fits());
/// # Ok::<(), ringweir::ConfigError>(())
/// ```
///
/// Sums saturate, so a topology too large to count does not fit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Plan {
    settings: Settings,
    partition_segments: u64,
    gate_segments: u64,
    head_segments: u64,
}

impl Plan {
    pub(crate) const HEAD_SEGMENTS_PER_LINK: u64 = 2;

    /// A plan with nothing in it yet.
    ///
    /// # Errors
    /// If a node could not be made from `config`.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            settings: config.resolve()?,
            partition_segments: 0,
            gate_segments: 0,
            head_segments: 0,
        })
    }

    /// Adds `count` partitions of `width` channels each.
    pub fn partitions(mut self, count: u32, width: u32) -> Self {
        add(&mut self.partition_segments, count, u64::from(width) + 1);
        self
    }

    /// Adds `count` gates of `width` channels each.
    pub fn gates(mut self, count: u32, width: u32) -> Self {
        let exclusive = u64::from(width) * u64::from(self.exclusive());
        let each = (exclusive + u64::from(self.floating())).max(1);
        add(&mut self.gate_segments, count, each);
        self
    }

    /// Adds `count` links.
    pub fn links(mut self, count: u32) -> Self {
        add(&mut self.head_segments, count, Self::HEAD_SEGMENTS_PER_LINK);
        self
    }

    /// What the partitions need: a segment for each channel, and one more each.
    pub fn partition_segments(&self) -> u64 {
        self.partition_segments
    }

    /// What the gates need: each channel's exclusive segments, and each gate's floating ones.
    pub fn gate_segments(&self) -> u64 {
        self.gate_segments
    }

    /// What the partitions and gates need together. The links' heads are counted apart.
    pub fn required_segments(&self) -> u64 {
        self.partition_segments.saturating_add(self.gate_segments)
    }

    /// The segments promised to each link for the heads of its batches.
    pub fn head_segments_per_link(&self) -> u64 {
        Self::HEAD_SEGMENTS_PER_LINK
    }

    /// What the links need for their heads.
    pub fn head_segments(&self) -> u64 {
        self.head_segments
    }

    /// The smallest arena that holds everything, heads included.
    ///
    /// This guarantees progress, not speed: windows grow out of what is spare, so give a node two
    /// to three times as much.
    pub fn least_arena_segments(&self) -> u64 {
        self.required_segments().saturating_add(self.head_segments)
    }

    /// Whether the configured arena holds everything.
    pub fn fits(&self) -> bool {
        self.least_arena_segments() <= self.arena_segments()
    }

    /// The size of the configured arena.
    pub fn arena_segments(&self) -> u64 {
        self.settings.arena_segments as u64
    }

    /// The size of a segment.
    pub fn segment_bytes(&self) -> usize {
        self.settings.segment_bytes
    }

    /// The exclusive segments counted for each channel of a gate.
    pub fn exclusive(&self) -> u32 {
        self.settings.exclusive
    }

    /// The floating segments counted for each gate: where they start, if they are automatic.
    pub fn floating(&self) -> u32 {
        self.settings.floating.unwrap_or(STARTING_FLOATING)
    }

    /// The longest that a written record waits. `None` if it waits for a full segment or a flush.
    pub fn buffer_timeout(&self) -> Option<Duration> {
        self.settings.buffer_timeout
    }
}

fn add(segments: &mut u64, count: u32, each: u64) {
    *segments = segments.saturating_add(each.saturating_mul(count.into()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heads_are_apart_from_the_sum_but_must_fit_too() {
        let config = Config::default().arena_bytes(1140 * (32 << 10));
        let exact = Plan::new(&config).unwrap().partitions(20, 16).gates(20, 16);
        assert!(exact.fits());

        let linked = exact.links(3);

        assert_eq!(
            (linked.required_segments(), linked.head_segments()),
            (1140, 6)
        );
        assert!(!linked.fits());
    }

    #[test]
    fn a_gate_with_no_segments_of_its_own_still_needs_one() {
        let config = Config::default().exclusive(0).floating(0);
        assert_eq!(
            Plan::new(&config)
                .unwrap()
                .gates(5, 1000)
                .required_segments(),
            5
        );
    }

    #[test]
    fn a_topology_too_large_to_count_does_not_fit() {
        let plan = Plan::new(&Config::default())
            .unwrap()
            .gates(u32::MAX, u32::MAX)
            .partitions(1, 1)
            .links(1);

        assert_eq!(plan.least_arena_segments(), u64::MAX);
        assert!(!plan.fits());
    }
}
