//! A TCP proxy on loopback that injects faults: resets, flipped bits, short writes and silence.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringweir::{Config, Dial, Event};
use socket2::SockRef;

use crate::{End, Pair, Pollable};

/// How long a blocked thread may take to notice that its connection has been cut.
const TICK: Duration = Duration::from_millis(20);

/// Which bytes count towards a fault's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// From the side that dialled to the upstream.
    Up,
    /// From the upstream to the side that dialled.
    Down,
    /// Both, in the order in which the proxy meets them.
    Either,
}

/// What a [`Proxy`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProxyStats {
    /// Connections carried.
    pub connections: u64,
    /// Bytes carried to the upstream.
    pub bytes_up: u64,
    /// Bytes carried from the upstream.
    pub bytes_down: u64,
    /// Pieces that those bytes were written in.
    pub writes: u64,
    /// Connections reset.
    pub resets: u64,
    /// Bits flipped.
    pub flips: u64,
}

/// Faults of one kind that are still to come. Each counts its bytes from the one before.
#[derive(Default)]
struct Schedule(VecDeque<(Way, u64)>);

impl Schedule {
    /// Lets up to `len` bytes go `way`. If a fault falls due among them, says after how many.
    fn pass(&mut self, way: Way, len: usize) -> Option<usize> {
        let (counted, left) = self.0.front_mut()?;
        if *counted != way && *counted != Way::Either {
            return None;
        }
        if *left >= len as u64 {
            *left -= len as u64;
            return None;
        }
        self.0.pop_front().map(|(_, left)| left as usize)
    }
}

struct State {
    upstream: SocketAddr,
    random: fastrand::Rng,
    piece_bytes: RangeInclusive<usize>,
    resets: Schedule,
    flips: Schedule,
    silent: bool,
    stopped: bool,
    connections: Vec<Weak<Connection>>,
    stats: ProxyStats,
}

impl State {
    /// Takes the next piece of `bytes` and damages it as planned. Returns its length, and whether
    /// the connection ends after it.
    fn next_piece(&mut self, way: Way, bytes: &mut [u8]) -> (usize, bool) {
        let len = bytes.len().min(self.random.usize(self.piece_bytes.clone()));
        let cut = self.resets.pass(way, len);
        let len = cut.unwrap_or(len);
        let mut at = 0;
        while let Some(intact) = self.flips.pass(way, len - at) {
            bytes[at + intact] ^= 1 << self.random.u8(..8);
            at += intact + 1;
            self.stats.flips += 1;
        }
        match way {
            Way::Up => self.stats.bytes_up += len as u64,
            _ => self.stats.bytes_down += len as u64,
        }
        self.stats.writes += 1;
        self.stats.resets += u64::from(cut.is_some());
        (len, cut.is_some())
    }

    fn draw(&mut self, times: usize, gap_bytes: RangeInclusive<u64>) -> Vec<(Way, u64)> {
        (0..times)
            .map(|_| (Way::Either, self.random.u64(gap_bytes.clone())))
            .collect()
    }
}

