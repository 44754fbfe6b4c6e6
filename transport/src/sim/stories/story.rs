//! One partition, one gate and the link between them, with a producer and a consumer to order.

use std::net::SocketAddr;
use std::time::Duration;

use crate::metrics::{ChannelMetrics, Counters};
use crate::sim::{CoreId, Path, World};
use crate::{Config, Direction, Event, Gate, Item, OwnedRecord, Partition, StallCause};

pub(super) const SEGMENT: usize = 32 << 10;
const STAMP: usize = size_of::<u64>();

pub(super) const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub(super) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The defaults, in an arena of 64 segments.
pub(super) fn defaults() -> Config {
    Config::default().arena_bytes(2 << 20)
}

/// Flink's credit and nothing more.
pub(super) fn flink() -> Config {
    let limits = defaults().floating(8).max_per_channel(10);
    limits.credit_batch(1).bonus(false).lending(false)
}

/// A path on which only the round trip counts.
pub(super) fn wide(round_trip: Duration) -> Path {
    Path::new(round_trip, 100_000_000_000)
}

#[derive(Clone, Copy)]
pub(super) enum Consumer {
    Stopped,
    /// Spends this long on each record.
    Takes(Duration),
    /// Reads at once, and retains everything.
    Hoards,
}

/// One channel's producer, and what the consumer has had of it.
#[derive(Default)]
struct Feed {
    /// Records that it has yet to get rid of.
    owed: usize,
    read_bytes: u64,
}

pub(super) struct Story {
    pub(super) world: World,
    pub(super) near: CoreId,
    pub(super) far: CoreId,
    pub(super) consumer: Consumer,
    pub(super) record_bytes: usize,
    pub(super) hoard: Vec<OwnedRecord>,
    /// From the write to the read, for the last record that was read.
    pub(super) latency: Duration,
    address: SocketAddr,
    partition: Partition,
    gate: Gate,
    feeds: Vec<Feed>,
    next_read: Duration,
    is_aligned: bool,
}

impl Story {
    /// Both ends have `config`. The channels are idle and paired, and the consumer takes no time.
    pub(super) fn new(config: &Config, path: Path, channels: usize) -> Story {
        Story::between(config, config, path, channels)
    }

    pub(super) fn between(
        sender: &Config,
        receiver: &Config,
        path: Path,
        channels: usize,
    ) -> Story {
        let mut world = World::new(1);
        let (near, far) = (world.node(sender), world.node(receiver));
        let link = world.link(near, far, path);
        let named = |link| (0..channels).map(move |number| (link, number.to_string()));
        let partition = world.core(near).partition(named(link.there)).unwrap();
        let gate = world.core(far).gate(named(link.back)).unwrap();
        world.idle_for(millis(1) + 10 * path.delay);
        Story {
            world,
            near,
            far,
            consumer: Consumer::Takes(Duration::ZERO),
            record_bytes: SEGMENT,
            hoard: Vec::new(),
            latency: Duration::ZERO,
            address: link.address.unwrap(),
            partition,
            gate,
            feeds: (0..channels).map(|_| Feed::default()).collect(),
            next_read: Duration::ZERO,
            is_aligned: false,
        }
    }

    /// Has the channel's producer write `records` as fast as they are taken, and then stop.
    pub(super) fn write(&mut self, channel: usize, records: usize) {
        self.feeds[channel].owed = records;
        self.produce();
    }

    pub(super) fn set_path(&mut self, path: Path) {
        self.world.set_path(self.address, path);
    }

    pub(super) fn flood(&mut self, channel: usize) {
        self.write(channel, usize::MAX);
    }

    pub(super) fn run_for(&mut self, span: Duration) {
        let end = self.world.now() + span;
        while self.world.now() < end {
            self.step(end);
        }
    }

    /// Gives the time that it took.
    #[track_caller]
    pub(super) fn run_until(&mut self, done: impl Fn(&Story) -> bool) -> Duration {
        let start = self.world.now();
        let end = start + Duration::from_secs(60);
        while !done(self) {
            assert!(self.world.now() < end, "it never happened");
            self.step(end);
        }
        self.world.now() - start
    }

