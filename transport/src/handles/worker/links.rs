//! Links on the core's thread: how they come up, what their peers offer, and how they close.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::Worker;
use super::streams::LinkStreams;
use crate::handles::Offer;
use crate::handles::losses::Loss;
use crate::handles::offer::Offers;
use crate::handles::shared::{LinkState, Peer};
use crate::handles::stream::PREFIX;
use crate::handles::watch::Watch;
use crate::{Core, Direction, Error, ErrorKind, LinkId};

/// The most links that wait to be accepted, those that are over included.
const BACKLOG: usize = 4096;
const OWN_LINK: &str = "the link is this core's";

pub(super) struct LinkEntry {
    pub(super) state: Arc<LinkState>,
    pub(super) streams: Option<Box<LinkStreams>>,
    stage: Stage,
    /// The indices of its writers' tasks.
    writers: FxHashSet<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    /// It is to close, once its channels have taken what their writers sent.
    Draining {
        since: Instant,
        unflushed_writers: usize,
    },
    Closing,
}

impl LinkEntry {
    pub(super) fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    /// Fails the calls that wait to open a stream, and breaks the streams that the user has not
    /// taken. Nobody might read those, and the close would wait for them.
    fn end_streams(&mut self) {
        self.streams = None;
        drop((self.state.streams).update(|it| std::mem::take(&mut it.ready)));
    }
}

impl Drop for LinkEntry {
    fn drop(&mut self) {
        let outcome = self.state.status.update(|status| {
            status.offers = Offers::default();
            let failure = || Err(self.state.core.failure());
            status.outcome.get_or_insert_with(failure).clone()
        });
        self.state.streams.update(|it| it.outcome = Some(outcome));
    }
}

impl LinkState {
    /// Whether a writer that is opened now would answer a reader that has left.
    pub(super) fn answers_withdrawn(&self, core: &Core, offer: &Offer, peer_wrote: bool) -> bool {
        let stands = |direction| self.id.is_offered(core, direction, &offer.name);
        self.status.update(|status| {
            if peer_wrote {
                // Another sender on offer means that a reader on offer is half of that later duplex.
                status.offers.was_made(offer) && (!stands(Direction::Out) || stands(Direction::In))
            } else {
                status.offers.was_taken(offer) && !stands(Direction::Out)
            }
        })
    }

    pub(super) fn on_answered(&self, core: &Core, offer: &Offer) {
        let stands = self.id.is_offered(core, offer.direction, &offer.name);
        self.status
            .update(|status| status.offers.on_answered(offer, stands));
    }
}

impl Worker {
    pub(in crate::handles) fn running_core(&mut self) -> Result<&mut Core, Error> {
        self.check_running()?;
        Ok(&mut self.core)
    }

    pub(in crate::handles) fn link(
        &mut self,
        connect: impl FnOnce(&mut Core) -> Result<LinkId, Error>,
    ) -> Result<Arc<LinkState>, Error> {
        self.check_running()?;
        let id = connect(&mut self.core)?;
        Ok(self.add_link(id))
    }

    pub(super) fn check_running(&self) -> Result<(), Error> {
        if self.stopping {
            Err(super::shut_down())
        } else {
            Ok(())
        }
    }

    /// Fails unless the link takes new channels. If it is over, that gives the reason, which the core
    /// has forgotten.
    pub(super) fn check_alive(&self, link: &LinkState) -> Result<(), Error> {
        if self.links.get(&link.id).is_some_and(LinkEntry::is_open) {
            return Ok(());
        }
        let outcome = link.status.update(|status| status.outcome.clone());
        Err(outcome.and_then(Result::err).unwrap_or_else(|| {
            Error::new(ErrorKind::LinkClosed, "the link was closed. Connect again")
        }))
    }

    pub(super) fn add_link(&mut self, id: LinkId) -> Arc<LinkState> {
        let state = Arc::new(LinkState {
            id,
            core: self.state().clone(),
            carrier: self.core.link_carrier(id).unwrap_or_default(),
            label: self.core.link_label(id).map(Box::from),
            peer: OnceLock::new(),
            status: Watch::default(),
            streams: Watch::default(),
        });
        let entry = LinkEntry {
            state: state.clone(),
            streams: None,
            stage: Stage::Open,
            writers: FxHashSet::default(),
        };
        self.links.insert(id, entry);
        state
    }

    pub(super) fn on_up(&mut self, id: LinkId) {
        if let Some(LinkEntry { state, .. }) = self.links.get(&id) {
            state.peer.get_or_init(|| Peer {
                address: self.core.peer_address(id),
                core: self.core.peer_core(id),
                process: self.core.peer_process(id),
                identity: self.core.peer_identity(id).cloned(),
            });
            state.status.update(|_| ());
        }
    }

    pub(super) fn on_accepted(&mut self, id: LinkId) {
        if self.stopping {
            return self.abort(id, "the node is shutting down");
        }
        let state = self.add_link(id);
        self.on_up(id);
        let queued = self.exit.status.update(|status| {
            (status.accepted.len() < BACKLOG).then(|| status.accepted.push_back(state))
        });
        if queued.is_none() {
            let reason = format!("{BACKLOG} links wait to be accepted already");
            self.abort(id, &reason);
        }
    }

