//! Links on the core's thread: how they come up, what their peers offer, and how they close.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Host;
use crate::handles::Offer;
use crate::handles::crossing::{LinkState, Peer};
use crate::handles::watch::Watch;
use crate::{Core, Direction, Error, ErrorKind, LinkId};

/// The most links that wait to be accepted, those that are over included.
const BACKLOG: usize = 4096;
const OWN_LINK: &str = "the link is this core's";

pub(super) struct HostedLink {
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

impl Drop for HostedLink {
    fn drop(&mut self) {
        self.state.news.update(|news| {
            news.offers.clear();
            news.outcome
                .get_or_insert_with(|| Err(self.state.door.failure()));
        });
    }
}

impl Host {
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

    /// Gives the reason why a link is over, which the core has forgotten.
    pub(super) fn check_alive(&self, link: &LinkState) -> Result<(), Error> {
        if self.links.contains_key(&link.id) {
            return Ok(());
        }
        let outcome = link.news.update(|news| news.outcome.clone());
        Err(outcome.and_then(Result::err).unwrap_or_else(|| {
            Error::new(ErrorKind::LinkClosed, "the link was closed. Connect again")
        }))
    }

    fn add_link(&mut self, id: LinkId) -> Arc<LinkState> {
        let state = Arc::new(LinkState {
            id,
            door: self.door(),
            peer: OnceLock::new(),
            news: Watch::default(),
        });
        let hosted = HostedLink {
            state: state.clone(),
            stage: Stage::Open,
        };
        self.links.insert(id, hosted);
        state
    }

    pub(super) fn on_up(&mut self, id: LinkId) {
        if let Some(HostedLink { state, .. }) = self.links.get(&id) {
            state.peer.get_or_init(|| Peer {
                address: self.core.peer_address(id),
                core: self.core.peer_core(id),
                identity: self.core.peer_identity(id).cloned(),
            });
            state.news.update(|_| ());
        }
    }

    pub(super) fn on_accepted(&mut self, id: LinkId) {
        if self.stopping {
            return self.abort(id, "the node is shutting down");
        }
        let state = self.add_link(id);
        self.on_up(id);
        let queued = self
            .presence
            .news
            .update(|news| (news.accepted.len() < BACKLOG).then(|| news.accepted.push_back(state)));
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
            self.presence.news.update(|news| {
                news.loss.get_or_insert_with(|| error.clone());
            });
        }
        link.state.news.update(|news| news.outcome = Some(result));
    }

    pub(super) fn on_offer(&mut self, id: LinkId, direction: Direction, name: Arc<str>) {
        let protocol = self.core.protocol();
        let stands = |offer: &Offer| protocol.is_on_offer(id.key, offer.direction, &offer.name);
        let offer = Offer { name, direction };
        let Some(link) = self.links.get(&id).filter(|_| stands(&offer)) else {
            return;
        };
        link.state.news.update(|news| {
            // A peer may withdraw offers and make new ones without end, while nobody looks.
            if news.offers.len() >= 2 * protocol.settings.limits.undeclared_channels {
                let mut seen = HashSet::new();
                news.offers
                    .retain(|offer| stands(offer) && seen.insert(offer.clone()));
            }
            news.offers.push_back(offer);
        });
    }

    /// A channel that was opened by name is no longer news.
    pub(super) fn forget_if_answered(&mut self, id: LinkId, direction: Direction, name: &str) {
        if !self.core.protocol().is_on_offer(id.key, direction, name)
            && let Some(link) = self.links.get(&id)
        {
            link.state.news.update(|news| {
                news.offers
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
            self.go_on_closing(id);
        }
    }

    pub(super) fn go_on_closing(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        if !matches!(link.stage, Stage::Draining { .. }) {
            return;
        }
        let mut is_held_up = false;
        for (_, outlet) in self.outlets.iter_mut().filter(|(_, out)| out.link == id) {
            // Its bell may be queued behind that of a thread which was descheduled while it rang.
            outlet.serve(&mut self.core);
            is_held_up |= outlet.is_held_up();
        }
        if is_held_up {
            self.schedule_sweep();
        } else {
            link.stage = Stage::Closing;
            self.core.close(id).expect(OWN_LINK);
        }
    }

    /// Closes every link, and gives them `patience` if that is less than their own timeout.
    pub(in crate::handles) fn stop(&mut self, patience: Option<Duration>) {
        self.stopping = true;
        if let Some(patience) = patience {
            self.deadline = Some(Instant::now() + patience);
            self.schedule_sweep();
        }
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            self.close(id);
        }
    }

    /// Gives whether any link may still be late.
    pub(super) fn give_up_on_late_links(&mut self) -> bool {
        let (now, timeout) = (Instant::now(), self.core.protocol().settings.close_timeout);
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
            self.core.protocol().fail_link(id.key, error);
        }
        waits
    }
}
