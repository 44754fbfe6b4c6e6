//! One TLS connection: its handshake, and a buffer of ciphertext for each direction.
//!
//! Once the handshake is over, neither direction waits for the other. The socket is read only
//! while the caller waits for bytes and all that came before is decrypted, and a send is encrypted
//! only as fast as the socket takes it. So the two buffers are all that a peer can fill.

use std::collections::VecDeque;
use std::io::{self, BufRead};

use ringweir_engine::SocketId;
use rustls::Connection;

use super::closed;
use super::failure::Failure;
use super::plaintext::{RECORD_BYTES, Sink, Source};
use crate::config::MAX_CHAIN_BYTES;
use crate::io::{Completion, Io, PeerIdentity};
use crate::wire::hello::MAGIC;

/// The size of a read until the peer has proved itself, and has shown that it sends more.
const FIRST_BUFFER_BYTES: usize = 4 << 10;
const MAX_BUFFER_BYTES: usize = 256 << 10;

/// A record's header and tag, and a key update before it, with room to spare.
const RECORD_OVERHEAD_BYTES: usize = 128;

/// The most that a stranger can make a session hold.
const MAX_HANDSHAKE_BYTES: usize = MAX_CHAIN_BYTES + (8 << 10);

pub(super) struct Session {
    tls: Connection,
    source: Option<Source>,
    sink: Option<Sink>,
    /// `None` while the socket has it.
    output: Option<Vec<u8>>,
    /// `None` while the socket has it.
    input: Option<Vec<u8>>,
    /// How much of the input TLS has taken.
    taken: usize,
    read_bytes: usize,
    handshake_bytes: usize,
    /// The peer's stream has ended, or the socket cannot be read.
    is_drained: bool,
    /// Ends both directions, behind the plaintext that came before it.
    failure: Option<Failure>,
    /// Ends only the sends: what the peer sent before may say why.
    write_failure: Option<Failure>,
    has_reported_refusal: bool,
}

impl Session {
    pub(super) fn new(tls: Connection) -> Box<Session> {
        Box::new(Session {
            tls,
            source: None,
            sink: None,
            output: Some(Vec::new()),
            input: Some(Vec::new()),
            taken: 0,
            read_bytes: FIRST_BUFFER_BYTES,
            handshake_bytes: 0,
            is_drained: false,
            failure: None,
            write_failure: None,
            has_reported_refusal: false,
        })
    }

    pub(super) fn identity(&self) -> Option<PeerIdentity> {
        let certificate = self.tls.peer_certificates()?.first()?;
        (!self.tls.is_handshaking()).then(|| PeerIdentity(certificate.as_ref().into()))
    }

    pub(super) fn is_refused(&self) -> bool {
        self.failure.as_ref().is_some_and(Failure::is_refusal)
    }

    pub(super) fn start_send(&mut self, source: Source) {
        let earlier = self.source.replace(source);
        assert!(earlier.is_none(), "a send is already in flight");
    }

    pub(super) fn start_receive(&mut self, sink: Sink) {
        let earlier = self.sink.replace(sink);
        assert!(earlier.is_none(), "a receive is already in flight");
    }

    /// The kernel never had the caller's buffers, so they can go back at once.
    pub(super) fn cancel(self, socket: SocketId, done: &mut VecDeque<Completion>) {
        done.extend(
            self.source
                .map(|source| source.finish(socket, Err(closed()))),
        );
        done.extend(self.sink.map(|sink| sink.finish(socket, Err(closed()))));
    }

    pub(super) fn on_written(&mut self, result: io::Result<()>, emptied: Vec<u8>) {
        debug_assert!(emptied.capacity() <= MAX_BUFFER_BYTES);
        self.output = Some(emptied);
        if let Err(error) = result {
            self.write_failure = Some(Failure::of_socket(&error));
        }
    }

    pub(super) fn on_read(&mut self, result: io::Result<usize>, input: Vec<u8>) {
        debug_assert!(input.capacity() <= 2 * self.read_bytes);
        self.input = Some(input);
        match result {
            Ok(0) => self.is_drained = true,
            Ok(bytes) if bytes == self.read_bytes && !self.tls.is_handshaking() => {
                self.read_bytes = (2 * bytes).min(MAX_BUFFER_BYTES);
            }
            Ok(_) => {}
            Err(error) => {
                self.is_drained = true;
                self.failure.get_or_insert(Failure::of_socket(&error));
            }
        }
    }

    /// Does all that can be done without the socket, and then asks the socket for the rest.
    pub(super) fn advance(
        &mut self,
        socket: SocketId,
        wire: &mut impl Io,
        done: &mut VecDeque<Completion>,
    ) {
        let has_plaintext = self.decrypt();
        if let Some(output) = self.encrypt() {
            wire.send_bytes(socket, output);
        }
        if let Some(result) = self.send_result() {
            done.extend(self.source.take().map(|send| send.finish(socket, result)));
        }
        if let Some(result) = self.receive_result(has_plaintext) {
            done.extend(self.sink.take().map(|sink| sink.finish(socket, result)));
        }
        let is_awaited = self.sink.as_ref().is_some_and(|sink| sink.received == 0)
            || (self.source.is_some() && self.tls.is_handshaking());
        if is_awaited
            && !has_plaintext
            && !self.is_drained
            && let Some(mut input) = self.input.take()
        {
            input.drain(..std::mem::take(&mut self.taken));
            wire.receive_bytes(socket, input, self.read_bytes);
        }
    }

