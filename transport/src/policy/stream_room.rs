//! When one more stream fits a node, and how many a link may have that its peer has not accepted.
//!
//! Streams come in any number, so they must leave room for links, for named channels and for
//! borrowing. And an open stream ends only once it has been accepted, so those that are opened must
//! leave room for those that are accepted, or two nodes that call each other would deadlock.

use crate::Direction;

/// Streams that are opened leave a third as much as they hold, and those that are accepted a
/// seventh. So they take 3/4 and 7/8 of what nothing else was promised.
const HELD_PER_SPARE_OUT: usize = 3;
const HELD_PER_SPARE_IN: usize = 7;
/// A peer that accepts nothing ties up one part in this many of the room and of each limit.
const BACKLOG_DIVISOR: usize = 8;
const MAX_BACKLOG: usize = 128;
/// A stream has a channel each way.
pub(crate) const CHANNELS: usize = 2;

/// Counts of segments.
#[derive(Clone, Copy)]
pub(crate) struct StreamRoom {
    pub(crate) per_stream: usize,
    /// Promised to the node's streams.
    pub(crate) held: usize,
    pub(crate) unpromised: usize,
    pub(crate) free: usize,
}

impl StreamRoom {
    /// Whether a stream may be opened (`Out`) or accepted (`In`).
    ///
    /// Its segments must be free now, since a channel that waits for them can time out. The first
    /// stream is excused from that, because only a promise calls borrowed segments back.
    pub(crate) fn admits(self, direction: Direction) -> bool {
        let spare = match direction {
            Direction::Out => self.held / HELD_PER_SPARE_OUT,
            Direction::In => self.held / HELD_PER_SPARE_IN,
        };
        self.unpromised >= self.per_stream + spare
            && (self.free >= self.per_stream || self.held == 0)
    }

    /// The spare channels that a link needs for that. Opening leaves room to accept, unless there is
    /// no stream whose end could make it, or the link's `limit` allows only one.
    pub(crate) fn channels_needed(self, direction: Direction, limit: usize) -> usize {
        match direction {
            Direction::Out if self.held > 0 && limit >= 2 * CHANNELS => 2 * CHANNELS,
            _ => CHANNELS,
        }
    }

    /// `channels` is the lower of the link's limits on all its channels and on undeclared ones.
    pub(crate) fn backlog(self, channels: usize) -> usize {
        let streams = ((self.held + self.unpromised) / self.per_stream).min(channels / CHANNELS);
        (streams / BACKLOG_DIVISOR).clamp(1, MAX_BACKLOG)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(segments: usize, streams: usize) -> StreamRoom {
        let (held, unpromised) = (3 * streams, segments - 3 * streams);
        StreamRoom {
            per_stream: 3,
            held,
            unpromised,
            free: unpromised,
        }
    }

    #[test]
    fn streams_leave_a_part_of_the_arena_and_opening_stops_first() {
        let most = |direction| (0..).find(|count| !room(2400, *count).admits(direction));
        assert_eq!(
            [Direction::Out, Direction::In].map(most),
            [Some(600), Some(700)]
        );
    }

    #[test]
    fn a_full_backlog_of_opened_streams_leaves_room_to_accept_one() {
        for segments in 6..3000 {
            let backlog = room(segments, 0).backlog(usize::MAX);
            assert!(room(segments, backlog).admits(Direction::In), "{segments}");
        }
    }

    #[test]
    fn only_the_first_stream_may_wait_for_borrowed_segments() {
        let lent_out = |streams| StreamRoom {
            free: 2,
            ..room(100, streams)
        };
        assert!(lent_out(0).admits(Direction::In) && !lent_out(1).admits(Direction::In));
    }

    #[test]
    fn opening_leaves_channels_to_accept_but_the_first_stream_may_take_the_last() {
        let needed = |(streams, limit)| room(100, streams).channels_needed(Direction::Out, limit);
        assert_eq!([(1, 64), (0, 64), (1, 3)].map(needed), [4, 2, 2]);
    }

    #[test]
    fn the_backlog_keeps_within_the_limits_on_channels() {
        let backlogs = [2, 64, usize::MAX].map(|limit| room(100_000, 0).backlog(limit));
        assert_eq!(backlogs, [1, 4, MAX_BACKLOG]);
    }
}
