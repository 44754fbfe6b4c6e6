//! Streams on the core's thread: it opens and accepts them as room allows.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Worker;
use crate::handles::shared::LinkState;
use crate::handles::stream::{Ends, Opening, PREFIX};
use crate::policy::stream_room::{CHANNELS, StreamRoom, channels_needed};
use crate::{Direction, Error, LinkId, OutChannel};

/// No event says that another core has freed memory, so streams that wait are looked at this often.
pub(super) const RETRY: Duration = Duration::from_millis(10);
/// The most streams accepted for one request, ahead of the calls that take them.
const ACCEPT_BATCH: usize = 16;

/// What a core with one link is promised before any channel: two for the link, and one for writers.
const FIXED_SEGMENTS: usize = 3;

/// What the core knows of all its links' streams.
pub(super) struct Streams {
    /// The links with a stream to open or accept. They take turns.
    pub(super) waiting: VecDeque<LinkId>,
    /// The segments promised to the streams of all cores, which share the arena.
    pub(super) held: Arc<AtomicUsize>,
}

pub(super) struct LinkStreams {
    /// The number in the next name. It starts at random, so the two sides pick different names.
    next: u64,
    opening: VecDeque<Opening>,
    /// A new stream's reader and its task, while the reader waits for its segments.
    half_open: Option<(Ends, usize)>,
    /// The writers of the streams that the peer has not accepted, oldest first.
    unanswered: VecDeque<OutChannel>,
    offered: VecDeque<Arc<str>>,
    is_accepting: bool,
    is_listed: bool,
}

impl Default for LinkStreams {
    fn default() -> LinkStreams {
        LinkStreams {
            next: RandomState::new().hash_one(()),
            opening: VecDeque::new(),
            half_open: None,
            unanswered: VecDeque::new(),
            offered: VecDeque::new(),
            is_accepting: false,
            is_listed: false,
        }
    }
}

impl LinkStreams {
    fn waits(&self) -> bool {
        !self.opening.is_empty() || (self.is_accepting && !self.offered.is_empty())
    }
}

impl Worker {
    pub(in crate::handles) fn open_stream(&mut self, id: LinkId, opening: Opening) {
        self.change_streams(id, |streams| {
            // Calls that were given up would pile up behind one that waits for long.
            if streams.opening.len() == streams.opening.capacity() {
                streams.opening.retain(Opening::is_wanted);
                streams.opening.reserve(streams.opening.len());
            }
            streams.opening.push_back(opening);
        });
    }

    pub(in crate::handles) fn accept_streams(&mut self, id: LinkId) {
        self.change_streams(id, |streams| streams.is_accepting = true);
    }

    /// The peer opens its reader first, so the offer of its writer stands for the whole stream.
    pub(super) fn on_stream_offered(&mut self, id: LinkId, direction: Direction, name: Arc<str>) {
        if direction == Direction::In {
            self.change_streams(id, |streams| streams.offered.push_back(name));
        }
    }

    /// One end of a stream's channel has been opened, or has ended.
    pub(super) fn count_stream_end(&self, end: Direction, is_open: bool) {
        match is_open {
            true => self
                .streams
                .held
                .fetch_add(self.stream_promise(end), Relaxed),
            false => self
                .streams
                .held
                .fetch_sub(self.stream_promise(end), Relaxed),
        };
    }

    fn stream_promise(&self, end: Direction) -> usize {
        match end {
            Direction::Out => 1,
            Direction::In => (self.core.settings().exclusive as usize).max(1),
        }
    }

    /// Does nothing once the link is over, or this side has begun to close it.
    fn change_streams(&mut self, id: LinkId, change: impl FnOnce(&mut LinkStreams)) {
        let Some(link) = self.links.get_mut(&id).filter(|link| link.is_open()) else {
            return;
        };
        let streams = link.streams.get_or_insert_default();
        change(streams);
        if streams.waits() && !mem::replace(&mut streams.is_listed, true) {
            self.streams.waiting.push_back(id);
        }
    }

    /// Opens and accepts what there is room for. Returns whether there was any.
    pub(super) fn serve_streams(&mut self) -> bool {
        let mut any = false;
        for _ in 0..self.streams.waiting.len() {
            let Some(id) = self.streams.waiting.pop_front() else {
                break;
            };
            let Some(link) = self.links.get_mut(&id) else {
                continue;
            };
            let (state, Some(mut streams)) = (link.state.clone(), link.streams.take()) else {
                continue;
            };
            any |= self.accept_some(&state, &mut streams) | self.open_some(&state, &mut streams);
            streams.is_listed = streams.waits();
            self.streams.waiting.extend(streams.is_listed.then_some(id));
            if let Some(link) = self.links.get_mut(&id) {
                link.streams = Some(streams);
            }
            // The next link has the first turn once there is room again.
            if !self.stream_room().admits(Direction::In) {
                break;
            }
        }
        any
    }

