//! The dialling end of a handshake, and its retries. Only this end ever dials again.

use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use ringweir_engine::SocketId;

use super::line::{Line, Side};
use super::{Connections, Owner, terms};
use crate::medium::{Done, is_refusal};
use crate::protocol::Peer;
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::{ANY_CORE, Greeting, HELLO_BYTES, Hello, Status, Token};
use crate::{CoreIndex, Error, ErrorKind, Event};

const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

/// Whom to connect to. A [`SocketAddr`] converts into one.
///
/// ```
/// let dial = ringweir::Dial::resolve("localhost:7000")?.core(3);
/// # Ok::<(), ringweir::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Dial {
    /// Never empty.
    addresses: Vec<SocketAddr>,
    core: Option<CoreIndex>,
    server_name: Option<String>,
}

impl From<SocketAddr> for Dial {
    fn from(address: SocketAddr) -> Dial {
        Dial {
            addresses: vec![address],
            core: None,
            server_name: None,
        }
    }
}

impl Dial {
    /// Looks up `host:port`, which may block. The host's addresses are tried in turn.
    ///
    /// # Errors
    /// If the text is not `host:port`, or the host is unknown.
    pub fn resolve(address: &str) -> Result<Dial, Error> {
        let failed = |cause: &dyn Display| {
            Error::new(
                ErrorKind::Unreachable,
                format!("cannot resolve {address:?}: {cause}. An address is host:port"),
            )
        };
        let addresses: Vec<_> = address
            .to_socket_addrs()
            .map_err(|error| failed(&error))?
            .collect();
        if addresses.is_empty() {
            return Err(failed(&"the host has no address"));
        }
        let host = address
            .rsplit_once(':')
            .filter(|_| address.parse::<SocketAddr>().is_err());
        Ok(Dial {
            addresses,
            core: None,
            server_name: host.map(|(host, _)| host.to_owned()),
        })
    }

    /// Asks for one of the peer's cores. By default the link goes to the one that listens.
    pub fn core(self, core: impl Into<CoreIndex>) -> Dial {
        Dial {
            core: Some(core.into()),
            ..self
        }
    }

    /// The name that the peer's certificate must have, under TLS. By default it is the host that
    /// was resolved, or else the IP address.
    pub fn server_name(self, name: impl Into<String>) -> Dial {
        Dial {
            server_name: Some(name.into()),
            ..self
        }
    }
}

#[derive(Clone, Copy)]
enum Step {
    Resting,
    Waiting { until: Time },
    Trying { socket: SocketId, until: Time },
}

pub(super) struct Dialler {
    dial: Dial,
    core: u16,
    step: Step,
    failures: u32,
    /// The node that welcomed this link.
    peer_node: Option<Token>,
}

impl Dialler {
    pub(super) fn attempt(&self) -> Option<SocketId> {
        if let Step::Trying { socket, .. } = self.step {
            Some(socket)
        } else {
            None
        }
    }

    pub(super) fn forget_failures(&mut self) {
        self.failures = 0;
    }

    /// The first retry is at once. Links that broke together drift apart by their tokens.
    fn backoff(&self, token: &Token) -> Duration {
        let Some(doublings) = self.failures.checked_sub(1) else {
            return Duration::ZERO;
        };
        let full = (FIRST_BACKOFF * (1 << doublings.min(16))).min(LONGEST_BACKOFF);
        full - full * u32::from(token[doublings as usize % token.len()]) / 512
    }
}

impl Line {
    fn dialler(&mut self) -> &mut Dialler {
        let Side::Dialler(dialler) = &mut self.side else {
            unreachable!("only a dialler makes attempts")
        };
        dialler
    }
}

impl Connections {
    pub(crate) fn dial(&mut self, dial: Dial) -> Result<Key, Error> {
        let address = dial.addresses[0];
        let core = match dial.core {
            None => ANY_CORE,
            Some(core) => u16::try_from(core.0)
                .ok()
                .filter(|core| *core != ANY_CORE)
                .ok_or_else(|| {
                    Error::usage(format!(
                        "no node has a core {core}. Cores are numbered from 0"
                    ))
                })?,
        };
        let failed = |error| Error::host(format_args!("dial {address}"), error);
        let token = self.medium.random().map_err(failed)?;
        let socket = match self.medium.connect(address, dial.server_name.as_deref()) {
            Ok(socket) => Some(socket),
            // The host may lack IPv6, and the next address may do.
            Err(_) if dial.addresses.len() > 1 => None,
            Err(error) => return Err(failed(error)),
        };
        let link = self.protocol.add_link(Peer::Remote(address));
        let link = link.inspect_err(|_| {
            socket
                .into_iter()
                .for_each(|socket| self.medium.close(socket, true))
        })?;
        let dialler = Dialler {
            dial,
            core,
            step: Step::Resting,
            failures: 0,
            peer_node: None,
        };
        let mut line = Line::new(Side::Dialler(dialler), token, address);
        self.timers.set(
            *line
                .deadline
                .insert(self.protocol.now + self.protocol.settings.connect_timeout),
            link,
        );
        self.lines.insert(link, line);
        match socket {
            Some(socket) => self.begin_attempt(link, socket),
            None => self.dial_later(link),
        }
        Ok(link)
    }

    fn begin_attempt(&mut self, link: Key, socket: SocketId) {
        let until = self.protocol.now + self.protocol.settings.handshake_timeout;
        let line = self.lines.get_mut(&link).expect("the link has a line");
        line.epoch += 1;
        line.dialler().step = Step::Trying { socket, until };
        self.owners.insert(socket, Owner::Attempt(link));
        self.timers.set(until, link);
    }

