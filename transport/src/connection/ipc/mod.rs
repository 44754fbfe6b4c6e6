//! Links between processes, over shared memory. `docs/shared-memory.md` has the design.
//!
//! | file | job |
//! |---|---|
//! | `session` | a link that is up: its rings, and the loans of payloads in both directions |
//! | `dial`, `accept` | the two ends of the handshake |
//! | `socket` | what the socket says after it: wake up, the link is over, or the loans are |
//! | `greeting` | a hello, and the memory that comes with it |

mod accept;
mod dial;
mod greeting;
mod session;
mod socket;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ringweir_engine::{Heap, Timers};

pub(crate) use self::accept::Request;
use self::accept::{Listener, Pending};
use self::dial::Dialler;
use self::session::Session;
use self::socket::PeerSocket;
use super::carrier::{Carrier, Env};
use super::hello::Handshake;
use super::mailbox::CoreSlots;
use crate::protocol::{Carriage, Protocol};
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::Token;
use crate::wire::ipc::MAX_HEAD_BYTES;
use crate::{CarrierKind, Error, PeerProcess};

const CARRIAGE: Carriage = Carriage {
    kind: CarrierKind::Ipc,
    by_reference: false,
    lends: true,
    replays: false,
    writes_credit: false,
    needs_heartbeat: false,
};

/// How often a spinning core looks for a peer's death, a new link and damage to a ring.
const CHECK_PERIOD: Duration = Duration::from_millis(10);

/// Names a socket for as long as the core has it. It is even, and the next number is the key under
/// which the exit of the socket's peer is watched.
type SocketKey = u64;

enum Owner {
    Listener(Listener),
    /// Accepted, and its hello has not come yet.
    Pending(Pending),
    /// Dialled for this link, and not yet welcomed.
    Attempt(Key),
    Peer(PeerSocket),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Dial(Key),
    /// A listener goes on accepting, or a pending connection is out of time.
    Socket(SocketKey),
}

/// One core's links over shared memory, and its sockets that have no link.
pub(super) struct IpcLinks {
    handshake: Handshake,
    slots: CoreSlots,
    /// In order of their links' keys. A list, since every poll looks at them all.
    sessions: Vec<Session>,
    diallers: BTreeMap<Key, Dialler>,
    sockets: BTreeMap<SocketKey, Owner>,
    last_socket: SocketKey,
    /// Oldest first.
    pending: VecDeque<SocketKey>,
    /// Sockets whose link is over while the peer still has loans, oldest first.
    lingering: VecDeque<SocketKey>,
    timers: Timers<Time, Timer>,
    /// The peers have been told that this core sleeps.
    is_asleep: bool,
    next_check: Time,
    /// Made to wake peers, and to hear them.
    pub(super) system_calls: u64,
}

impl IpcLinks {
    pub(super) fn new(protocol: &Protocol, node: Token, slots: CoreSlots) -> IpcLinks {
        let head_bytes = protocol.cx.links.head_limit().min(MAX_HEAD_BYTES);
        IpcLinks {
            handshake: Handshake::new(&protocol.cx.settings, node, protocol.cx.index, head_bytes),
            slots,
            sessions: Vec::new(),
            diallers: BTreeMap::new(),
            sockets: BTreeMap::new(),
            last_socket: 0,
            pending: VecDeque::new(),
            lingering: VecDeque::new(),
            timers: Timers::default(),
            is_asleep: false,
            next_check: Time::default(),
            system_calls: 0,
        }
    }

    /// Whether a poll has anything to look at here.
    #[inline(always)]
    pub(super) fn is_in_use(&self) -> bool {
        self.last_socket != 0
    }

    #[inline]
    fn place(&self, link: Key) -> Result<usize, usize> {
        self.sessions.binary_search_by_key(&link, |it| it.link)
    }