    fn stream_room(&self) -> StreamRoom {
        let arena = self.core.arena();
        StreamRoom {
            per_stream: self.stream_promise(Direction::In) + self.stream_promise(Direction::Out),
            held: self.streams.held.load(Relaxed),
            unpromised: arena.segments().saturating_sub(arena.promised()),
            free: arena.free(),
        }
    }

    /// Also true if there never will be room, so that the attempt fails and says why.
    fn has_stream_room(&self, id: LinkId, direction: Direction) -> bool {
        let (room, settings) = (self.stream_room(), self.core.settings());
        let limit = settings.limits.channels_per_link;
        let never = limit < CHANNELS || settings.arena_segments < room.per_stream + FIXED_SEGMENTS;
        let channels = channels_needed(direction, limit);
        never || (room.admits(direction) && id.spare_channels(&self.core) >= channels)
    }

    fn accept_some(&mut self, link: &LinkState, streams: &mut LinkStreams) -> bool {
        let mut accepted = Vec::new();
        while streams.is_accepting
            && accepted.len() < ACCEPT_BATCH
            && self.has_stream_room(link.id, Direction::In)
            && let Some(name) = streams.offered.pop_front()
        {
            // The user may have taken it by name.
            if !link.id.is_offered(&self.core, Direction::In, &name) {
                continue;
            }
            match self.answer_stream(link, name.clone()) {
                Ok(ends) => accepted.push(ends),
                Err(error) => {
                    tracing::info!(?name, %error, "stream refused");
                    drop(self.core.refuse_offer(link.id, &name));
                    drop(self.core.refuse_request(link.id, &name));
                }
            }
        }
        let any = !accepted.is_empty();
        if any {
            streams.is_accepting = false;
            link.streams.update(|shared| {
                shared.ready.extend(accepted);
                shared.asked = false;
            });
        }
        any
    }

    fn answer_stream(&mut self, link: &LinkState, name: Arc<str>) -> Result<Ends, Error> {
        let (mut ends, _) = self.stream_reader(link, name)?;
        let has_left = !link.id.is_offered(&self.core, Direction::Out, &ends.name);
        ends.outbox = Some(self.add_writer(link, ends.name.clone(), has_left)?);
        Ok(ends)
    }

    fn stream_reader(&mut self, link: &LinkState, name: Arc<str>) -> Result<(Ends, usize), Error> {
        let index = self.readers.vacant_key();
        let (inbox, _) = self.reader(link, name.clone())?;
        let (inbox, outbox) = (Some(inbox), None);
        Ok((
            Ends {
                name,
                inbox,
                outbox,
            },
            index,
        ))
    }

    fn open_some(&mut self, link: &LinkState, streams: &mut LinkStreams) -> bool {
        let mut any = false;
        while let Some(opening) = streams.opening.pop_front() {
            if !opening.is_wanted() {
                continue;
            }
            match self.open_one(link, streams).transpose() {
                Some(result) => opening.reply(result),
                None => {
                    streams.opening.push_front(opening);
                    return any;
                }
            }
            any = true;
        }
        streams.half_open = None;
        any
    }

    /// Returns `None` if the stream must wait.
    fn open_one(
        &mut self,
        link: &LinkState,
        streams: &mut LinkStreams,
    ) -> Result<Option<Ends>, Error> {
        let (mut ends, reader) = match streams.half_open.take() {
            Some(half) if self.has_writer_room(link.id) => half,
            // Something else has taken the room since the reader was opened.
            Some(half) => {
                streams.half_open = Some(half);
                return Ok(None);
            }
            None if self.may_open(link.id, streams) => {
                streams.next = streams.next.wrapping_add(1);
                self.stream_reader(link, format!("{PREFIX}{:x}", streams.next).into())?
            }
            None => return Ok(None),
        };
        // While the reader has no outcome, its task is there.
        if let Some(outcome) = ends.inbox.as_ref().and_then(|inbox| inbox.outcome.get()) {
            outcome.clone()?;
        } else if self.readers[reader].gate.is_undeclared(&self.core) {
            streams.half_open = Some((ends, reader));
            return Ok(None);
        }
        let index = self.writers.vacant_key();
        ends.outbox = Some(self.add_writer(link, ends.name.clone(), false)?);
        streams.unanswered.push_back(self.writers[index].channel);
        Ok(Some(ends))
    }

    fn has_writer_room(&self, id: LinkId) -> bool {
        self.stream_room().unpromised > 0 && id.spare_channels(&self.core) > 0
    }

    fn may_open(&self, id: LinkId, streams: &mut LinkStreams) -> bool {
        let limits = &self.core.settings().limits;
        let channels = limits.channels_per_link.min(limits.undeclared_channels);
        let backlog = self.stream_room().backlog(channels);
        if streams.unanswered.len() >= backlog {
            (streams.unanswered).retain(|channel| channel.is_unanswered(&self.core));
        }
        streams.unanswered.len() < backlog && self.has_stream_room(id, Direction::Out)
    }
}