    pub(super) fn on_closed(&mut self, id: LinkId, result: Result<(), Error>) {
        self.dials.on_closed(id, &result);
        let Some(link) = self.links.remove(&id) else {
            return;
        };
        let losses = link.state.status.update(|status| status.losses.check());
        if let Err(error) = &result.clone().and(losses)
            && self.stopping
            && link.state.peer.get().is_some()
        {
            self.exit.status.update(|status| {
                status.loss.get_or_insert_with(|| error.clone());
            });
        }
        link.state
            .status
            .update(|status| status.outcome = Some(result));
    }

    /// Counts a channel that broke with records unsent, unless its writer has waived that.
    pub(super) fn add_loss(&self, id: LinkId, cause: &Error, loss: &Loss) {
        if let Some(link) = self.links.get(&id) {
            link.state.status.update(|status| {
                if !loss.count() {
                    status.losses.add(cause);
                }
            });
        }
    }

    pub(super) fn on_offer(&mut self, id: LinkId, direction: Direction, name: Arc<str>) {
        if name.starts_with(PREFIX) {
            return self.on_stream_offered(id, direction, name);
        }
        let Some(link) = self.links.get(&id) else {
            return;
        };
        let stands = |offer: &Offer| id.is_offered(&self.core, offer.direction, &offer.name);
        let offer = Offer { name, direction };
        let (limit, is_standing) = (
            self.core.settings().limits.undeclared_channels,
            stands(&offer),
        );
        link.state.status.update(|status| {
            status.offers.prune(limit, stands);
            status.offers.push(offer, is_standing);
        });
    }

    pub(in crate::handles) fn refuse(&mut self, link: &LinkState, offer: &Offer) {
        match offer.direction {
            Direction::In => self.core.refuse_offer(link.id, &offer.name),
            Direction::Out => self.core.refuse_request(link.id, &offer.name),
        }
        .expect(OWN_LINK);
        link.on_answered(&self.core, offer);
    }

    pub(super) fn add_writer_to_link(&mut self, id: LinkId, index: usize) {
        if let Some(link) = self.links.get_mut(&id) {
            link.writers.insert(index);
        }
    }

    pub(super) fn remove_writer_from_link(&mut self, id: LinkId, index: usize) {
        if let Some(link) = self.links.get_mut(&id) {
            link.writers.remove(&index);
        }
    }

    pub(in crate::handles) fn abort(&mut self, id: LinkId, reason: &str) {
        self.core.abort_link(id, reason).expect(OWN_LINK);
    }

    pub(in crate::handles) fn close(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        if link.state.peer.get().is_none() {
            self.abort(id, "the link was given up before it was made");
        } else if link.stage == Stage::Open {
            self.publishers.serve_all(&mut self.core);
            link.end_streams();
            let mut unflushed_writers = 0;
            for &index in &link.writers {
                let writer = &mut self.writers[index];
                writer.stop();
                // Serve it now: its notification may be queued behind that of a descheduled thread.
                writer.serve(&mut self.core);
                self.served.push(index);
                writer.delays_close = !writer.is_flushed();
                unflushed_writers += usize::from(writer.delays_close);
            }
            link.stage = Stage::Draining {
                since: Instant::now(),
                unflushed_writers,
            };
            self.close_if_flushed(id);
        }
    }

    /// A writer that delayed its link's close no longer does.
    pub(super) fn on_writer_flushed(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id)
            && let Stage::Draining {
                unflushed_writers, ..
            } = &mut link.stage
        {
            *unflushed_writers -= 1;
            self.close_if_flushed(id);
        }
    }

    fn close_if_flushed(&mut self, id: LinkId) {
        match self.links.get_mut(&id).map(|link| &mut link.stage) {
            Some(
                stage @ Stage::Draining {
                    unflushed_writers: 0,
                    ..
                },
            ) => {
                *stage = Stage::Closing;
                self.core.close(id).expect(OWN_LINK);
            }
            _ => self.schedule_sweep(),
        }
    }

    /// Closes every link, within `timeout` if that is less than their own.
    pub(in crate::handles) fn stop(&mut self, timeout: Option<Duration>) {
        self.stopping = true;
        self.stop_all_dials();
        self.fail_mesh(super::shut_down());
        if let Some(timeout) = timeout {
            self.deadline = Some(Instant::now() + timeout);
            self.schedule_sweep();
        }
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            self.close(id);
        }
    }

    /// Fails the links whose time to close is up. Returns whether any other is still being timed.
    pub(super) fn expire_closing_links(&mut self) -> bool {
        let (now, timeout) = (Instant::now(), self.core.settings().close_timeout);
        let mut waits = self.deadline.is_some();
        for (&id, link) in &self.links {
            let reason = match link.stage {
                _ if self.deadline.is_some_and(|deadline| deadline <= now) => {
                    id.fail(&mut self.core, Error::exiting());
                    continue;
                }
                Stage::Draining { since, .. } if now - since >= timeout => format!(
                    "the link did not close within {timeout:?} (ringweir.link.close-timeout): a \
                     channel still had data that its consumer did not take"
                ),
                stage => {
                    waits |= matches!(stage, Stage::Draining { .. });
                    continue;
                }
            };
            let error = Error::new(ErrorKind::LinkClosed, reason);
            id.fail(&mut self.core, error);
        }
        waits
    }
}
