//! One local pool. It is only counts: the segments themselves are on its core's cache.

/// Names a pool among the [`Pools`](crate::Pools) that created it, until it is destroyed.
#[derive(Copy, Clone, Eq, PartialEq, Debug, Hash)]
pub struct PoolId {
    pub(super) index: u32,
    pub(super) generation: u32,
}

/// A pool's limits and what it holds, in segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolCounts {
    /// Promised to the pool.
    pub required: usize,
    /// The most it would use.
    pub max: usize,
    /// Its share of the arena as of the last refresh, from `required` to `max`.
    pub size: usize,
    /// Free, and set aside for nothing.
    pub idle: usize,
    /// Free, and set aside so that a `take` cannot fail.
    pub reserved: usize,
    /// Taken, and not yet reported as returned.
    pub in_use: usize,
}

impl PoolCounts {
    #[inline]
    pub(super) fn busy(&self) -> usize {
        self.reserved + self.in_use
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.idle + self.busy()
    }

    #[inline]
    pub(super) fn is_short(&self) -> bool {
        self.held() < self.required
    }

    /// How many it may keep. What is borrowed is due back while another pool waits for its promise.
    #[inline]
    pub(super) fn allowance(&self, is_any_pool_short: bool) -> usize {
        if is_any_pool_short {
            self.required
        } else {
            self.size
        }
    }

    /// The idle segments that it must give up.
    #[inline]
    pub(super) fn excess(&self, is_any_pool_short: bool) -> usize {
        let over = self
            .held()
            .saturating_sub(self.allowance(is_any_pool_short));
        over.min(self.idle)
    }
}

pub(super) struct Pool {
    pub(super) counts: PoolCounts,
    pub(super) generation: u32,
    /// `None` once the pool is destroyed. It is then kept until its segments have returned.
    pub(super) ledger_key: Option<usize>,
}

impl Pool {
    #[inline]
    pub(super) fn is_named_by(&self, id: PoolId) -> bool {
        self.generation == id.generation && self.ledger_key.is_some()
    }
}
