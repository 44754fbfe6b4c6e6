//! What a node has promised to streams, and whether one more fits.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::policy::stream_room::{CHANNELS, StreamRoom};
use crate::{Core, Direction, LinkId};

/// What a core with one link is promised before any channel: two for the link, and one for writers.
const FIXED_SEGMENTS: usize = 3;

pub(super) struct StreamBudget {
    /// The segments promised to the streams of all cores, which share the arena.
    held: Arc<AtomicUsize>,
    reader_segments: usize,
}

impl StreamBudget {
    pub(super) fn new(core: &Core, held: Arc<AtomicUsize>) -> StreamBudget {
        let reader_segments = (core.settings().exclusive as usize).max(1);
        StreamBudget {
            held,
            reader_segments,
        }
    }

    fn promise(&self, end: Direction) -> usize {
        match end {
            Direction::Out => 1,
            Direction::In => self.reader_segments,
        }
    }

    pub(super) fn on_opened(&self, end: Direction) {
        self.held.fetch_add(self.promise(end), Relaxed);
    }

    pub(super) fn on_ended(&self, end: Direction) {
        self.held.fetch_sub(self.promise(end), Relaxed);
    }

    pub(super) fn room(&self, core: &Core) -> StreamRoom {
        let arena = core.arena();
        StreamRoom {
            per_stream: self.promise(Direction::In) + self.promise(Direction::Out),
            held: self.held.load(Relaxed),
            unpromised: arena.segments().saturating_sub(arena.promised()),
            free: arena.free(),
        }
    }

    /// Whether a stream may be opened (`Out`) or accepted (`In`). Also true if there never will be
    /// room, so that the attempt fails and says why.
    pub(super) fn admits(&self, core: &Core, link: LinkId, direction: Direction) -> bool {
        let (room, settings) = (self.room(core), core.settings());
        let limit = settings.limits.channels_per_link;
        let never = limit < CHANNELS || settings.arena_segments < room.per_stream + FIXED_SEGMENTS;
        let channels = room.channels_needed(direction, limit);
        never || (room.admits(direction) && link.spare_channels(core) >= channels)
    }

    /// Whether a stream whose reader is open can have its writer.
    pub(super) fn admits_writer(&self, core: &Core, link: LinkId) -> bool {
        self.room(core).unpromised > 0 && link.spare_channels(core) > 0
    }
}
