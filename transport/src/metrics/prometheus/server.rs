//! One thread that answers scrapes. It blocks on no client, and holds a bounded number of them for
//! a bounded time.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use super::http::{self, MAX_REQUEST_BYTES};
use super::page::Format;

/// The most open connections. One more evicts the oldest, so idle ones cannot lock a scraper out.
const MAX_CLIENTS: usize = 32;
/// How long a connection may stay open: Prometheus's default scrape timeout.
const CLIENT_TIME: Duration = Duration::from_secs(10);
/// How soon to accept again after running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const STOP: Token = Token(0);
const LISTENER: Token = Token(1);

/// Serves a node's metrics over HTTP, and keeps the node alive, until it is dropped.
///
/// Made by [`Node::serve_metrics`](crate::Node::serve_metrics).
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct MetricsServer {
    address: SocketAddr,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl MetricsServer {
    pub(super) fn start(
        listener: std::net::TcpListener,
        render: impl Fn(Format) -> String + Send + 'static,
    ) -> io::Result<MetricsServer> {
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        let poll = Poll::new()?;
        poll.registry()
            .register(&mut listener, LISTENER, Interest::READABLE)?;
        let stop = Waker::new(poll.registry(), STOP)?;
        let mut clients = Clients {
            poll,
            listener,
            open: BTreeMap::new(),
            newest: LISTENER,
            accept_at: None,
        };
        let thread = thread::Builder::new()
            .name("ringweir-http".into())
            .spawn(move || {
                if let Err(error) = clients.serve(&render) {
                    tracing::error!("metrics are no longer served on {address}: {error}");
                }
            })?;
        Ok(MetricsServer {
            address,
            stop,
            thread: Some(thread),
        })
    }

    /// The address that was bound, with the real port.
    pub fn local_address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

struct Clients {
    poll: Poll,
    listener: TcpListener,
    /// Tokens only rise, so the first is the oldest.
    open: BTreeMap<Token, Client>,
    newest: Token,
    /// Set while connections may be waiting: the listener announces only new ones.
    accept_at: Option<Instant>,
}

impl Clients {
    fn serve(&mut self, render: &dyn Fn(Format) -> String) -> io::Result<()> {
        let mut events = Events::with_capacity(MAX_CLIENTS + 2);
        loop {
            let deadline = self.open.values().next().map(|oldest| oldest.deadline);
            let due = deadline.into_iter().chain(self.accept_at).min();
            let wait = due.map(|due| due.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, wait) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            let now = Instant::now();
            for event in &events {
                match event.token() {
                    STOP => return Ok(()),
                    LISTENER => self.accept_at = Some(now),
                    token => self.serve_client(token, render),
                }
            }
            self.open.retain(|_, client| client.deadline > now);
            if self.accept_at.is_some_and(|due| due <= now) {
                self.accept();
            }
        }
    }

    /// Accepts one connection a turn, so that a burst cannot evict a client before it is read.
    fn accept(&mut self) {
        match self.listener.accept() {
            Ok((mut socket, _)) => {
                self.newest.0 += 1;
                let interest = Interest::READABLE | Interest::WRITABLE;
                if self
                    .poll
                    .registry()
                    .register(&mut socket, self.newest, interest)
                    .is_ok()
                {
                    self.open.insert(self.newest, Client::new(socket));
                }
                if self.open.len() > MAX_CLIENTS {
                    self.open.pop_first();
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.accept_at = None,
            Err(_) => self.accept_at = Some(Instant::now() + ACCEPT_PAUSE),
        }
    }

    fn serve_client(&mut self, token: Token, render: &dyn Fn(Format) -> String) {
        let Some(client) = self.open.get_mut(&token) else {
            return;
        };
        if !client
            .advance(render)
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        {
            self.open.remove(&token);
        }
    }
}

struct Client {
    socket: TcpStream,
    deadline: Instant,
    stage: Stage,
}

enum Stage {
    Asking(Vec<u8>),
    Taking {
        response: Vec<u8>,
        sent: usize,
    },
    /// Closing a socket with input unread resets it, which can cut the response short.
    Leaving {
        unread_limit: usize,
    },
}

impl Client {
    fn new(socket: TcpStream) -> Client {
        Client {
            socket,
            deadline: Instant::now() + CLIENT_TIME,
            stage: Stage::Asking(Vec::new()),
        }
    }

    /// Goes on until the socket would block. Any other outcome is the end of the client.
    fn advance(&mut self, render: &dyn Fn(Format) -> String) -> io::Result<()> {
        let mut input = [0; 4096];
        loop {
            match &mut self.stage {
                Stage::Asking(request) => {
                    match self.socket.read(&mut input)? {
                        0 => return Ok(()),
                        len => request.extend_from_slice(&input[..len]),
                    }
                    if let Some(response) = http::respond(request, render) {
                        self.stage = Stage::Taking { response, sent: 0 };
                    }
                }
                Stage::Taking { response, sent } => {
                    *sent += self.socket.write(&response[*sent..])?;
                    if *sent == response.len() {
                        self.socket.shutdown(Shutdown::Write)?;
                        self.stage = Stage::Leaving {
                            unread_limit: MAX_REQUEST_BYTES,
                        };
                    }
                }
                Stage::Leaving { unread_limit } => match self.socket.read(&mut input)? {
                    len if len == 0 || len > *unread_limit => return Ok(()),
                    len => *unread_limit -= len,
                },
            }
        }
    }
}
