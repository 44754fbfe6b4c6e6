//! Seeded traffic with all that a channel carries, and a reader that knows what must come.
//!
//! The two ends share nothing but the seed, so they can be in different processes.

use std::collections::VecDeque;
use std::sync::LazyLock;

use ringweir::{ChannelEvent, Core, Gate, Item, LargeRecord, LinkId, Partition, Refused};

use crate::{Pair, Pollable};

const CHANNELS: usize = 2;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 256 << 10];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Record(usize, &'static [u8]),
    Watermark(usize, i64),
    Priority(usize, u64),
    Barrier(u64),
}

/// What two channels carry: records, ordered and priority events, and aligned barriers.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// Fixes the steps, and names the channels.
    pub seed: u64,
    /// How many writes there are.
    pub steps: usize,
    /// At most 128 KiB. A record that is larger than a segment goes in chunks.
    pub largest_record: usize,
}

impl Traffic {
    /// Records of every kind of size, about 10 KiB a step.
    pub fn mixed(seed: u64, steps: usize) -> Traffic {
        Traffic {
            seed,
            steps,
            largest_record: 100_000,
        }
    }

    fn script(self) -> impl Iterator<Item = Step> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        (0..self.steps).map(move |step| {
            let channel = random.usize(..CHANNELS);
            match step % 12 {
                3 => Step::Watermark(channel, step as i64),
                6 => Step::Priority(channel, step as u64),
                9 => Step::Barrier(step as u64),
                _ => {
                    let largest = self.largest_record >> [0, 2, 5, 9][random.usize(..4)];
                    Step::Record(
                        channel,
                        &NOISE[random.usize(..128 << 10)..][..random.usize(..=largest)],
                    )
                }
            }
        })
    }

    /// The names of its channels.
    pub fn names(self) -> [String; CHANNELS] {
        std::array::from_fn(|channel| format!("traffic-{}-{channel}", self.seed))
    }

    /// Declares the sending ends.
    pub fn producer(self, core: &mut Core, link: LinkId) -> Producer {
        Producer {
            partition: core
                .partition(self.names().map(|name| (link, name)))
                .unwrap(),
            script: self.script().collect(),
            large: None,
        }
    }

    /// Declares the receiving ends.
    pub fn consumer(self, core: &mut Core, link: LinkId) -> Consumer {
        let mut channels: [Expected; CHANNELS] = Default::default();
        let mut records = [0; CHANNELS];
        for step in self.script() {
            match step {
                Step::Record(channel, _) | Step::Watermark(channel, _) => {
                    records[channel] += u64::from(matches!(step, Step::Record(..)));
                    channels[channel].ordered.push_back(step);
                }
                Step::Priority(channel, number) => channels[channel]
                    .priority
                    .push_back((number, records[channel])),
                Step::Barrier(_) => channels
                    .iter_mut()
                    .for_each(|channel| channel.ordered.push_back(step)),
            }
        }
        Consumer {
            gate: core.gate(self.names().map(|name| (link, name))).unwrap(),
            channels,
        }
    }

    /// Runs it in both directions at once, until both ends have seen a clean end.
    #[track_caller]
    pub fn exchange(self, pair: &mut Pair) {
        self.exchange_while(pair, |_| {});
    }

    /// Like [`exchange`](Self::exchange), with `meanwhile` before each turn.
    #[track_caller]
    pub fn exchange_while(self, pair: &mut Pair, mut meanwhile: impl FnMut(&mut Pair)) {
        let mut ends = [
            (&mut pair.client, pair.client_link),
            (&mut pair.server, pair.server_link),
        ]
        .map(|(end, link)| {
            (
                self.producer(&mut end.core, link),
                self.consumer(&mut end.core, link),
            )
        });
        pair.wait_until(|pair| {
            meanwhile(pair);
            let mut done = true;
            for ((producer, consumer), end) in
                ends.iter_mut().zip([&mut pair.client, &mut pair.server])
            {
                producer.write(&mut end.core, usize::MAX);
                done &= consumer.read(&mut end.core);
                for channel in producer.partition.channels() {
                    done &= end.finished(*channel).map(Result::unwrap).is_some();
                }
            }
            done
        });
    }
}

