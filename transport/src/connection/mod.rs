//! What carries each link: TCP connections that come and go, or a pipe within the node.
//!
//! | file | job |
//! |---|---|
//! | `line` | a link's present connection: its sends, its receives and its loss |
//! | `dial`, `accept` | the two ends of a handshake, first or resumed |
//! | `terms` | what a hello says, and why two may not agree |
//! | `parting` | sockets that only have a last word to deliver |
//! | `pipe` | links within the node |

mod accept;
mod dial;
mod line;
mod parting;
mod pipe;
mod terms;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{SocketId, Timers};
use rustc_hash::FxHashMap;

pub use self::dial::Dial;
use self::line::Line;
use self::parting::Parting;
use self::pipe::PipeEnd;
use crate::medium::{Done, Medium, Parcel};
use crate::node::Shared;
use crate::protocol::{Order, Protocol};
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::{Hello, Token};
use crate::{CoreIndex, PeerIdentity};

const MORE_READS: usize = 8;

/// What one core hands to another.
pub(crate) enum Mail {
    /// A connection whose hello asked for this core.
    Connection {
        parcel: Parcel,
        hello: Hello,
        peer: SocketAddr,
        since: Time,
    },
    Pipe {
        end: PipeEnd,
        from: CoreIndex,
    },
}

/// What a socket is for. One that is not listed is closed, and its completions are dropped.
enum Owner {
    /// Accepted, and its hello has not come yet.
    Stranger {
        peer: SocketAddr,
    },
    /// Dialled for this link, and not yet welcomed.
    Attempt(Key),
    Line(Key),
    Parting(Parting),
}

/// Sockets that are closed if they linger, oldest first.
#[derive(Default)]
struct Deadlines(VecDeque<(Time, SocketId)>);

impl Deadlines {
    fn remove(&mut self, socket: SocketId) {
        if let Some(place) = self.0.iter().rposition(|(_, listed)| *listed == socket) {
            self.0.remove(place);
        }
    }

    fn next(&self) -> Option<Time> {
        self.0.front().map(|(deadline, _)| *deadline)
    }

    /// The oldest socket, if it is overdue or there are more than `limit`.
    fn pop(&mut self, now: Time, limit: usize) -> Option<SocketId> {
        let crowded = self.0.len() > limit;
        self.0
            .pop_front_if(|(deadline, _)| crowded || *deadline <= now)
            .map(|(_, socket)| socket)
    }
}

/// One core's protocol, joined to its medium.
pub(crate) struct Connections {
    /// First, so that the kernel lets go of the segments before their pools go.
    pub(crate) medium: Box<dyn Medium>,
    pub(crate) protocol: Protocol,
    pub(crate) node: Arc<Shared>,
    owners: FxHashMap<SocketId, Owner>,
    lines: FxHashMap<Key, Line>,
    /// The lines that peers dialled. Peers choose the tokens, so the hash is a keyed one.
    accepted: HashMap<Token, Key>,
    pipes: Vec<(Key, PipeEnd)>,
    strangers: Deadlines,
    partings: Deadlines,
    /// When to look at a line that is down.
    timers: Timers<Time, Key>,
    medium_copies: bool,
    /// A read for heads came back full, so its socket likely has more.
    more_to_read: bool,
}

impl Connections {
    pub(crate) fn new(node: Arc<Shared>, index: CoreIndex, medium: Box<dyn Medium>) -> Connections {
        Connections {
            protocol: Protocol::new(&node, index, medium.now()),
            medium_copies: medium.copies(),
            more_to_read: false,
            medium,
            node,
            owners: FxHashMap::default(),
            lines: FxHashMap::default(),
            accepted: HashMap::new(),
            pipes: Vec::new(),
            strangers: Deadlines::default(),
            partings: Deadlines::default(),
            timers: Timers::default(),
        }
    }

    pub(crate) fn peer_identity(&self, link: Key) -> Option<&PeerIdentity> {
        self.lines.get(&link)?.identity.as_ref()
    }

