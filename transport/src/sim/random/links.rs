//! Links: made, harmed and closed, and the events that cores raise about them.

use std::net::SocketAddr;

use super::Run;
use super::setup::{REQUEST_TIMEOUT, millis};
use crate::sim::{CoreId, Fault, Mishap, Way};
use crate::{Address, Dial, Direction, Error, ErrorKind, Event, LinkId};

/// One end of a link or a channel, as its user knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End<T> {
    Planned,
    Open(T),
    Clean,
    Broken,
}

impl<T: Copy> End<T> {
    pub(super) fn open(self) -> Option<T> {
        match self {
            End::Open(handle) => Some(handle),
            _ => None,
        }
    }

    pub(super) fn is_over(self) -> bool {
        matches!(self, End::Clean | End::Broken)
    }
}

/// Its arrays have the dialler first.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) cores: [CoreId; 2],
    pub(super) ends: [End<LinkId>; 2],
    /// The address dialled, and the core that listens there.
    route: Option<(Address, CoreId)>,
    pub(super) closing: bool,
    closed_by: [bool; 2],
    /// Something was done that lets it fail.
    pub(super) doomed: bool,
}

impl Link {
    fn tcp_route(&self) -> Option<SocketAddr> {
        match self.route {
            Some((Address::Tcp(address) | Address::Rdma(address), _)) => Some(address),
            _ => None,
        }
    }
}

impl Run {
    pub(super) fn add_link(&mut self) {
        let cores = [self.rng.pick(&self.cores), self.rng.pick(&self.cores)];
        let [near, far] = cores;
        let is_local = near.node == far.node && self.rng.one_in(2);
        // An acceptor could not tell two new pipes from one core apart.
        let is_awaited = |link: &Link| {
            link.route.is_none() && link.cores == cores && link.ends[1] == End::Planned
        };
        let (made, route) = if is_local && !self.links.iter().any(is_awaited) {
            (self.world.core(near).connect_local(far.index), None)
        } else {
            let listener = far.sibling(self.rng.below(self.world.shared(far).slots.len()));
            let path =
                (!self.rng.one_in(self.hazards.shared_memory_one_in)).then(|| self.draw_path());
            let address = match path {
                Some(path) if self.rng.one_in(self.hazards.rdma_one_in) => {
                    self.tally.rdma_links += 1;
                    Address::Rdma(self.world.listen_for_rdma(listener, path, path.delay))
                }
                Some(path) => self.world.listen(listener, path).into(),
                None => self.world.listen_for_processes(listener),
            };
            self.note(near, format_args!("dials {listener:?} over {path:?}"));
            let dial = Dial::from(address.clone()).core(far.index);
            (
                self.world.core(near).connect(dial),
                Some((address, listener)),
            )
        };
        let link = self.links.len();
        self.note(near, format_args!("link {link} to {far:?}: {made:?}"));
        match made {
            Ok(id) => self.links.push(Link {
                cores,
                ends: [End::Open(id), End::Planned],
                route,
                closing: false,
                closed_by: [false; 2],
                doomed: self.hazards.short_deadlines,
            }),
            Err(error) => return assert_eq!(error.kind(), ErrorKind::InsufficientBuffers),
        }
        for _ in 0..self.rng.scale(5) {
            self.plan_mishap(link);
        }
    }

    pub(super) fn plan_mishap(&mut self, link: usize) {
        let (route, cores) = (self.links[link].tcp_route(), self.links[link].cores);
        let Some(address) = route.filter(|_| self.hazards.cuts) else {
            return;
        };
        if matches!(self.links[link].route, Some((Address::Rdma(_), _))) && !self.rng.one_in(4) {
            let fault = self
                .rng
                .pick(&[Fault::Sender, Fault::Receiver, Fault::Acknowledgement]);
            let operations = self.rng.scale(200);
            self.note(
                cores[0],
                format_args!("link {link}: {fault:?} after {operations} operations"),
            );
            let fabric = self.world.fabric();
            return fabric
                .lock()
                .conditions(address)
                .faults
                .push_back((operations, fault));
        }
        let is_checked = cores.iter().any(|core| self.settings(*core).checksums);
        let mishap = match is_checked && self.rng.one_in(2) {
            true => Mishap::Flip,
            false => self.draw_cut(),
        };
        let way = self.rng.pick(&[Way::There, Way::Back]);
        let most = self.rng.pick(&[300, 3000, 30_000]);
        let bytes = self.rng.below(most);
        self.note(
            cores[0],
            format_args!("link {link}: {mishap:?} {way:?} after {bytes} bytes"),
        );
        self.world.plan_mishap(address, way, bytes, mishap);
    }

    pub(super) fn disturb_link(&mut self, link: usize) {
        let (route, cores) = (self.links[link].tcp_route(), self.links[link].cores);
        let Some(address) = route else { return };
        if self.hazards.cuts && self.rng.one_in(2) {
            let (way, cut) = (self.rng.pick(&[Way::There, Way::Back]), self.draw_cut());
            self.note(cores[0], format_args!("link {link}: {cut:?} {way:?}"));
            self.world.cut(address, way, cut);
        } else {
            let span = self.rng.span(millis(1500));
            self.note(cores[0], format_args!("link {link} is out for {span:?}"));
            self.world.interrupt(address, span);
        }
    }

    pub(super) fn close_link(&mut self, link: usize, side: usize) {
        let (core, end) = (self.links[link].cores[side], self.links[link].ends[side]);
        let Some(id) = end.open() else { return };
        if std::mem::replace(&mut self.links[link].closed_by[side], true) {
            return;
        }
        self.note(core, format_args!("closes link {link}"));
        if !std::mem::replace(&mut self.links[link].closing, true) {
            self.on_link_closing(link);
        }
        self.world.core(core).close(id).unwrap();
    }

