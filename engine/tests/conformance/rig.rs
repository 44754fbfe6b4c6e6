//! A reactor with an arena, and the steps that most tests share.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringweir_engine::{
    Arena, Completion, Driver, Mode, Need, PoolId, Pools, Reactor, ReactorOptions, Segment, Slice,
    SocketId, Waker, ZeroCopy,
};
use socket2::SockRef;

pub const SEGMENT_BYTES: usize = 16 * 1024;
pub const SEGMENTS: usize = 64;
pub const LOOPBACKS: [&str; 2] = ["127.0.0.1:0", "[::1]:0"];

/// Longer than anything should take, on any machine.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const MOMENT: Duration = Duration::from_millis(20);
pub const SPIN: Option<Duration> = Some(Duration::ZERO);

/// Tests run one at a time, so that their arenas fit an ordinary user's locked-memory limit.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub mode: Mode,
    pub zero_copy: ZeroCopy,
    /// The path of the running test.
    pub test: &'static str,
}

impl Setup {
    pub fn options(self) -> ReactorOptions {
        ReactorOptions {
            best: self.mode,
            worst: self.mode,
            zero_copy: self.zero_copy,
            ..ReactorOptions::default()
        }
    }

    pub fn rig(self) -> Rig {
        self.rig_with(self.options())
    }

    pub fn rig_with(self, options: ReactorOptions) -> Rig {
        let rig = Rig::new(&arena(), options);
        assert_eq!(rig.reactor.mode(), self.mode);
        assert_eq!(rig.reactor.step_down(), None);
        rig
    }
}

pub fn arena() -> Arena {
    Arena::new(SEGMENT_BYTES, SEGMENTS, false).unwrap()
}

pub struct Rig {
    pub reactor: Reactor,
    pub waker: Waker,
    pub memory: Memory,
    /// How `next` polls.
    pub wait: Option<Duration>,
}

impl Rig {
    pub fn new(arena: &Arena, options: ReactorOptions) -> Self {
        Self::on(arena, &Driver::probe(arena, options).unwrap())
    }

    pub fn on(arena: &Arena, driver: &Driver) -> Self {
        let waker = Waker::new().unwrap();
        let reactor = Reactor::new(driver, waker.clone()).unwrap();
        Self {
            reactor,
            waker,
            memory: Memory::new(arena),
            wait: Some(TIMEOUT),
        }
    }

    /// A socket of the reactor, and its peer.
    pub fn pair(&mut self) -> (SocketId, TcpStream) {
        let (local, peer) = streams(LOOPBACKS[0]);
        (self.reactor.attach(local).unwrap(), peer)
    }

    /// A pair with a send in flight that cannot finish until the peer reads.
    pub fn blocked_pair(&mut self) -> (SocketId, TcpStream) {
        let (local, peer) = streams(LOOPBACKS[0]);
        SockRef::from(&local)
            .set_send_buffer_size(64 * 1024)
            .unwrap();
        let socket = self.reactor.attach(local).unwrap();
        let slice = self.memory.slice(&pattern(SEGMENT_BYTES));
        self.reactor.send(socket, vec![slice; 1024]);
        self.expect_nothing();
        (socket, peer)
    }

    /// A pair whose sender can queue far more than its peer has room for.
    pub fn narrow_pair(&mut self) -> (SocketId, TcpStream) {
        let (local, peer) = streams(LOOPBACKS[0]);
        SockRef::from(&local).set_send_buffer_size(1 << 20).unwrap();
        SockRef::from(&peer)
            .set_recv_buffer_size(64 * 1024)
            .unwrap();
        (self.reactor.attach(local).unwrap(), peer)
    }

    pub fn next(&mut self) -> Completion {
        let start = Instant::now();
        loop {
            if let Some(completion) = self.reactor.next_completion() {
                return completion;
            }
            self.reactor.poll(self.wait).unwrap();
            assert!(start.elapsed() < TIMEOUT, "no completion came in time");
        }
    }