    fn step(&mut self, end: Duration) {
        self.produce();
        self.consume();
        let is_working = self.next_read > self.world.now();
        self.world.step(if is_working {
            end.min(self.next_read)
        } else {
            end
        });
    }

    fn produce(&mut self) {
        let stamp = (self.world.now().as_nanos() as u64).to_le_bytes();
        for (feed, &channel) in self.feeds.iter_mut().zip(self.partition.channels()) {
            while feed.owed > 0
                && let Ok(mut slot) = self.world.core(self.near).claim(channel, self.record_bytes)
            {
                slot.raw_spare()[..STAMP].copy_from_slice(&stamp);
                slot.advance(self.record_bytes);
                slot.commit();
                feed.owed -= 1;
            }
        }
    }

    fn consume(&mut self) {
        let now = self.world.now();
        while self.next_read <= now && !matches!(self.consumer, Consumer::Stopped) {
            let record = match self.gate.read(self.world.core(self.far)).unwrap() {
                None => return,
                Some(Item::Record(record)) => record,
                Some(Item::BarrierAligned(_)) => return self.is_aligned = true,
                Some(other) => panic!("the story has no place for {other:?}"),
            };
            let stamp = u64::from_le_bytes(*record.first_chunk().unwrap());
            self.latency = now - Duration::from_nanos(stamp);
            self.feeds[record.index()].read_bytes += record.len() as u64;
            match self.consumer {
                Consumer::Takes(time) => self.next_read = now + time,
                _ => self.hoard.push(record.retain()),
            }
        }
    }

    /// The records that the consumer has had of the channel.
    pub(super) fn read(&self, channel: usize) -> u64 {
        self.feeds[channel].read_bytes / self.record_bytes as u64
    }

    /// Runs for `span`, and gives the bytes that the consumer read in each second of it.
    pub(super) fn throughput(&mut self, span: Duration) -> f64 {
        let read = |story: &Story| story.feeds.iter().map(|feed| feed.read_bytes).sum::<u64>();
        let before = read(self);
        self.run_for(span);
        (read(self) - before) as f64 / span.as_secs_f64()
    }

    /// Sends an aligned barrier, and gives how long it took to reach the consumer.
    pub(super) fn time_barrier(&mut self) -> Duration {
        let number = self.world.now().as_nanos() as u64;
        let core = self.world.core(self.near);
        self.partition.barrier(core, number).unwrap();
        let took = self.run_until(|story| story.is_aligned);
        self.is_aligned = false;
        self.gate.resume_barrier(self.world.core(self.far)).unwrap();
        took
    }

    fn end(&self, core: CoreId, direction: Direction, channel: usize) -> ChannelMetrics {
        let mut ends = self.world.metrics(core).channels.into_iter();
        ends.find(|end| end.direction == direction && *end.name == channel.to_string())
            .expect("the story has that channel")
    }

    pub(super) fn sender(&self, channel: usize) -> ChannelMetrics {
        self.end(self.near, Direction::Out, channel)
    }

    pub(super) fn receiver(&self, channel: usize) -> ChannelMetrics {
        self.end(self.far, Direction::In, channel)
    }

    /// The segments that the channel has at the receiver, as credit or with data in them.
    pub(super) fn held(&self, channel: usize) -> u64 {
        let end = self.receiver(channel);
        end.credit + end.buffers_in_use
    }

    /// The receiving node's counters.
    pub(super) fn counters(&self) -> Counters {
        self.world.metrics(self.far).counters
    }

    /// The stalls that the sender and the receiver have raised.
    pub(super) fn stalls(&mut self) -> [Vec<(usize, StallCause)>; 2] {
        [self.near, self.far].map(|core| {
            let stalls = self
                .world
                .events(core)
                .iter()
                .filter_map(|event| match event {
                    Event::Stalled { name, cause, .. } => Some((name.parse().unwrap(), *cause)),
                    _ => None,
                });
            stalls.collect()
        })
    }
}