    /// Carries out the protocol's orders, and starts what its links have to send.
    #[inline]
    pub(crate) fn transmit(&mut self) {
        while self.protocol.has_output() {
            while let Some(order) = self.protocol.next_order() {
                match order {
                    Order::Reset { link } => self.on_silence(link),
                    Order::Hangup { link, farewell } => self.hang_up(link, farewell),
                }
            }
            while let Some(link) = self.protocol.next_due_link() {
                if !self.serve_line(link) {
                    self.serve_pipe(link);
                }
            }
        }
    }

    fn hang_up(&mut self, link: Key, farewell: Option<Vec<u8>>) {
        match self.lines.remove(&link) {
            Some(line) => self.end_line(line, farewell),
            None => self.end_pipe(link, farewell),
        }
    }

    /// Takes in the medium's completions. Returns whether there were any.
    #[inline]
    pub(crate) fn complete(&mut self) -> bool {
        let mut any = false;
        while let Some(done) = self.medium.next_done() {
            any = true;
            self.on_done(done);
        }
        any
    }

    /// Heads are read a little at a time. With one read a poll, a busy producer would fall behind
    /// its acknowledgements and its credit.
    #[inline]
    pub(crate) fn read_on(&mut self) -> io::Result<()> {
        for _ in 0..MORE_READS {
            if !std::mem::take(&mut self.more_to_read) {
                break;
            }
            self.medium.poll(Some(Duration::ZERO))?;
            self.complete();
        }
        Ok(())
    }

    fn on_done(&mut self, done: Done) {
        let socket = match done {
            Done::Accepted { socket, peer } => return self.on_accepted(socket, peer),
            Done::Connected { socket, .. }
            | Done::Sent { socket, .. }
            | Done::Received { socket, .. }
            | Done::SentBytes { socket, .. }
            | Done::ReceivedBytes { socket, .. } => socket,
        };
        match self.owners.get(&socket) {
            Some(&Owner::Line(link)) => self.on_line_done(link, done),
            Some(&Owner::Attempt(link)) => self.on_attempt_done(link, done),
            Some(&Owner::Stranger { peer }) => self.on_stranger_done(peer, done),
            Some(Owner::Parting(_)) => self.on_parting_done(socket, &done),
            None => {}
        }
    }

    /// Takes in what other cores have left for this one.
    pub(crate) fn read_mail(&mut self) {
        while let Some(mail) = self.node.seats[self.protocol.index.0].mailbox.take() {
            match *mail {
                Mail::Connection {
                    parcel,
                    hello,
                    peer,
                    since,
                } => self.on_handed_over(parcel, hello, peer, since),
                Mail::Pipe { end, from } => self.accept_pipe(end, from),
            }
        }
        self.read_pipes();
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.protocol.next_deadline(),
            self.timers.next(),
            self.strangers.next(),
            self.partings.next(),
        ];
        deadlines.into_iter().flatten().min()
    }

    #[inline]
    pub(crate) fn run_timers(&mut self) {
        self.protocol.run_timers();
        while let Some((_, link)) = self.timers.pop_due(self.protocol.now) {
            self.on_line_deadline(link);
        }
        self.drop_overdue();
    }

    /// The oldest go first, so that connections that say nothing cannot keep out one that does.
    #[inline]
    fn drop_overdue(&mut self) {
        let (now, limit) = (
            self.protocol.now,
            self.protocol.settings.limits.pending_handshakes,
        );
        while let Some(socket) = self.strangers.pop(now, limit) {
            self.protocol.counters.refused_connections.add(1);
            self.close(socket, true);
        }
        while let Some(socket) = self.partings.pop(now, limit) {
            self.close(socket, false);
        }
    }

    fn close(&mut self, socket: SocketId, abort: bool) {
        self.owners.remove(&socket);
        self.medium.close(socket, abort);
    }
}
