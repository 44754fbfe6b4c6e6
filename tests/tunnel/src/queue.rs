//! What a path does to the packets that go one way. Time is an argument, and there is no I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The properties of a path, the same in each direction.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The time that a packet takes one way, once it has passed the bottleneck.
    pub delay: Duration,
    /// The share of packets that are dropped at random.
    pub loss: f64,
    /// The limit on the rate, if there is one.
    pub bottleneck: Option<Bottleneck>,
}

/// A link of a fixed rate, behind a tail-drop queue.
#[derive(Clone, Copy)]
pub struct Bottleneck {
    /// The rate, counting whole IP packets.
    pub bits_per_second: f64,
    /// A packet that would wait longer than this is dropped.
    pub max_wait: Duration,
}

pub(crate) struct Queue {
    /// The packets under way, each with its time of arrival.
    packets: VecDeque<(Instant, Vec<u8>)>,
    /// When the bottleneck will have sent all that waits for it.
    idle_at: Instant,
    random: fastrand::Rng,
    shape: Shape,
}

impl Queue {
    pub(crate) fn new(shape: Shape, seed: u64, now: Instant) -> Self {
        Self {
            packets: VecDeque::new(),
            idle_at: now,
            random: fastrand::Rng::with_seed(seed),
            shape,
        }
    }

    /// Applies `shape` to later packets, and starts the sequence of random losses again.
    pub(crate) fn reshape(&mut self, shape: Shape, seed: u64) {
        self.shape = shape;
        self.random.seed(seed);
    }

    /// Returns false if the packet is dropped.
    pub(crate) fn push(&mut self, packet: &[u8], now: Instant) -> bool {
        if self.random.f64() < self.shape.loss {
            return false;
        }
        self.idle_at = self.idle_at.max(now);
        if let Some(bottleneck) = self.shape.bottleneck {
            if self.idle_at - now > bottleneck.max_wait {
                return false;
            }
            let bits = packet.len() as f64 * 8.0;
            self.idle_at += Duration::from_secs_f64(bits / bottleneck.bits_per_second);
        }
        let arrival = self.idle_at + self.shape.delay;
        self.packets.push_back((arrival, packet.to_vec()));
        true
    }

    pub(crate) fn next_arrival(&self) -> Option<Instant> {
        self.packets.front().map(|(arrival, _)| *arrival)
    }

    /// Returns the oldest packet, if it has arrived by `now`.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<Vec<u8>> {
        let (_, packet) = self.packets.pop_front_if(|(arrival, _)| *arrival <= now)?;
        Some(packet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    /// Takes 1 ms at 1 Mb/s.
    const PACKET: [u8; 125] = [0; 125];
    const SHAPE: Shape = Shape {
        delay: Duration::from_millis(10),
        loss: 0.0,
        bottleneck: None,
    };

    #[test]
    fn a_burst_leaves_at_the_rate_and_loses_what_the_queue_cannot_hold() {
        let bottleneck = Some(Bottleneck {
            bits_per_second: 1e6,
            max_wait: 2 * MS,
        });
        let (now, shape) = (
            Instant::now(),
            Shape {
                bottleneck,
                ..SHAPE
            },
        );
        let mut queue = Queue::new(shape, 1, now);

        let accepted = [(); 4].map(|()| queue.push(&PACKET, now));

        assert_eq!(accepted, [true, true, true, false]);
        for arrival in [11 * MS, 12 * MS, 13 * MS] {
            assert_eq!(queue.pop(now + arrival - MS / 2), None);
            assert!(queue.pop(now + arrival).is_some());
        }
        assert_eq!(queue.next_arrival(), None);
    }

    #[test]
    fn the_same_packets_are_lost_after_each_reshape() {
        let (now, shape) = (Instant::now(), Shape { loss: 0.1, ..SHAPE });
        let mut queue = Queue::new(shape, 1, now);
        let mut lost = || {
            queue.reshape(shape, 1);
            Vec::from_iter((0..1000).filter(|_| !queue.push(&PACKET, now)))
        };

        let first = lost();

        assert!((70..130).contains(&first.len()), "{}", first.len());
        assert_eq!(lost(), first);
    }
}