/// The sending ends of some [`Traffic`].
pub struct Producer {
    /// Its channels.
    pub partition: Partition,
    script: VecDeque<Step>,
    large: Option<LargeRecord>,
}

impl Producer {
    /// Writes up to `steps` steps, and finishes the channels after the last of all.
    #[track_caller]
    pub fn write(&mut self, core: &mut Core, steps: usize) {
        for _ in 0..steps {
            let Some(&step) = self.script.front() else {
                return self.partition.finish(core).unwrap();
            };
            match self.take(core, step) {
                Ok(()) => drop(self.script.pop_front()),
                Err(refused) => return assert!(refused.is_transient(), "{refused}"),
            }
        }
    }

    fn take(&mut self, core: &mut Core, step: Step) -> Result<(), Refused> {
        let channels = self.partition.channels();
        match step {
            Step::Record(channel, bytes) if bytes.len() <= core.segment_bytes() => {
                core.send(channels[channel], bytes)
            }
            Step::Record(channel, bytes) => {
                let large = match &mut self.large {
                    Some(large) => large,
                    none => none.insert(core.begin_record(channels[channel], bytes.len() as u64)?),
                };
                while large.remaining() > 0 {
                    large.write(core, &bytes[bytes.len() - large.remaining() as usize..])?;
                }
                self.large = None;
                Ok(())
            }
            Step::Watermark(channel, time) => {
                core.emit(channels[channel], ChannelEvent::Watermark(time))
            }
            Step::Priority(channel, number) => {
                core.emit_priority(channels[channel], ChannelEvent::Barrier(number))
            }
            Step::Barrier(number) => self.partition.barrier(core, number),
        }
    }
}

#[derive(Default)]
struct Expected {
    ordered: VecDeque<Step>,
    /// Each with the number of records written before it.
    priority: VecDeque<(u64, u64)>,
    records_read: u64,
    large: Vec<u8>,
}

impl Expected {
    #[track_caller]
    fn check(&mut self, step: Step) {
        assert!(
            self.ordered.pop_front() == Some(step),
            "an item is out of place"
        );
    }

    #[track_caller]
    fn check_record(&mut self, bytes: &[u8]) {
        let is_next =
            matches!(self.ordered.pop_front(), Some(Step::Record(_, next)) if next == bytes);
        assert!(
            is_next,
            "record {} is not the one that was sent",
            self.records_read
        );
        self.records_read += 1;
    }
}

/// The receiving ends of some [`Traffic`].
pub struct Consumer {
    gate: Gate,
    channels: [Expected; CHANNELS],
}

impl Consumer {
    /// Reads what has come, and returns whether that was all. Panics at anything but what was sent.
    #[track_caller]
    pub fn read(&mut self, core: &mut Core) -> bool {
        while let Some(item) = self.gate.read(core).unwrap() {
            match item {
                Item::Record(record) => self.channels[record.index()].check_record(&record),
                Item::Chunk(chunk) => {
                    let channel = &mut self.channels[chunk.index()];
                    if chunk.gather(core, &mut channel.large) {
                        let record = std::mem::take(&mut channel.large);
                        channel.check_record(&record);
                    }
                }
                Item::Event {
                    index,
                    event: ChannelEvent::Watermark(time),
                    passed: None,
                    ..
                } => {
                    self.channels[index].check(Step::Watermark(index, time));
                }
                Item::Event {
                    index,
                    event: ChannelEvent::Barrier(number),
                    passed: Some(passed),
                    ..
                } => {
                    let channel = &mut self.channels[index];
                    assert_eq!(
                        channel.priority.pop_front(),
                        Some((number, channel.records_read + passed))
                    );
                }
                Item::BarrierAligned(number) => {
                    for channel in &mut self.channels {
                        channel.check(Step::Barrier(number));
                    }
                    self.gate.resume_barrier(core).unwrap();
                }
                Item::End { index, result, .. } => {
                    result.unwrap();
                    let channel = &self.channels[index];
                    assert!(
                        channel.ordered.is_empty() && channel.priority.is_empty(),
                        "it ended early"
                    );
                }
                other => panic!("{other:?} was not sent"),
            }
        }
        self.gate.channels().is_empty()
    }
}
