//! A mesh on its way. It never waits: its caller polls the core, and passes it the events.

use super::{Mesh, MeshPlan};
use crate::policy::redial::Redial;
use crate::time::Time;
use crate::{Address, Core, Error, ErrorKind, Event, LinkId};

const NAMED_NODES: usize = 10;
const OWN_LINK: &str = "the link is this core's";

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has no link. If this node is the one to dial, it does so at that time.
    Missing(Time),
    Dialling(LinkId),
    Up(LinkId),
}

struct Peer {
    state: State,
    redial: Redial,
    /// Why its last link ended.
    failure: Option<Error>,
}

impl Peer {
    fn link(&self) -> Option<LinkId> {
        match self.state {
            State::Missing(_) => None,
            State::Dialling(link) | State::Up(link) => Some(link),
        }
    }
}

pub(crate) struct Forming {
    plan: MeshPlan,
    /// By index. This node's own stays missing.
    peers: Vec<Peer>,
    deadline: Time,
    /// The listener that was made for the mesh.
    listener: Option<Address>,
    /// Links that were given up, of which the user is to hear nothing.
    discarded: Vec<LinkId>,
    /// Links whose `Accepted` the user had taken, and the `Closed` events that it is therefore owed.
    known: Vec<LinkId>,
    owed: Vec<Event>,
    /// How the last node that was turned away differed.
    mismatch: Option<String>,
}

impl Forming {
    pub(crate) fn start(core: &mut Core, plan: MeshPlan) -> Result<Forming, Error> {
        core.protocol.cx.check_process()?;
        let is_own = |bound: &Address| plan.own.iter().any(|own| own.shares_port(bound));
        let listener = match core.listeners.iter().any(is_own) {
            true => None,
            false => Some(core.listen_on_any(&plan.own)?),
        };
        let now = core.refresh().cx.now;
        let missing = |_| Peer {
            state: State::Missing(now),
            redial: Redial::new(now),
            failure: None,
        };
        Ok(Forming {
            peers: plan.names.iter().map(missing).collect(),
            deadline: now + plan.timeout,
            plan,
            listener,
            discarded: Vec::new(),
            known: Vec::new(),
            owed: Vec::new(),
            mismatch: None,
        })
    }

    fn place(&self, link: LinkId) -> Option<usize> {
        self.peers.iter().position(|peer| peer.link() == Some(link))
    }

    /// Whether the event is the mesh's, and not the user's. A clean close is the user's, since it
    /// only says that a peer has done its work already.
    pub(crate) fn wants(&self, core: &Core, event: &Event) -> bool {
        match *event {
            Event::Accepted { link } => {
                (core.link_label(link)).is_some_and(|label| self.plan.dialler(label).is_some())
            }
            Event::Connected { link }
            | Event::Closed {
                link,
                result: Err(_),
            } => self.place(link).is_some() || self.discarded.contains(&link),
            _ => false,
        }
    }

