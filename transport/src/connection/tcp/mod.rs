//! Links over TCP, and over RDMA, whose ends meet on TCP.
//!
//! A link outlives its connections: when one is lost, the dialler makes the next.
//!
//! | file | job |
//! |---|---|
//! | `session` | a link's present connection: its sends, its receives and its loss |
//! | `dial`, `accept` | the two ends of a handshake, first or resumed |
//! | `attempts` | when a dialler opens a connection, and to which address |
//! | `lookup` | the addresses of a name |
//! | `credit` | grants that RDMA writes beside the batches |
//! | `linger` | sockets that stay open only to deliver a last message |

mod accept;
mod attempts;
mod credit;
mod dial;
mod linger;
mod lookup;
mod session;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use ringweir_engine::{SocketId, Timers};
use rustc_hash::FxHashMap;

use self::linger::Lingering;
use self::lookup::Lookups;
use self::session::TcpSession;
use super::carrier::Env;
use super::hello::{self, Handshake};
use super::mailbox::CoreSlots;
use crate::io::Completion;
use crate::protocol::{Carriage, Protocol};
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::{Greeting, HELLO_BYTES, Hello, Token};
use crate::{CarrierKind, PeerIdentity};

/// A connection over RDMA is one whose socket the `Io` serves from queue pairs.
fn carriage(is_rdma: bool) -> Carriage {
    Carriage {
        kind: if is_rdma {
            CarrierKind::Rdma
        } else {
            CarrierKind::Tcp
        },
        by_reference: false,
        lends: false,
        replays: true,
        writes_credit: is_rdma,
        needs_heartbeat: true,
    }
}

/// What a socket is for. One that is not listed is closed, and its completions are dropped.
enum Owner {
    /// Accepted, and its hello has not come yet.
    PendingHandshake {
        peer: SocketAddr,
    },
    /// Dialled for this link, and not yet welcomed.
    Attempt(Key),
    Session(Key),
    Lingering(Lingering),
}

/// Sockets with the time at which each is closed, oldest first.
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

/// One core's TCP links, and its sockets that have no link.
pub(super) struct TcpLinks {
    handshake: Handshake,
    slots: CoreSlots,
    owners: FxHashMap<SocketId, Owner>,
    sessions: FxHashMap<Key, TcpSession>,
    /// The links that peers dialled. The hash is keyed, since peers choose the tokens.
    accepted: HashMap<Token, Key>,
    pending_handshakes: Deadlines,
    lingering: Deadlines,
    lookups: Lookups,
    /// When to look at a link that has no connection.
    timers: Timers<Time, Key>,
    /// `transmit` has left an operation for the driver's next poll.
    pub(super) has_started_io: bool,
    /// A read for heads filled its buffer, so its socket likely has more.
    more_to_read: bool,
}

impl TcpLinks {
    pub(super) fn new(protocol: &Protocol, node: Token, slots: CoreSlots) -> TcpLinks {
        let head_bytes = protocol.cx.links.head_limit();
        TcpLinks {
            handshake: Handshake::new(&protocol.cx.settings, node, protocol.cx.index, head_bytes),
            slots,
            owners: FxHashMap::default(),
            sessions: FxHashMap::default(),
            accepted: HashMap::new(),
            pending_handshakes: Deadlines::default(),
            lingering: Deadlines::default(),
            lookups: Lookups::default(),
            timers: Timers::default(),
            has_started_io: false,
            more_to_read: false,
        }
    }

    #[inline]
    pub(super) fn has_sockets(&self) -> bool {
        !self.owners.is_empty()
    }

    pub(super) fn peer_identity(&self, link: Key) -> Option<&PeerIdentity> {
        self.sessions.get(&link)?.identity.as_ref()
    }

    #[inline]
    pub(super) fn take_more_to_read(&mut self) -> bool {
        std::mem::take(&mut self.more_to_read)
    }

    pub(super) fn on_completion(&mut self, env: &mut Env, completion: Completion) {
        let socket = match completion {
            Completion::Accepted { socket, peer } => return self.on_accepted(env, socket, peer),
            #[cfg(any(test, fuzzing, feature = "rdma"))]
            Completion::Granted {
                socket,
                channel,
                grant,
            } => {
                return self.on_granted(env, socket, channel, grant);
            }
            Completion::Readable { .. } => return,
            Completion::Connected { socket, .. }
            | Completion::Sent { socket, .. }
            | Completion::Received { socket, .. }
            | Completion::SentBytes { socket, .. }
            | Completion::ReceivedBytes { socket, .. } => socket,
        };
        match self.owners.get(&socket) {
            Some(&Owner::Session(link)) => self.on_session_io(env, link, completion),
            Some(&Owner::Attempt(link)) => self.on_attempt_io(env, link, socket, completion),
            Some(&Owner::PendingHandshake { peer }) => self.on_pending_io(env, peer, completion),
            Some(Owner::Lingering(_)) => self.on_lingering_io(env, socket, &completion),
            None => {}
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.timers.next(),
            self.pending_handshakes.next(),
            self.lingering.next(),
        ];
        deadlines.into_iter().flatten().min()
    }

    #[inline]
    pub(super) fn run_timers(&mut self, env: &mut Env) {
        while let Some((_, link)) = self.timers.pop_due(env.protocol.cx.now) {
            self.on_session_deadline(env, link);
        }
        self.close_overdue(env);
    }

    /// Past the limit the oldest socket goes, so that silent connections cannot keep out a new one.
    #[inline]
    fn close_overdue(&mut self, env: &mut Env) {
        let now = env.protocol.cx.now;
        let limit = env.protocol.cx.settings.limits.pending_handshakes;
        while let Some(socket) = self.pending_handshakes.pop(now, limit) {
            env.protocol.cx.counters.refused_connections.add(1);
            self.close(env, socket, true);
        }
        while let Some(socket) = self.lingering.pop(now, limit) {
            self.close(env, socket, false);
        }
    }

    fn abort_all(&mut self, env: &mut Env, sockets: impl IntoIterator<Item = SocketId>) {
        for socket in sockets {
            self.close(env, socket, true);
        }
    }

    fn close(&mut self, env: &mut Env, socket: SocketId, abort: bool) {
        self.owners.remove(&socket);
        env.io.close(socket, abort);
    }
}

/// Decodes what has come of a hello. If it is incomplete, this starts a read of the rest.
fn read_hello(env: &mut Env, socket: SocketId, bytes: Vec<u8>) -> Greeting {
    let greeting = Hello::decode(&bytes);
    if greeting == Greeting::Incomplete {
        let missing = HELLO_BYTES - bytes.len();
        env.io.receive_bytes(socket, bytes, missing);
    }
    greeting
}
