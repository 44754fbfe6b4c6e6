//! Sockets that stay open to deliver a last message: a refusal, or the reason why a link failed.
//!
//! What the peer still sends is read and dropped, until the peer closes or time is up. Closing a
//! socket with unread bytes would reset it, and the message would be lost.

use std::time::Duration;

use ringweir_engine::SocketId;

use super::{Owner, TcpLinks};
use crate::connection::carrier::Env;
use crate::io::Completion;

const LINGER: Duration = Duration::from_secs(1);
/// Small, since as many sockets may linger as may have a handshake pending.
const READ_BYTES: usize = 4096;

pub(super) struct Lingering {
    pub(super) message: Option<Vec<u8>>,
    pub(super) sending: bool,
    pub(super) receiving: bool,
}

impl Lingering {
    /// Starts whichever of the message and a read can start.
    fn advance(&mut self, env: &mut Env, socket: SocketId) {
        if let Some(message) = self.message.take_if(|_| !self.sending) {
            self.sending = true;
            env.io.send_bytes(socket, message);
        }
        if !std::mem::replace(&mut self.receiving, true) {
            env.io.receive_bytes(socket, Vec::new(), READ_BYTES);
        }
    }
}

impl TcpLinks {
    pub(super) fn linger(&mut self, env: &mut Env, socket: SocketId, mut lingering: Lingering) {
        lingering.advance(env, socket);
        self.owners.insert(socket, Owner::Lingering(lingering));
        let deadline = env.protocol.cx.now + LINGER;
        self.lingering.0.push_back((deadline, socket));
        self.close_overdue(env);
    }

    pub(super) fn on_lingering_io(&mut self, env: &mut Env, socket: SocketId, io: &Completion) {
        use Completion::{Received, ReceivedBytes, Sent, SentBytes};
        let Some(Owner::Lingering(lingering)) = self.owners.get_mut(&socket) else {
            return;
        };
        match io {
            Sent { result, .. } | SentBytes { result, .. } if result.is_ok() => {
                lingering.sending = false
            }
            Received { result, .. } | ReceivedBytes { result, .. } if matches!(result, Ok(1..)) => {
                lingering.receiving = false
            }
            _ => {
                self.lingering.remove(socket);
                return self.close(env, socket, false);
            }
        }
        lingering.advance(env, socket);
    }
}