    pub fn expect_nothing(&mut self) {
        self.reactor.poll(Some(MOMENT)).unwrap();
        let completion = self.reactor.next_completion();
        assert!(completion.is_none(), "{completion:?}");
    }

    pub fn sent(&mut self) -> io::Result<()> {
        match self.next() {
            Completion::Sent { result, slices, .. } if slices.is_empty() => result,
            Completion::SentBytes { result, bytes, .. } if bytes.is_empty() => result,
            other => panic!("expected a send's completion, got {other:?}"),
        }
    }

    pub fn received(&mut self) -> (io::Result<usize>, Vec<Segment>) {
        match self.next() {
            Completion::Received {
                result, targets, ..
            } => (result, targets),
            other => panic!("expected a receive's completion, got {other:?}"),
        }
    }

    pub fn send(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<()> {
        self.reactor.send(socket, self.memory.slices(bytes));
        self.sent()
    }

    pub fn start_receive(&mut self, socket: SocketId) {
        let mut target = self.memory.segment();
        target.limit(512);
        self.reactor.receive(socket, vec![target]);
    }

    pub fn receive(&mut self, socket: SocketId) -> io::Result<Vec<u8>> {
        self.start_receive(socket);
        let (result, targets) = self.received();
        result.map(|_| targets[0].filled().to_vec())
    }

    /// Sends a message out and has the peer send it back.
    pub fn echo(&mut self, socket: SocketId, mut peer: &TcpStream) {
        self.send(socket, b"ping").unwrap();
        io::copy(&mut peer.take(4), &mut peer).unwrap();
        assert_eq!(self.receive(socket).unwrap(), b"ping");
    }

    pub fn poll_until_segments_return(&mut self) {
        let start = Instant::now();
        while self.memory.in_use() > 0 {
            assert!(start.elapsed() < TIMEOUT, "segments never returned");
            self.reactor.poll(Some(Duration::from_millis(1))).unwrap();
        }
    }
}

/// One pool with a whole arena.
pub struct Memory {
    pools: Pools,
    pool: PoolId,
}

impl Memory {
    pub fn new(arena: &Arena) -> Self {
        Self::waking(arena, Waker::new().unwrap())
    }

    pub fn waking(arena: &Arena, waker: Waker) -> Self {
        let mut pools = Pools::new(arena, waker);
        let pool = pools.create(0, usize::MAX).unwrap();
        pools.refresh();
        Self { pools, pool }
    }

    pub fn forbid_pinning(&mut self) {
        self.pools.forbid_pinning(self.pool);
    }

    pub fn in_use(&mut self) -> usize {
        while self.pools.next_returned().is_some() {
            self.pools.unreserve(self.pool, 1);
        }
        self.pools.counts(self.pool).in_use
    }

    pub fn segment(&mut self) -> Segment {
        self.in_use();
        let reserved = self.pools.reserve_for(self.pool, Need::Promised);
        reserved.expect("the arena is used up");
        self.pools.take(self.pool, 0)
    }

    pub fn slice(&mut self, bytes: &[u8]) -> Slice {
        let mut segment = self.segment();
        segment.extend_from_slice(bytes);
        segment.freeze()
    }

    /// Leaves a gap in each segment, so that no two slices are neighbours.
    pub fn slices(&mut self, bytes: &[u8]) -> Vec<Slice> {
        bytes
            .chunks(SEGMENT_BYTES - 1)
            .map(|chunk| self.slice(chunk))
            .collect()
    }
}

pub fn streams(address: &str) -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind(address).unwrap();
    let local = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (peer, _) = listener.accept().unwrap();
    local.set_nodelay(true).unwrap();
    peer.set_nodelay(true).unwrap();
    peer.set_read_timeout(Some(TIMEOUT)).unwrap();
    (local, peer)
}

/// Bytes whose period is prime, so that a misplaced run shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

pub fn read_to_end(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

pub fn read_in_background(stream: TcpStream) -> JoinHandle<Vec<u8>> {
    thread::spawn(move || read_to_end(&stream).unwrap())
}