/// Listens on a free loopback port and carries every connection to its upstream, on threads of
/// its own. It injects no fault until one is planned, which can be done at any time.
///
/// The seed fixes the offsets of the faults. Which frame lies at an offset still depends on timing.
///
/// ```
/// # let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
/// let proxy = ringweir_tests::Proxy::start(upstream.local_addr().unwrap(), 7);
/// proxy.split(1..=100_000).reset_randomly(100, 0..=10 << 20).flip_randomly(20, 0..=40 << 20);
/// // Dial `proxy.address()`, and afterwards look at its `stats`.
/// assert_eq!(proxy.stats().resets, 0);
/// ```
pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    acceptor: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Starts a proxy for `upstream`, which is on loopback.
    pub fn start(upstream: SocketAddr, seed: u64) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State {
            upstream,
            random: fastrand::Rng::with_seed(seed),
            piece_bytes: usize::MAX..=usize::MAX,
            resets: Schedule::default(),
            flips: Schedule::default(),
            silent: false,
            stopped: false,
            connections: Vec::new(),
            stats: ProxyStats::default(),
        }));
        let shared = state.clone();
        let proxy = Proxy {
            address: listener.local_addr().unwrap(),
            state,
            acceptor: Some(thread::spawn(move || accept(&listener, &shared))),
        };
        proxy.redirect(upstream);
        proxy
    }

    /// The address to dial.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Writes in pieces whose sizes are drawn from `piece_bytes`; `1..=1` is a byte at a time.
    pub fn split(&self, piece_bytes: RangeInclusive<usize>) -> &Proxy {
        assert!(*piece_bytes.start() > 0, "a piece has at least one byte");
        self.state().piece_bytes = piece_bytes;
        self
    }

    /// Plans a reset in place of the byte that follows `bytes` more going `way`. They are counted
    /// from the planned reset before this one, or from now if there is none.
    pub fn reset_after(&self, way: Way, bytes: u64) -> &Proxy {
        self.state().resets.0.push_back((way, bytes));
        self
    }

    /// Plans `times` resets, each a number of bytes drawn from `gap_bytes` after the one before.
    pub fn reset_randomly(&self, times: usize, gap_bytes: RangeInclusive<u64>) -> &Proxy {
        let mut state = self.state();
        let drawn = state.draw(times, gap_bytes);
        state.resets.0.extend(drawn);
        self
    }

    /// Resets every open connection at once.
    pub fn reset_now(&self) -> &Proxy {
        let mut state = self.state();
        for connection in std::mem::take(&mut state.connections) {
            if let Some(connection) = connection.upgrade() {
                state.stats.resets += u64::from(connection.cut());
            }
        }
        self
    }

    /// Plans to flip one bit of the byte that follows `bytes` more going `way`. They are counted
    /// from the planned flip before this one, or from now if there is none.
    pub fn flip_after(&self, way: Way, bytes: u64) -> &Proxy {
        self.state().flips.0.push_back((way, bytes));
        self
    }

    /// Plans `times` flips, each a number of bytes drawn from `gap_bytes` after the one before.
    pub fn flip_randomly(&self, times: usize, gap_bytes: RangeInclusive<u64>) -> &Proxy {
        let mut state = self.state();
        let drawn = state.draw(times, gap_bytes);
        state.flips.0.extend(drawn);
        self
    }

    /// How many planned resets and flips have not happened yet.
    pub fn faults_to_come(&self) -> usize {
        let state = self.state();
        state.resets.0.len() + state.flips.0.len()
    }

    /// Forgets the planned resets and flips.
    pub fn clear_faults(&self) -> &Proxy {
        let mut state = self.state();
        state.resets.0.clear();
        state.flips.0.clear();
        self
    }

    /// While silent, the proxy accepts connections but holds back every byte and every close.
    pub fn set_silent(&self, silent: bool) -> &Proxy {
        self.state().silent = silent;
        self
    }

    /// Sends new connections to `upstream`. If nothing listens there, they are reset.
    pub fn redirect(&self, upstream: SocketAddr) -> &Proxy {
        assert!(upstream.ip().is_loopback(), "{upstream} is not on loopback");
        self.state().upstream = upstream;
        self
    }

    /// What it has done so far.
    pub fn stats(&self) -> ProxyStats {
        self.state().stats
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state().stopped = true;
        self.reset_now();
        // Only a connection ends the wait in `accept`.
        if TcpStream::connect(self.address).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
    }
}

