//! A link's runs that are closed and not yet in its log, and the segments that runs use.

use std::collections::VecDeque;

use ringweir_engine::{Need, Pools, Segment};

use super::replay_log::Logged;
use crate::policy::read_ahead::ReadAhead;
use crate::policy::run_bypass::RunBypass;
use crate::protocol::pool::{LocalPool, Owner, Tag};
use crate::store::Key;

#[derive(Default)]
pub(crate) struct Runs {
    /// Both ends know runs.
    pub(crate) enabled: bool,
    /// Runs, and the events that were written between them.
    pub(crate) closed: VecDeque<Logged>,
    /// The open run is in the list of those that wait for the buffer timeout.
    pub(crate) listed: bool,
    /// The open run has been flushed, and leaves with the next batch.
    pub(crate) flushed: bool,
    /// A channel that has records in them now has priority, so they go ahead of it.
    pub(crate) go_first: bool,
    pub(crate) read_ahead: ReadAhead,
    pub(crate) bypass: RunBypass,
    /// Over shared memory: the segment that runs, or their outlines, are copied to as they arrive.
    pub(crate) landing: Segment,
    /// It is promised nothing, since a link works without it, if more slowly.
    pub(crate) pool: Option<LocalPool>,
}

impl Runs {
    #[inline]
    pub(crate) fn are_waiting(&self) -> bool {
        self.flushed || !self.closed.is_empty()
    }

    /// A segment to write runs to or to read them into, if the arena can spare one.
    pub(crate) fn borrow(
        &mut self,
        link: Key,
        pools: &mut Pools,
        ceiling: usize,
    ) -> Option<Segment> {
        let make = || LocalPool::unlisted(pools, ceiling, Owner::Runs(link.index));
        let pool = self.pool.get_or_insert_with(make);
        (pool.reserve_if_spare(pools, Need::Earned)).then(|| pool.take(pools, Tag::Run(link.index)))
    }
}