    pub(super) fn peer_process(&self, link: Key) -> Option<PeerProcess> {
        Some(PeerProcess::of(self.sessions[self.place(link).ok()?].peer))
    }

    fn new_socket_key(&mut self) -> SocketKey {
        self.last_socket += 2;
        self.last_socket
    }

    /// Whether a spinning core has to ask the kernel for news of these sockets.
    #[inline]
    pub(super) fn needs_kernel(&self, now: Time) -> bool {
        self.is_asleep
            || now >= self.next_check
            || self.sessions.is_empty()
            || !(self.pending.is_empty() && self.diallers.is_empty())
    }

    /// Asks each peer to wake this core. Returns false if there is something to do first.
    pub(super) fn prepare_to_sleep(&mut self, protocol: &mut Protocol) -> bool {
        self.is_asleep = true;
        let mut sessions = self.sessions.iter_mut();
        sessions.all(|session| session.prepare_to_sleep(protocol))
    }

    /// Reads each link's ring, and runs the timers. Returns whether anything came.
    #[inline]
    pub(super) fn receive(&mut self, env: &mut Env) -> bool {
        let now = env.protocol.cx.now;
        if std::mem::take(&mut self.is_asleep) {
            self.sessions.iter_mut().for_each(Session::end_sleep);
        }
        let mut any = false;
        for session in &mut self.sessions {
            any |= session.receive(env.protocol, &mut self.system_calls);
        }
        if now >= self.next_check {
            self.next_check = now + CHECK_PERIOD;
            (self.sessions.iter()).for_each(|session| _ = session.audit(env.protocol));
        }
        while let Some((_, timer)) = self.timers.pop_due(now) {
            match timer {
                Timer::Dial(link) => self.on_dial_timer(env, link),
                Timer::Socket(socket) => self.on_socket_timer(env, socket),
            }
        }
        any
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    #[inline(never)]
    pub(super) fn on_readable(&mut self, env: &mut Env, key: u64) {
        let (socket, has_exited) = (key & !1, key & 1 == 1);
        match self.sockets.get(&socket) {
            Some(Owner::Listener(_)) => self.accept(env, socket),
            Some(Owner::Pending(_)) => self.on_pending_readable(env, socket),
            Some(&Owner::Attempt(link)) => self.on_attempt_readable(env, link),
            Some(Owner::Peer(_)) => self.on_peer_readable(env, socket, has_exited),
            None => {}
        }
    }

    /// The heap goes with the core's last link. Peers keep what they have mapped, and since nothing
    /// is written there again, their loans need no more watching.
    fn release_heap_if_unused(&mut self, env: &mut Env) {
        if self.sessions.is_empty() && self.diallers.is_empty() {
            env.protocol.cx.heap = None;
            while let Some(socket) = self.lingering.pop_front() {
                self.close_peer(env, socket);
            }
        }
    }
}

/// Makes the core's heap, unless it has one.
fn make_heap(protocol: &mut Protocol) -> Result<(), Error> {
    let cx = &mut protocol.cx;
    if cx.heap.is_none() {
        let heap = Heap::new(cx.settings.segment_bytes, cx.settings.arena_segments);
        cx.heap = Some(heap.map_err(|error| Error::host("make shared memory", error))?);
    }
    Ok(())
}

impl Carrier for IpcLinks {
    #[inline]
    fn transmit(&mut self, env: &mut Env, link: Key) {
        if let Ok(place) = self.place(link) {
            self.sessions[place].transmit(env.protocol, &mut self.system_calls);
        }
    }

    fn hang_up(&mut self, env: &mut Env, link: Key, fail_frame: Option<&[u8]>) {
        if let Ok(place) = self.place(link) {
            let session = self.sessions.remove(place);
            self.linger(env, session, fail_frame);
        } else if let Some(mut dialler) = self.diallers.remove(&link) {
            self.end_attempt(env, &mut dialler);
        } else {
            return;
        }
        self.release_heap_if_unused(env);
    }
}
