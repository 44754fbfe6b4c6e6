//! How much of the arena borrowing must leave free.
//!
//! A borrowed segment with unread data in it cannot be taken back. So, like a switch that shares
//! its packet memory by a dynamic threshold, the arena lends only against what is still free.

/// Borrowing leaves one segment in this many free, for promises that are yet to be made.
const RESERVE_DIVISOR: usize = 16;

/// A pool may borrow this many times what is free beyond the reserve. A lone pool thus gets 16/17
/// of that, and one that stalls there leaves the rest to the next.
const BORROWED_PER_FREE: usize = 16;

/// Why a segment is wanted, which decides how little may be left free after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// For data that is known to move. It leaves the reserve.
    Earned,
    /// For data that may never be read. It leaves half of the unpromised segments, so that any
    /// number of stalled channels leave a window for those that flow.
    Speculative,
    /// For a part of the pool's own promise, though its other users have borrowed past that. It
    /// may take the last free segment.
    Promised,
}

impl Need {
    /// The needs that borrow, most urgent first. Their numbers index the queues of waiters.
    pub(super) const BORROWING: [Need; 2] = [Need::Earned, Need::Speculative];
}

/// The arena's counts at one moment.
#[derive(Clone, Copy)]
pub(super) struct Threshold {
    pub(super) segments: usize,
    pub(super) unpromised: usize,
    pub(super) free: usize,
}

impl Threshold {
    /// The segments that `need` must leave free.
    #[inline]
    pub(super) fn floor(self, need: Need) -> usize {
        let half = self.unpromised / 2;
        match need {
            // No more than half, or an arena that is nearly promised out would lend nothing.
            Need::Earned => half.min(self.segments / RESERVE_DIVISOR),
            Need::Speculative => half,
            Need::Promised => 0,
        }
    }

    /// Whether a pool that has `borrowed` segments may have one more.
    #[inline]
    pub(super) fn admits(self, need: Need, borrowed: usize) -> bool {
        let beyond_reserve = self.free.saturating_sub(self.floor(Need::Earned));
        self.free > self.floor(need) && borrowed < BORROWED_PER_FREE * beyond_reserve
    }
}