    /// Fills the sink from the input. True if plaintext is left over.
    fn decrypt(&mut self) -> bool {
        loop {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => {
                    self.is_drained = true;
                    return false;
                }
                Ok(plaintext) => match self.sink.as_mut().map_or(0, |sink| sink.take(plaintext)) {
                    0 => return true,
                    taken => reader.consume(taken),
                },
                Err(_) => {
                    if !self.feed() {
                        return false;
                    }
                }
            }
        }
    }

    /// Gives TLS the next piece of the input. False if there is none to give.
    fn feed(&mut self) -> bool {
        let Some(input) = &self.input else {
            return false;
        };
        let mut unread = &input[self.taken..];
        if unread.is_empty() || self.failure.is_some() {
            self.taken = input.len();
            return false;
        }
        // One byte is enough for TLS to fail on, but it takes the whole magic to know a plain peer.
        let is_opening = self.handshake_bytes == 0;
        if is_opening && unread.len() < MAGIC.len() && MAGIC.starts_with(unread) {
            return false;
        }
        let is_plain = is_opening && unread.starts_with(MAGIC);
        let fed = match self.tls.read_tls(&mut unread) {
            Ok(fed) => fed,
            Err(error) => {
                self.failure = Some(Failure::of_socket(&error));
                return true;
            }
        };
        self.taken += fed;
        if self.tls.is_handshaking() {
            self.handshake_bytes += fed;
        }
        self.failure = match self.tls.process_new_packets() {
            Err(_) if is_plain => Some(Failure::plain_peer()),
            Err(error) => Some(Failure::of_tls(&error)),
            Ok(_) => (self.tls.is_handshaking() && self.handshake_bytes > MAX_HANDSHAKE_BYTES)
                .then(|| Failure::long_handshake(MAX_HANDSHAKE_BYTES)),
        };
        true
    }

    /// The next ciphertext for the socket, if that is free: TLS's own, and then the source's.
    fn encrypt(&mut self) -> Option<Vec<u8>> {
        // Only a refusal is worth an alert. After any other failure the socket is just reset.
        if self.write_failure.is_some() || (self.failure.is_some() && !self.is_refused()) {
            return None;
        }
        let output = self.output.as_mut()?;
        let may_send = self.failure.is_none() && !self.tls.is_handshaking();
        let source = self.source.as_mut().filter(|_| may_send);
        if let Err(error) = fill(output, &mut self.tls, source) {
            self.write_failure = Some(Failure::of_socket(&error));
            return None;
        }
        self.output.take_if(|output| !output.is_empty())
    }

    fn send_result(&self) -> Option<io::Result<()>> {
        let source = self.source.as_ref().filter(|_| self.output.is_some())?;
        match self.failure.as_ref().or(self.write_failure.as_ref()) {
            Some(failure) => Some(Err(failure.to_error())),
            None if !self.tls.is_handshaking() => source.is_spent().then_some(Ok(())),
            None => self
                .is_drained
                .then(|| Err(Failure::cut_short().to_error())),
        }
    }

    fn receive_result(&mut self, has_plaintext: bool) -> Option<io::Result<usize>> {
        let received = self.sink.as_ref()?.received;
        // The caller does not know of a write that is TLS's own. It might close the socket before
        // the alert is out, or try to detach it before the handshake's last write is reaped.
        if self.output.is_none() && self.source.is_none() {
            return None;
        }
        match &self.failure {
            _ if received > 0 => Some(Ok(received)),
            _ if has_plaintext => Some(Err(io::ErrorKind::InvalidInput.into())),
            // A receive after a refusal drops what comes until the peer closes, so that a caller
            // can part without a reset.
            Some(failure) if !self.has_reported_refusal => {
                self.has_reported_refusal = failure.is_refusal();
                Some(Err(failure.to_error()))
            }
            _ => self.is_drained.then_some(Ok(0)),
        }
    }
}

/// Appends what TLS has to say, and then records of `source` until the buffer is full.
fn fill(
    output: &mut Vec<u8>,
    tls: &mut Connection,
    mut source: Option<&mut Source>,
) -> io::Result<()> {
    loop {
        while tls.wants_write() {
            tls.write_tls(output)?;
        }
        let has_room = output.len() + RECORD_BYTES + RECORD_OVERHEAD_BYTES <= MAX_BUFFER_BYTES;
        let Some(source) = source
            .as_mut()
            .filter(|source| has_room && !source.is_spent())
        else {
            return Ok(());
        };
        // Left to double, the buffer would overshoot its limit.
        if output.capacity() > 2 * RECORD_BYTES {
            output.reserve_exact(MAX_BUFFER_BYTES - output.len());
        }
        source.write_record(&mut tls.writer())?;
    }
}
