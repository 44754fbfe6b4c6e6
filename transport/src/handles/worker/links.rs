//! Links on the core's thread: how they come up, what their peers offer, and how they close.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Worker;
use crate::handles::Offer;
use crate::handles::shared::{LinkState, Peer};
use crate::handles::watch::Watch;
use crate::{Core, Direction, Error, ErrorKind, LinkId};

/// The most links that wait to be accepted, those that are over included.
const BACKLOG: usize = 4096;
const OWN_LINK: &str = "the link is this core's";

pub(super) struct LinkEntry {
    state: Arc<LinkState>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    /// It is to close, once its channels have taken what their writers sent.
    Draining {
        since: Instant,
    },
    Closing,
}

impl Drop for LinkEntry {
    fn drop(&mut self) {
        self.state.status.update(|status| {
            status.offers.clear();
            status
                .outcome
                .get_or_insert_with(|| Err(self.state.core.failure()));
        });
    }
}

impl Worker {
    pub(in crate::handles) fn listen(
        &mut self,
        addresses: &[SocketAddr],
    ) -> Result<SocketAddr, Error> {
        self.check_running()?;
        self.core.listen(addresses)
    }

    pub(in crate::handles) fn link(
        &mut self,
        connect: impl FnOnce(&mut Core) -> Result<LinkId, Error>,
    ) -> Result<Arc<LinkState>, Error> {
        self.check_running()?;
        let id = connect(&mut self.core)?;
        Ok(self.add_link(id))
    }

    fn check_running(&self) -> Result<(), Error> {
        if self.stopping {
            Err(super::shut_down())
        } else {
            Ok(())
        }
    }

    /// Fails with the reason why a link is over, since the core has forgotten that.
    pub(super) fn check_alive(&self, link: &LinkState) -> Result<(), Error> {
        if self.links.contains_key(&link.id) {
            return Ok(());
        }
        let outcome = link.status.update(|status| status.outcome.clone());
        Err(outcome.and_then(Result::err).unwrap_or_else(|| {
            Error::new(ErrorKind::LinkClosed, "the link was closed. Connect again")
        }))
    }

    fn add_link(&mut self, id: LinkId) -> Arc<LinkState> {
        let state = Arc::new(LinkState {
            id,
            core: self.state(),
            peer: OnceLock::new(),
            status: Watch::default(),
        });
        let entry = LinkEntry {
            state: state.clone(),
            stage: Stage::Open,
        };
        self.links.insert(id, entry);
        state
    }

    pub(super) fn on_up(&mut self, id: LinkId) {
        if let Some(LinkEntry { state, .. }) = self.links.get(&id) {
            state.peer.get_or_init(|| Peer {
                address: self.core.peer_address(id),
                core: self.core.peer_core(id),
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
        let Some(link) = self.links.remove(&id) else {
            return;
        };
        if let Err(error) = &result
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

    pub(super) fn on_offer(&mut self, id: LinkId, direction: Direction, name: Arc<str>) {
        let stands = |offer: &Offer| self.core.is_offered(id, offer.direction, &offer.name);
        let offer = Offer { name, direction };
        let Some(link) = self.links.get(&id).filter(|_| stands(&offer)) else {
            return;
        };
        link.state.status.update(|status| {
            // Prune withdrawn offers, since a peer may make new ones without end while nobody looks.
            if status.offers.len() >= 2 * self.core.settings().limits.undeclared_channels {
                let mut seen = HashSet::new();
                status
                    .offers
                    .retain(|offer| stands(offer) && seen.insert(offer.clone()));
            }
            status.offers.push_back(offer);
        });
    }

    /// Drops the queued offers of a channel that was opened by name.
    pub(super) fn forget_if_answered(&mut self, id: LinkId, direction: Direction, name: &str) {
        if !self.core.is_offered(id, direction, name)
            && let Some(link) = self.links.get(&id)
        {
            link.state.status.update(|status| {
                status
                    .offers
                    .retain(|offer| (offer.direction, offer.name()) != (direction, name));
            });
        }
    }

    pub(in crate::handles) fn refuse(&mut self, id: LinkId, offer: &Offer) {
        match offer.direction {
            Direction::In => self.core.refuse_offer(id, &offer.name),
            Direction::Out => self.core.refuse_request(id, &offer.name),
        }
        .expect(OWN_LINK);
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
            link.stage = Stage::Draining {
                since: Instant::now(),
            };
            self.continue_close(id);
        }
    }

    pub(super) fn continue_close(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        if !matches!(link.stage, Stage::Draining { .. }) {
            return;
        }
        let mut is_blocked = false;
        for (_, writer) in self.writers.iter_mut().filter(|(_, out)| out.link == id) {
            // Serve it now: its notification may be queued behind that of a descheduled thread.
            writer.serve(&mut self.core);
            is_blocked |= writer.is_blocked();
        }
        if is_blocked {
            self.schedule_sweep();
        } else {
            link.stage = Stage::Closing;
            self.core.close(id).expect(OWN_LINK);
        }
    }

    /// Closes every link, within `timeout` if that is less than their own.
    pub(in crate::handles) fn stop(&mut self, timeout: Option<Duration>) {
        self.stopping = true;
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
                    "its node's handles were dropped before the link had closed".to_owned()
                }
                Stage::Draining { since } if now - since >= timeout => format!(
                    "the link did not close within {timeout:?} (ringweir.link.close-timeout): a \
                     channel still had data that its consumer did not take"
                ),
                stage => {
                    waits |= matches!(stage, Stage::Draining { .. });
                    continue;
                }
            };
            let error = Error::new(ErrorKind::LinkClosed, reason);
            self.core.fail_link(id, error);
        }
        waits
    }
}
