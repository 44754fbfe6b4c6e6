//! Streams on the core's thread: it opens and accepts them as room allows.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::Worker;
use super::stream_budget::StreamBudget;
use crate::handles::shared::LinkState;
use crate::handles::stream::{Ends, Opening, PREFIX};
use crate::{Core, Direction, Error, LinkId, OutChannel};

/// No event says that another core has freed memory, so streams that wait are looked at this often.
pub(super) const RETRY: Duration = Duration::from_millis(10);
/// The most streams accepted for one request, ahead of the calls that take them.
const ACCEPT_BATCH: usize = 16;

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

    fn may_open(&mut self, core: &Core, budget: &StreamBudget, link: LinkId) -> bool {
        let limits = &core.settings().limits;
        let channels = limits.channels_per_link.min(limits.undeclared_channels);
        let backlog = budget.room(core).backlog(channels);
        if self.unanswered.len() >= backlog {
            (self.unanswered).retain(|channel| channel.is_unanswered(core));
        }
        self.unanswered.len() < backlog && budget.admits(core, link, Direction::Out)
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

    /// Does nothing once the link is over, or this side has begun to close it.
    fn change_streams(&mut self, id: LinkId, change: impl FnOnce(&mut LinkStreams)) {
        let Some(link) = self.links.get_mut(&id).filter(|link| link.is_open()) else {
            return;
        };
        let streams = link.streams.get_or_insert_default();
        change(streams);
        if streams.waits() && !mem::replace(&mut streams.is_listed, true) {
            self.stream_links.push_back(id);
        }
    }

    /// Opens and accepts what there is room for. Returns whether there was any.
    pub(super) fn serve_streams(&mut self) -> bool {
        let mut any = false;
        for _ in 0..self.stream_links.len() {
            let Some(id) = self.stream_links.pop_front() else {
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
            self.stream_links.extend(streams.is_listed.then_some(id));
            if let Some(link) = self.links.get_mut(&id) {
                link.streams = Some(streams);
            }
            // The next link has the first turn once there is room again.
            if !self.stream_budget.room(&self.core).admits(Direction::In) {
                break;
            }
        }
        any
    }

    fn accept_some(&mut self, link: &LinkState, streams: &mut LinkStreams) -> bool {
        let mut accepted = Vec::new();
        while streams.is_accepting
            && accepted.len() < ACCEPT_BATCH
            && self
                .stream_budget
                .admits(&self.core, link.id, Direction::In)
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
            Some(half) if self.stream_budget.admits_writer(&self.core, link.id) => half,
            // Something else has taken the room since the reader was opened.
            Some(half) => {
                streams.half_open = Some(half);
                return Ok(None);
            }
            None if streams.may_open(&self.core, &self.stream_budget, link.id) => {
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
}