fn accept(listener: &TcpListener, state: &Arc<Mutex<State>>) {
    for client in listener.incoming().flatten() {
        let mut locked = state.lock().unwrap();
        if locked.stopped {
            return;
        }
        let Ok(upstream) = TcpStream::connect(locked.upstream) else {
            abort_on_close(&client);
            continue;
        };
        let connection = Arc::new(Connection::new(client, upstream));
        locked.connections.retain(|open| open.strong_count() > 0);
        locked.connections.push(Arc::downgrade(&connection));
        locked.stats.connections += 1;
        for way in [Way::Up, Way::Down] {
            let (connection, state) = (connection.clone(), state.clone());
            thread::spawn(move || {
                if connection.carry(way, &state).is_none() {
                    connection.cut();
                }
            });
        }
    }
}

fn abort_on_close(socket: &TcpStream) {
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
}

/// Both sockets close when the second of the two threads that carry them lets go.
struct Connection {
    client: TcpStream,
    upstream: TcpStream,
    is_cut: AtomicBool,
}

impl Connection {
    fn new(client: TcpStream, upstream: TcpStream) -> Connection {
        for socket in [&client, &upstream] {
            let _ = socket.set_nodelay(true);
            let _ = socket.set_write_timeout(Some(TICK));
        }
        Connection {
            client,
            upstream,
            is_cut: AtomicBool::new(false),
        }
    }

    /// Returns whether the connection was whole until now.
    fn cut(&self) -> bool {
        let was_whole = !self.is_cut.swap(true, SeqCst);
        for socket in [&self.client, &self.upstream] {
            abort_on_close(socket);
            // This wakes a blocked read, and puts nothing on the wire.
            let _ = socket.shutdown(Shutdown::Read);
        }
        was_whole
    }

    /// Carries bytes one way until they end cleanly, or with `None` until they must be cut off.
    fn carry(&self, way: Way, state: &Mutex<State>) -> Option<()> {
        let (mut from, to) = match way {
            Way::Up => (&self.client, &self.upstream),
            _ => (&self.upstream, &self.client),
        };
        let mut buffer = vec![0; 64 << 10];
        loop {
            let read = from.read(&mut buffer);
            drop(self.lock_unless_cut(state)?);
            let mut rest = match read {
                Ok(0) => return to.shutdown(Shutdown::Write).ok(),
                Ok(len) => &mut buffer[..len],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(_) => return None,
            };
            while !rest.is_empty() {
                let (len, is_last) = self.lock_unless_cut(state)?.next_piece(way, rest);
                self.write(to, &rest[..len])?;
                if is_last {
                    return None;
                }
                rest = &mut rest[len..];
            }
        }
    }

    /// Waits out a silence, unless the connection is cut.
    fn lock_unless_cut<'a>(&self, state: &'a Mutex<State>) -> Option<MutexGuard<'a, State>> {
        loop {
            let locked = state.lock().unwrap();
            if self.is_cut.load(SeqCst) {
                return None;
            }
            if !locked.silent {
                return Some(locked);
            }
            drop(locked);
            thread::sleep(TICK / 4);
        }
    }

    fn write(&self, mut to: &TcpStream, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() && !self.is_cut.load(SeqCst) {
            match to.write(bytes) {
                Ok(len) => bytes = &bytes[len..],
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(_) => return None,
            }
        }
        Some(())
    }
}

impl Pair {
    /// Two nodes with the same settings, linked through a proxy.
    pub fn through_proxy(config: Config, seed: u64) -> (Pair, Proxy) {
        let (mut client, mut server) = (End::new(config.clone()), End::new(config));
        let proxy = Proxy::start(server.core.listen("127.0.0.1:0").unwrap(), seed);
        let client_link = client.core.connect(proxy.address()).unwrap();
        (Pair::over(client, server, client_link), proxy)
    }

    /// Makes a new link between the same two cores, and forgets their events.
    #[track_caller]
    pub fn relink(&mut self, dial: impl Into<Dial>) {
        self.client.events.clear();
        self.server.events.clear();
        self.client_link = self.client.core.connect(dial).unwrap();
        self.server_link = self.wait_for(|pair| pair.server.take_accepted());
        self.wait_until(|pair| {
            pair.client
                .events
                .iter()
                .any(|event| matches!(event, Event::Connected { .. }))
        });
    }
}
