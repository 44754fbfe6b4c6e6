//! Sockets that have a last word to deliver: a refusal, or the reason why a link failed.
//!
//! Closing a socket with unread bytes resets it, and the last word would be lost. So what the peer
//! still sends is read and dropped, until the peer closes or time is up.

use std::time::Duration;

use ringweir_engine::SocketId;

use super::{Connections, Owner};
use crate::medium::Done;

const PATIENCE: Duration = Duration::from_secs(1);
/// Small, since as many sockets may be parting as shaking hands.
const READ_BYTES: usize = 4096;

pub(super) struct Parting {
    pub(super) last_word: Option<Vec<u8>>,
    pub(super) sending: bool,
    pub(super) receiving: bool,
}

impl Connections {
    pub(super) fn part(&mut self, socket: SocketId, parting: Parting) {
        self.owners.insert(socket, Owner::Parting(parting));
        self.partings
            .0
            .push_back((self.protocol.now + PATIENCE, socket));
        self.go_on_parting(socket, None);
        self.drop_overdue();
    }

    pub(super) fn on_parting_done(&mut self, socket: SocketId, done: &Done) {
        if let Done::Sent { result: Ok(()), .. }
        | Done::SentBytes { result: Ok(()), .. }
        | Done::Received {
            result: Ok(1..), ..
        }
        | Done::ReceivedBytes {
            result: Ok(1..), ..
        } = done
        {
            return self.go_on_parting(socket, Some(done));
        }
        self.partings.remove(socket);
        self.close(socket, false);
    }

    fn go_on_parting(&mut self, socket: SocketId, done: Option<&Done>) {
        let Some(Owner::Parting(parting)) = self.owners.get_mut(&socket) else {
            return;
        };
        match done {
            Some(Done::Sent { .. } | Done::SentBytes { .. }) => parting.sending = false,
            Some(_) => parting.receiving = false,
            None => {}
        }
        if let Some(last_word) = parting.last_word.take_if(|_| !parting.sending) {
            parting.sending = true;
            self.medium.send_bytes(socket, last_word);
        }
        if !std::mem::replace(&mut parting.receiving, true) {
            self.medium.receive_bytes(socket, Vec::new(), READ_BYTES);
        }
    }
}