    /// Takes an event that it [`wants`](Self::wants).
    pub(crate) fn on_event(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Accepted { link } => self.on_accepted(core, link),
            Event::Connected { link } => {
                if let Some(place) = self.place(link) {
                    self.peers[place].state = State::Up(link);
                }
            }
            Event::Closed { link, result } => {
                if let Some(place) = self.place(link) {
                    let peer = &mut self.peers[place];
                    peer.state = State::Missing(peer.redial.on_end(core.protocol.cx.now, 0));
                    peer.failure = result.clone().err();
                }
                if self.known.contains(&link) {
                    self.owed.push(Event::Closed { link, result });
                }
                self.discarded.retain(|other| *other != link);
                core.protocol.cx.events.remove_link(link);
            }
            _ => {}
        }
    }

    /// A node's second link replaces its first, since it dials again only after a restart or a loss.
    fn on_accepted(&mut self, core: &mut Core, link: LinkId) {
        match core
            .link_label(link)
            .and_then(|label| self.plan.dialler(label))
        {
            Some(Ok(from)) => {
                if let Some(old) = self.peers[from].link().filter(|old| *old != link) {
                    let reason = format!("another link came from node {from} of the mesh");
                    self.discard(core, old, &reason);
                }
                self.peers[from].state = State::Up(link);
            }
            Some(Err(mismatch)) => {
                self.discard(core, link, &mismatch);
                self.mismatch = Some(mismatch);
            }
            None => {}
        }
    }

    fn discard(&mut self, core: &mut Core, link: LinkId, reason: &str) {
        core.abort_link(link, reason).expect(OWN_LINK);
        self.discarded.push(link);
    }

    /// Takes a link that was accepted before the start, if it is the mesh's.
    pub(super) fn adopt(&mut self, core: &mut Core, link: LinkId) {
        let is_its = |event: &Event| matches!(event, Event::Accepted { link: it } if *it == link);
        if !core.protocol.cx.events.iter().any(is_its) {
            self.known.push(link);
        }
        self.on_accepted(core, link);
    }

    /// Leaves the user the events of the links that it knows, and none of the others that ended.
    pub(super) fn settle_events(self, core: &mut Core) {
        let events = &mut core.protocol.cx.events;
        let unknown = self.discarded.iter().filter(|it| !self.known.contains(it));
        unknown.for_each(|link| events.remove_link(*link));
        self.owed.into_iter().for_each(|event| events.push(event));
    }

    /// Dials those that are due, and returns the mesh if it is complete. After an error, call
    /// [`abandon`](Self::abandon).
    pub(crate) fn advance(&mut self, core: &mut Core) -> Result<Option<Mesh>, Error> {
        let now = core.refresh().cx.now;
        if self.missing(core).next().is_none() {
            let (there, back) = link_to_itself(core)?;
            let with = |own| Vec::from_iter(self.peers.iter().map(|it| it.link().unwrap_or(own)));
            return Ok(Some(Mesh {
                outgoing: with(there),
                incoming: with(back),
            }));
        }
        if now >= self.deadline {
            return Err(self.timeout(core));
        }
        for (peer, dial) in self.peers.iter_mut().zip(&self.plan.dials) {
            if matches!(peer.state, State::Missing(due) if due <= now) {
                peer.state = State::Dialling(core.connect(dial.clone())?);
                peer.redial.on_start(now);
            }
        }
        Ok(None)
    }

    pub(super) fn next_deadline(&self) -> Time {
        let dialled = self.peers[..self.plan.index].iter();
        dialled.fold(self.deadline, |next, peer| match peer.state {
            State::Missing(due) => next.min(due),
            _ => next,
        })
    }

    /// Breaks the links so far, so that their peers hear who is missing, and stops listening.
    pub(crate) fn abandon(&mut self, core: &mut Core, error: &Error) {
        for link in Vec::from_iter(self.peers.iter().filter_map(Peer::link)) {
            self.discard(core, link, error.text_for_peer());
        }
        if let Some(address) = self.listener.take() {
            // It fails only if the user has stopped it already.
            _ = core.stop_listening(address);
        }
        // The caller may well exit next. If this fails, the peers find out by their deadlines.
        _ = core.flush();
    }

    /// A link that waits to resume does not count, since its node may be about to start over.
    fn missing(&self, core: &Core) -> impl Iterator<Item = (usize, &Peer)> {
        self.peers
            .iter()
            .enumerate()
            .filter(|(at, peer)| match peer.state {
                State::Up(link) => core.protocol.cx.links.is_down(link.key),
                _ => *at != self.plan.index,
            })
    }

    fn timeout(&self, core: &Core) -> Error {
        let (count, timeout) = (self.peers.len(), self.plan.timeout);
        let mut missing = Vec::from_iter(self.missing(core).take(NAMED_NODES).map(|(at, peer)| {
            let cause = match &peer.failure {
                Some(error) => error.to_string(),
                None if matches!(peer.state, State::Up(_)) => "its connection was lost".to_owned(),
                None if at < self.plan.index => "it does not answer".to_owned(),
                None => "it has not dialled".to_owned(),
            };
            format!("node {at} at {} ({cause})", self.plan.names[at])
        }));
        let others = self.missing(core).count() - missing.len();
        missing.extend((others > 0).then(|| format!("{others} more")));
        let mismatch = self.mismatch.as_ref();
        let message = format!(
            "the mesh of {count} nodes was not complete within {timeout:?}. Missing: {}{}. Start \
             every node, with the same addresses in the same order",
            missing.join(", "),
            mismatch.map_or(String::new(), |it| format!(". Turned away: {it}")),
        );
        Error::new(ErrorKind::Unreachable, message)
    }
}

/// Returns both ends. The core reads its mail at once, so its newest link from itself is the second.
fn link_to_itself(core: &mut Core) -> Result<(LinkId, LinkId), Error> {
    let there = core.connect_local(core.index())?;
    core.connections.on_wake(&mut core.protocol, &core.slots);
    let back = (core.protocol.cx.events.iter().rev()).find_map(|event| match event {
        Event::Accepted { link } if core.peer_core(*link) == Some(core.index()) => Some(Ok(*link)),
        Event::Closed { link, result } if *link == there => result.clone().err().map(Err),
        _ => None,
    });
    core.protocol.cx.events.remove_link(there);
    let back = back.expect("a link within a node is accepted or refused on arrival")?;
    core.protocol.cx.events.remove_link(back);
    Ok((there, back))
}