    pub(super) fn abort_link(&mut self, link: usize, side: usize) {
        let (core, end) = (self.links[link].cores[side], self.links[link].ends[side]);
        let Some(id) = end.open() else { return };
        self.note(core, format_args!("aborts link {link}"));
        self.links[link].doomed = true;
        self.world.core(core).abort_link(id, "on a whim").unwrap();
    }

    /// Drops a core with all that it has, and starts another in its seat.
    pub(super) fn replace_core(&mut self, core: CoreId) {
        self.note(core, format_args!("is dropped"));
        self.world.drop_core(core);
        for link in &mut self.links {
            link.doomed |=
                link.cores.contains(&core) || link.route.as_ref().is_some_and(|it| it.1 == core);
            for side in 0..2 {
                if link.cores[side] == core && link.ends[side].open().is_some() {
                    link.ends[side] = End::Broken;
                }
            }
        }
        self.forget_users_of(core);
        self.world.start_core(core);
    }

    fn find_link(&self, id: LinkId) -> Option<(usize, usize)> {
        self.links.iter().enumerate().find_map(|(place, link)| {
            let side = link.ends.iter().position(|end| *end == End::Open(id))?;
            Some((place, side))
        })
    }

    pub(super) fn on_event(&mut self, core: CoreId, event: Event) {
        self.note(core, format_args!("{event:?}"));
        match event {
            Event::Accepted { link } => self.on_accepted(core, link),
            Event::Resumed { .. } => self.tally.resumptions += 1,
            Event::Closed { link, result } => self.on_closed(link, result),
            Event::Offered { link, name } => self.on_asked(link, Direction::In, &name),
            Event::Requested { link, name } => self.on_asked(link, Direction::Out, &name),
            Event::Readable { gate } => self.on_readable(gate),
            Event::Writable { partition, channel } => self.on_writable(partition, channel),
            Event::Finished {
                channel, result, ..
            } => self.on_finished(channel, result),
            Event::DialConnected { .. } | Event::DialFailed { .. } => {
                unreachable!("these users keep no dial up")
            }
            Event::TurnedAway { error, .. } => {
                assert_eq!(error.kind(), ErrorKind::InsufficientBuffers);
            }
            Event::Connected { .. }
            | Event::Interrupted { .. }
            | Event::Stalled { .. }
            | Event::Woken => {}
        }
    }

    fn on_accepted(&mut self, id: CoreId, accepted: LinkId) {
        let mut links = self.world.metrics(id).links.into_iter();
        let path = links
            .find(|it| it.number == accepted.number())
            .and_then(|it| it.path);
        self.tally.shared_memory_links += u64::from(path.is_some());
        let core = self.world.core(id);
        let (address, sibling) = (core.peer_address(accepted), core.peer_core(accepted));
        let is_it = |link: &&mut Link| {
            let is_from_there = match &link.route {
                Some((Address::Ipc(dialled), _)) => path.as_ref() == Some(dialled),
                Some((Address::Tcp(dialled) | Address::Rdma(dialled), _)) => {
                    address.is_some_and(|peer| peer.port() == dialled.port())
                }
                None => sibling.is_some_and(|peer| link.cores[0] == id.sibling(peer.0)),
            };
            is_from_there && link.cores[1] == id && link.ends[1] == End::Planned
        };
        match self.links.iter_mut().find(is_it) {
            Some(link) => link.ends[1] = End::Open(accepted),
            // It is over already, or its dialler never heard that the first acceptance had ended.
            None => core.abort_link(accepted, "nobody expects it").unwrap(),
        }
    }

    fn on_closed(&mut self, id: LinkId, result: Result<(), Error>) {
        let Some((place, side)) = self.find_link(id) else {
            return;
        };
        let is_starved = result.as_ref().is_err_and(|error| self.is_starved(error));
        let link = &mut self.links[place];
        link.doomed |= is_starved;
        match result {
            Ok(()) => {
                assert!(link.closing, "a link closed that nobody had closed");
                link.ends[side] = End::Clean;
            }
            Err(error) => {
                let had_no_room =
                    link.ends[1] == End::Planned && error.kind() == ErrorKind::Rejected;
                link.doomed |= had_no_room;
                assert_lawful(&error);
                assert!(link.doomed, "a link failed for no reason: {error:?}");
                link.ends[side] = End::Broken;
            }
        }
    }

    fn on_asked(&mut self, id: LinkId, end: Direction, name: &str) {
        if let Some((link, side)) = self.find_link(id) {
            self.on_channel_asked(link, side, end, name);
        }
    }

    /// Whether `error` tells of a promise that came too late, and users or outages explain that.
    /// Segments stay behind the credit of a peer that is gone until its link gives up.
    pub(super) fn is_starved(&self, error: &Error) -> bool {
        let is_recent = |since| self.world.now() < since + REQUEST_TIMEOUT / 2;
        let awaits_dead_peer = |link: &Link| {
            link.ends.contains(&End::Broken) && link.ends.iter().any(|end| end.open().is_some())
        };
        let has_outage = self.hazards.silences || self.links.iter().any(awaits_dead_peer);
        (has_outage || self.unhindered_since.is_none_or(is_recent))
            && (error.kind() == ErrorKind::InsufficientBuffers
                || error.to_string().contains("network buffers"))
    }
}

/// Nothing excuses one honest end for taking another to be a liar or a flood.
pub(super) fn assert_lawful(error: &Error) {
    assert!(
        !matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Limit),
        "{error:?}"
    );
}