    pub(super) fn dial_later(&mut self, link: Key) {
        let line = self.lines.get_mut(&link).expect("the link has a line");
        let (token, established) = (line.token, line.established);
        let dialler = line.dialler();
        let until = self.protocol.now + dialler.backoff(&token);
        dialler.step = Step::Waiting { until };
        dialler.failures += 1;
        if !established {
            line.address =
                dialler.dial.addresses[dialler.failures as usize % dialler.dial.addresses.len()];
        }
        self.timers.set(until, link);
    }

    pub(super) fn on_dial_deadline(&mut self, link: Key) {
        let Some(Line {
            side: Side::Dialler(dialler),
            address,
            ..
        }) = self.lines.get(&link)
        else {
            return;
        };
        match dialler.step {
            Step::Waiting { until } if until <= self.protocol.now => {
                match self
                    .medium
                    .connect(*address, dialler.dial.server_name.as_deref())
                {
                    Ok(socket) => self.begin_attempt(link, socket),
                    Err(error) => self.retry(link, error),
                }
            }
            Step::Trying { until, .. } if until <= self.protocol.now => {
                self.retry(link, "no answer within ringweir.link.handshake-timeout");
            }
            _ => {}
        }
    }

    fn retry(&mut self, link: Key, cause: impl Display) {
        let line = self.lines.get_mut(&link).expect("the link has a line");
        line.trouble = cause.to_string();
        if let Some(socket) = line.dialler().attempt() {
            self.close(socket, true);
        }
        self.dial_later(link);
    }

    pub(super) fn on_attempt_done(&mut self, link: Key, done: Done) {
        let Some(line) = self.live_line(link) else {
            return;
        };
        let address = line.address;
        match done {
            Done::Connected {
                socket,
                result: Ok(()),
            } => {
                let status = if line.established {
                    Status::Resume
                } else {
                    Status::New
                };
                let (core, token, epoch) = (line.dialler().core, line.token, line.epoch);
                let hello = Hello {
                    core,
                    position: self.protocol.restart_intake(link),
                    ..self.hello(status, token, epoch)
                };
                self.medium.send_bytes(socket, hello.encode());
            }
            Done::SentBytes {
                socket,
                result: Ok(()),
                ..
            } => self.medium.receive_bytes(socket, Vec::new(), HELLO_BYTES),
            Done::ReceivedBytes {
                socket,
                result: Ok(1..),
                bytes,
            } => match Hello::decode(&bytes) {
                Greeting::Incomplete => {
                    let missing = HELLO_BYTES - bytes.len();
                    self.medium.receive_bytes(socket, bytes, missing);
                }
                Greeting::Hello(hello) => self.on_answer(link, socket, &hello),
                Greeting::Tls => self.protocol.fail_link(link, terms::speaks_tls(address)),
                Greeting::Foreign if !line.established => {
                    let message = format!(
                        "{address} is not a Ringweir node: it answers in another protocol. Check the port"
                    );
                    self.protocol
                        .fail_link(link, Error::new(ErrorKind::Incompatible, message));
                }
                Greeting::Foreign | Greeting::Damaged => {
                    self.retry(link, "the answer to the handshake was damaged")
                }
            },
            Done::ReceivedBytes { result: Ok(0), .. } => {
                self.retry(link, "the peer closed the connection during the handshake")
            }
            Done::Connected {
                result: Err(error), ..
            }
            | Done::SentBytes {
                result: Err(error), ..
            }
            | Done::ReceivedBytes {
                result: Err(error), ..
            } => {
                if is_refusal(&error) {
                    self.protocol
                        .fail_link(link, terms::failed_tls(address, &error));
                } else {
                    self.retry(link, error);
                }
            }
            _ => unreachable!("a handshake uses no segment"),
        }
    }

    fn on_answer(&mut self, link: Key, socket: SocketId, theirs: &Hello) {
        let identity = self.medium.identity(socket);
        let mismatch = self.mismatch(theirs, self.lines[&link].address);
        let line = self.lines.get_mut(&link).expect("the link has a line");
        let (address, resumed) = (line.address, line.established);
        // TCP lets a socket connect to itself while nothing listens on a local port.
        if matches!(theirs.status, Status::New | Status::Resume) {
            return self.retry(link, "nothing listens there");
        }
        let known_node = line.dialler().peer_node;
        let error = match mismatch {
            _ if known_node.is_some_and(|node| node != theirs.node) => {
                terms::refusal(theirs, address, known_node)
            }
            Some((_, error)) => error,
            None if theirs.status != Status::Welcome => terms::refusal(theirs, address, known_node),
            None if (theirs.token, theirs.epoch) != (line.token, line.epoch) => {
                Error::protocol("it welcomed another link")
            }
            None if resumed && identity != line.identity => {
                Error::protocol("it came back with another certificate")
            }
            None => {
                line.identity = identity;
                let dialler = line.dialler();
                (dialler.step, dialler.core, dialler.peer_node) =
                    (Step::Resting, theirs.core, Some(theirs.node));
                if !resumed {
                    line.deadline = None;
                    self.protocol.raise(Event::Connected {
                        link: self.protocol.link_id(link),
                    });
                }
                return self.start_line(link, socket, theirs, false, resumed);
            }
        };
        self.protocol.fail_link(link, error);
    }
}
