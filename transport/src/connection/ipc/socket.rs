//! What a link's socket says after the handshake.
//!
//! | the peer | means |
//! |---|---|
//! | sends `WAKE` | its ring has a message, or room |
//! | sends `OVER`, perhaps behind a fail frame | the link is over |
//! | sends no more, or exits | it has no view of this core's heap left, so all its loans are over |

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use ringweir_engine::{Loan, UnixConnection};

use super::session::Session;
use super::{IpcLinks, Owner, SocketKey};
use crate::connection::carrier::Env;
use crate::store::Key;
use crate::wire::head::MIN_HEAD_LIMIT;
use crate::wire::ipc::WAKE;
use crate::{Error, ErrorKind};

/// Keeps a flood on one socket from delaying the other links.
const MESSAGES_PER_TURN: usize = 16;

pub(super) struct PeerSocket {
    /// `None` once the link is over.
    link: Option<Key>,
    socket: Arc<UnixConnection>,
    /// A process that the peer has forked can keep its socket open, so its exit is watched too.
    exit: Option<OwnedFd>,
    is_gone: bool,
    /// What the peer still had when the link ended.
    loans: Vec<Loan>,
}

/// Kept by every view of a peer's heap. Dropping it tells the peer that its loans are over.
pub(super) struct LoansGuard(pub(super) Arc<UnixConnection>);

impl Drop for LoansGuard {
    fn drop(&mut self) {
        self.0.finish();
    }
}

impl IpcLinks {
    /// Adds a session whose socket is watched already.
    pub(super) fn attach(&mut self, env: &mut Env, session: Session) {
        let exit = session.peer.watch_exit();
        let peer = PeerSocket {
            link: Some(session.link),
            socket: session.socket.clone(),
            exit: exit.filter(|exit| env.io.watch(exit.as_fd(), session.key + 1).is_ok()),
            is_gone: false,
            loans: Vec::new(),
        };
        let key = session.key;
        self.sockets.insert(key, Owner::Peer(peer));
        let place = self
            .place(session.link)
            .expect_err("a link has one session");
        self.sessions.insert(place, session);
        // What came behind the hello gave no event of its own.
        self.on_peer_readable(env, key, false);
    }

    pub(super) fn on_peer_readable(&mut self, env: &mut Env, key: SocketKey, has_exited: bool) {
        let Some(Owner::Peer(peer)) = self.sockets.get_mut(&key) else {
            return;
        };
        peer.is_gone |= has_exited;
        let (mut buffer, mut fail_frame, mut is_over) = ([0; MIN_HEAD_LIMIT], None, false);
        let is_drained = (0..MESSAGES_PER_TURN).any(|_| {
            self.system_calls += 1;
            match peer.socket.receive(&mut buffer, None) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return true,
                Ok(0) | Err(_) => {
                    peer.is_gone = true;
                    return true;
                }
                Ok(1) => is_over |= buffer[0] != WAKE,
                Ok(len) => _ = fail_frame.get_or_insert_with(|| buffer[..len].to_vec()),
            }
            false
        });
        if !is_drained {
            // Watched anew, it is reported again.
            env.io.unwatch(peer.socket.as_fd());
            peer.is_gone |= env.io.watch(peer.socket.as_fd(), key).is_err();
        }
        match (peer.link, peer.is_gone) {
            (Some(link), is_gone) if is_gone || is_over || fail_frame.is_some() => {
                self.on_peer_left(env, link, fail_frame, is_over)
            }
            (None, true) => {
                self.lingering.retain(|it| *it != key);
                let loans = self.close_peer(env, key);
                if let Some(heap) = &mut env.protocol.cx.heap {
                    loans.into_iter().for_each(|loan| heap.give_back(loan));
                }
            }
            _ => {}
        }
    }

    /// Takes in all that the peer wrote before it left, and ends the link.
    fn on_peer_left(
        &mut self,
        env: &mut Env,
        link: Key,
        fail_frame: Option<Vec<u8>>,
        said_so: bool,
    ) {
        let place = self.place(link).expect("a socket's link has a session");
        let (session, protocol) = (&mut self.sessions[place], &mut *env.protocol);
        session.receive(protocol, &mut self.system_calls);
        if let Some(head) = fail_frame
            && let Err(fault) = protocol.on_local_head(link, &head, &mut VecDeque::new())
        {
            return session.fail(protocol, fault);
        }
        if let Some(peer) = protocol.cx.links.peer(link) {
            let cause = match said_so {
                true => "its core is gone",
                false => "the process has ended",
            };
            let message = format!("the link to {peer} was lost: {cause}. Make a new link");
            protocol.fail_link(link, Error::new(ErrorKind::LinkLost, message));
        }
    }

    /// Tells the peer that the link is over, and keeps the socket until its loans are.
    pub(super) fn linger(
        &mut self,
        env: &mut Env,
        mut session: Session,
        fail_frame: Option<&[u8]>,
    ) {
        if let Some(fail_frame) = fail_frame {
            // Without it the peer still hears that the link is over.
            let _ = session.socket.send(fail_frame, &[]);
        }
        let (key, loans) = (session.key, session.loans.take().unwrap_or_default());
        drop(session);
        let Some(Owner::Peer(peer)) = self.sockets.get_mut(&key) else {
            unreachable!("a session has its socket")
        };
        (peer.link, peer.loans) = (None, loans.into_iter().map(|(_, loan)| loan).collect());
        peer.is_gone |= peer.loans.is_empty();
        self.lingering.push_back(key);
        self.on_peer_readable(env, key, false);
        let is_crowded = self.lingering.len() > env.protocol.cx.settings.limits.links;
        if let Some(oldest) = self.lingering.pop_front_if(|_| is_crowded) {
            // Its blocks stay out of use for as long as the heap lasts.
            self.close_peer(env, oldest);
        }
    }

    /// Returns the loans that the peer had.
    pub(super) fn close_peer(&mut self, env: &mut Env, key: SocketKey) -> Vec<Loan> {
        let Some(Owner::Peer(peer)) = self.sockets.remove(&key) else {
            unreachable!("a lingering socket is listed")
        };
        env.io.unwatch(peer.socket.as_fd());
        if let Some(exit) = &peer.exit {
            env.io.unwatch(exit.as_fd());
        }
        peer.loans
    }
}
