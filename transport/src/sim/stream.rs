//! One direction of one connection: bytes leave at the path's rate and arrive after its delay.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use crate::time::{Time, nanos};

/// What lies between the two ends of a link. Both directions are alike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    /// One way.
    pub(crate) delay: Duration,
    pub(crate) bits_per_second: u64,
    /// What the two sockets hold between them, beyond what the wire does.
    pub(crate) buffer_bytes: usize,
    /// The most that arrives at one instant.
    pub(crate) packet_bytes: usize,
    /// One write or read in this many stops at a random byte. With 1, all do.
    pub(crate) short_one_in: Option<usize>,
    /// The kernel keeps a send's slices until the bytes are acknowledged.
    pub(crate) zero_copy: bool,
}

impl Path {
    pub(crate) const LOOPBACK: Path = Path {
        delay: Duration::from_micros(5),
        bits_per_second: 40_000_000_000,
        buffer_bytes: 4 << 20,
        packet_bytes: 64 << 10,
        short_one_in: None,
        zero_copy: false,
    };

    pub(crate) fn new(round_trip: Duration, bits_per_second: u64) -> Path {
        Path {
            delay: round_trip / 2,
            bits_per_second,
            ..Path::LOOPBACK
        }
    }

    fn time_to_send(&self, bytes: usize) -> Duration {
        Duration::from_nanos(bytes as u64 * 8_000_000_000 / self.bits_per_second)
    }

    fn capacity_bytes(&self) -> usize {
        let on_the_wire = nanos(self.delay) as u128 * self.bits_per_second as u128 / 8_000_000_000;
        self.buffer_bytes + on_the_wire as usize
    }
}

pub(super) struct Stream {
    path: Path,
    capacity_bytes: usize,
    /// Written and not yet read.
    bytes: VecDeque<u8>,
    /// How many of `bytes` have arrived.
    arrived: usize,
    /// When each further run of `bytes` arrives.
    packets: VecDeque<(Time, usize)>,
    /// When the last byte written will have left.
    idle_at: Time,
    /// Set once the stream is cut: how many bytes have since been written to nowhere.
    swallowed: Option<usize>,
    end_at: Option<Time>,
    reset_at: Option<Time>,
}

impl Stream {
    pub(super) fn new(path: Path) -> Stream {
        Stream {
            path,
            capacity_bytes: path.capacity_bytes(),
            bytes: VecDeque::new(),
            arrived: 0,
            packets: VecDeque::new(),
            idle_at: Time::default(),
            swallowed: None,
            end_at: None,
            reset_at: None,
        }
    }

    /// What is on its way keeps its time of arrival, and nothing overtakes it.
    pub(super) fn set_path(&mut self, path: Path) {
        self.idle_at = self.idle_at + self.path.delay.saturating_sub(path.delay);
        self.capacity_bytes = self.capacity_bytes.max(path.capacity_bytes());
        self.path = path;
    }

    /// How much can be written now. As in TCP, a writer waits for a third of the buffer.
    pub(super) fn room(&self) -> usize {
        let room = self.capacity_bytes - self.bytes.len() - self.swallowed.unwrap_or(0);
        if room > self.path.buffer_bytes / 3 {
            room
        } else {
            0
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8], now: Time) {
        if let Some(swallowed) = &mut self.swallowed {
            *swallowed += bytes.len();
            return;
        }
        self.bytes.extend(bytes);
        for packet in bytes.chunks(self.path.packet_bytes) {
            self.idle_at = self.idle_at.max(now) + self.path.time_to_send(packet.len());
            self.packets
                .push_back((self.idle_at + self.path.delay, packet.len()));
        }
    }

    /// When all that was written so far will have arrived.
    pub(super) fn drained_at(&self, now: Time) -> Time {
        self.idle_at.max(now) + self.path.delay
    }

    /// How many bytes wait to be read.
    pub(super) fn readable(&mut self, now: Time) -> usize {
        while let Some((_, bytes)) = self.packets.pop_front_if(|(at, _)| *at <= now) {
            self.arrived += bytes;
        }
        self.arrived
    }

    /// Fills `buffer`, which is no longer than what is readable.
    pub(super) fn read(&mut self, buffer: &mut [u8]) {
        self.arrived -= buffer.len();
        io::Read::read_exact(&mut self.bytes, buffer).expect("the bytes have arrived");
    }

    /// What a read gets once the bytes are used up, unless it has to wait.
    pub(super) fn ending(&self, now: Time) -> Option<io::Result<usize>> {
        if self.end_at.is_some_and(|at| at <= now) {
            Some(Ok(0))
        } else {
            self.is_reset(now)
                .then(|| Err(io::ErrorKind::ConnectionReset.into()))
        }
    }

    pub(super) fn is_reset(&self, now: Time) -> bool {
        self.reset_at.is_some_and(|at| at <= now)
    }

    pub(super) fn is_cut(&self) -> bool {
        self.swallowed.is_some()
    }

    /// Ends the stream behind what was written.
    pub(super) fn end(&mut self, now: Time) {
        if !self.is_cut() {
            self.end_at.get_or_insert(self.drained_at(now));
        }
    }

    /// Loses all that would arrive after `at`. With `reset`, the reader is told.
    pub(super) fn cut(&mut self, at: Time, reset: bool) {
        if self.is_cut() {
            return;
        }
        while let Some((_, bytes)) = self.packets.pop_back_if(|(arrival, _)| *arrival > at) {
            self.bytes.truncate(self.bytes.len() - bytes);
        }
        self.end_at.take_if(|end| *end > at);
        self.swallowed = Some(0);
        self.reset_at = reset.then_some(at);
    }

    /// Nothing more arrives before `until`.
    pub(super) fn hold(&mut self, now: Time, until: Time) {
        self.readable(now);
        let arrivals = self.packets.iter_mut().map(|(at, _)| at);
        for at in arrivals.chain(&mut self.end_at).chain(&mut self.reset_at) {
            if *at > now {
                *at = until.max(*at);
            }
        }
        self.idle_at = self.idle_at.max(until);
    }

    /// When something next arrives.
    pub(super) fn next_arrival(&self, now: Time) -> Option<Time> {
        let later = self.packets.partition_point(|(at, _)| *at <= now);
        let packet = self.packets.get(later).map(|(at, _)| *at);
        [packet, self.end_at, self.reset_at]
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .min()
    }
}
