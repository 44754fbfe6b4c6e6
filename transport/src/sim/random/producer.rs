//! The users who write: each has a partition, and jobs that write to it in every way there is.

use std::time::Duration;

use bytes::BufMut;

use super::Run;
use super::links::End;
use super::model::{Text, Written};
use super::setup::millis;
use crate::protocol::inspect::items_written;
use crate::sim::CoreId;
use crate::{
    Buffer, ChannelEvent, Core, Direction, Error, LargeRecord, LinkId, OutChannel, OwnedRecord,
    Partition, PartitionId, Refused, Route, UserEvent, Wait,
};

const TINY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    Channel(usize),
    RoundRobin,
    LeastBacklog,
    Key(i32),
    Broadcast,
}

#[derive(Debug)]
pub(super) enum Deed {
    Records {
        most_bytes: usize,
    },
    /// Holds a buffer that was refused.
    Buffers(Option<(Buffer, Text)>),
    /// Holds the record that is being written, and what it lacks.
    Large(Option<(LargeRecord, Text)>),
    Forward(OwnedRecord, Text),
    Events,
    PriorityEvents,
    Barrier(u64),
}

#[derive(Debug)]
pub(super) struct Job {
    pub(super) aim: Aim,
    deed: Deed,
    left: usize,
    pace: Duration,
    refusal: Option<Refused>,
}

impl Job {
    pub(super) fn new(aim: Aim, deed: Deed, left: usize) -> Job {
        Job {
            aim,
            deed,
            left,
            pace: Duration::ZERO,
            refusal: None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Producer {
    pub(super) core: CoreId,
    pub(super) jobs: Vec<Job>,
    pub(super) partition: Option<Partition>,
    /// Every channel that it has had.
    pub(super) channels: Vec<usize>,
    pub(super) has_lag_limit: bool,
    skips: bool,
    /// The highest barrier that it has cancelled.
    pub(super) cancelled: u64,
}

impl Producer {
    pub(super) fn clear(&mut self) {
        self.jobs.clear();
        self.partition = None;
    }

    /// Only the user knows when a large record is out of the way.
    fn on_record_ended(&mut self) {
        for job in &mut self.jobs {
            job.refusal
                .take_if(|refusal| *refusal == Refused::MidRecord);
        }
    }
}

impl Run {
    pub(super) fn declare_senders(
        &mut self,
        id: CoreId,
        group: &[(usize, LinkId, String)],
    ) -> Result<(), Error> {
        let is_usable = |it: &Producer| it.core == id && it.partition.is_some();
        let existing = self.producers.iter().rposition(is_usable);
        let core = self.world.core(id);
        let (place, handles) = match (existing, group) {
            (Some(place), [(_, link, name)]) if !self.rng.one_in(4) => {
                let partition = self.producers[place].partition.as_mut().unwrap();
                (place, vec![partition.join(core, *link, name)?])
            }
            _ => {
                let partition =
                    core.partition(group.iter().map(|(_, link, name)| (*link, name)))?;
                let limit =
                    (self.hazards.vandals && self.rng.one_in(4)).then(|| self.rng.span(millis(20)));
                partition.set_lag_limit(core, limit).unwrap();
                let skips = self.rng.one_in(4);
                partition.set_skip_laggards(core, skips).unwrap();
                let handles = partition.channels().to_vec();
                self.producers.push(Producer {
                    core: id,
                    jobs: Vec::new(),
                    partition: Some(partition),
                    channels: Vec::new(),
                    has_lag_limit: limit.is_some() && !skips,
                    skips,
                    cancelled: 0,
                });
                (self.producers.len() - 1, handles)
            }
        };
        for ((channel, ..), handle) in group.iter().zip(handles) {
            self.channels[*channel].sender = End::Open(handle);
            self.channels[*channel].producer = Some(place);
            self.producers[place].channels.push(*channel);
            if !self.orderly && self.rng.one_in(2) {
                self.add_random_job(*channel);
            }
        }
        Ok(())
    }

    pub(super) fn add_job(&mut self, producer: usize, job: Job) {
        let core = self.producers[producer].core;
        if self.producers[producer].partition.is_some() {
            self.note(core, format_args!("producer {producer} takes on {job:?}"));
            self.producers[producer].jobs.push(job);
            self.world.wake_within(core, Duration::ZERO);
        }
    }

    fn draw_aim(&mut self, channel: usize) -> Aim {
        match self.rng.below(10) {
            0 => Aim::RoundRobin,
            1 => Aim::LeastBacklog,
            2 => Aim::Key(self.rng.next() as i32),
            3 | 4 => Aim::Broadcast,
            _ => Aim::Channel(channel),
        }
    }

    pub(super) fn add_random_job(&mut self, channel: usize) {
        let Some(producer) = self.channels[channel].producer else {
            return;
        };
        let segment_bytes = self.settings(self.producers[producer].core).segment_bytes;
        let (aim, own) = (self.draw_aim(channel), Aim::Channel(channel));
        let records = |most_bytes| Deed::Records { most_bytes };
        if self.hazards.small_records && !self.rng.one_in(4) {
            let most_bytes = self.rng.pick(&[TINY, 200, 1000, 1100]);
            let job = Job {
                pace: self.rng.span(millis(1)),
                ..Job::new(own, records(most_bytes), self.rng.within(20..=400))
            };
            self.add_job(producer, job);
            if self.rng.one_in(2) {
                return;
            }
        }
        let (aim, deed, most) = match self.rng.below(12) {
            0 | 1 => (aim, records(TINY), 100),
            2..=4 => (aim, records(700), 100),
            5..=7 => (aim, records(segment_bytes), 40),
            // A buffer counts against the channel that lent it, and a key's may change meanwhile.
            8 if matches!(aim, Aim::Key(_)) => (own, Deed::Buffers(None), 15),
            8 => (aim, Deed::Buffers(None), 15),
            9 => (own, Deed::Large(None), 2),
            10 => (aim, Deed::Events, 80),
            // The model cannot tell which priority events a gap stands for.
            _ if self.producers[producer].skips => (own, Deed::PriorityEvents, 20),
            _ => (aim, Deed::PriorityEvents, 20),
        };
        let job = match deed {
            Deed::Records { most_bytes: TINY } if self.hazards.floods => Job::new(aim, deed, 1500),
            _ => Job {
                pace: self.rng.span(millis(2)),
                ..Job::new(aim, deed, 1 + self.rng.scale(most))
            },
        };
        self.add_job(producer, job);
    }

    /// Has a writer send the record on: mostly one on `core`, but also on other cores and nodes.
    pub(super) fn forward(&mut self, core: CoreId, record: OwnedRecord, text: Text) {
        let anywhere = self.rng.one_in(3);
        let is_outlet = |place: &usize| {
            let channel = &self.channels[*place];
            !channel.relayed
                && channel.sender.open().is_some()
                && (anywhere || self.core_of(*place, Direction::Out) == core)
        };
        let outlets: Vec<_> = (0..self.channels.len()).filter(is_outlet).collect();
        if outlets.is_empty() {
            return;
        }
        let channel = self.rng.pick(&outlets);
        let job = Job::new(self.draw_aim(channel), Deed::Forward(record, text), 1);
        self.add_job(self.channels[channel].producer.unwrap(), job);
    }

    pub(super) fn on_writable(&mut self, partition: PartitionId, handle: OutChannel) {
        let is_it =
            |it: &&mut Producer| it.partition.as_ref().is_some_and(|it| it.id() == partition);
        let Some(producer) = self.producers.iter_mut().find(is_it) else {
            return;
        };
        for job in &mut producer.jobs {
            match job.aim {
                Aim::Channel(channel) if self.channels[channel].sender != End::Open(handle) => {}
                _ => drop(job.refusal.take_if(|refusal| refusal.is_transient())),
            }
        }
    }

    pub(super) fn has_jobs(&self, channel: usize, counts: impl Fn(Aim) -> bool) -> bool {
        let producer = self.channels[channel].producer;
        producer.is_some_and(|it| self.producers[it].jobs.iter().any(|job| counts(job.aim)))
    }

    pub(super) fn produce(&mut self, place: usize) {
        let id = self.producers[place].core;
        let mut turn = 0;
        while turn < self.producers[place].jobs.len() {
            if self.producers[place].jobs[turn].refusal.is_some() {
                turn += 1;
                continue;
            }
            let mut job = self.producers[place].jobs.remove(turn);
            let left = job.left;
            self.work(place, &mut job);
            if matches!(job.deed, Deed::Large(_)) && job.left < left {
                self.producers[place].on_record_ended();
                self.world.wake_within(id, Duration::ZERO);
            }
            if job.left > 0 {
                if job.refusal.is_none() {
                    self.world.wake_within(id, job.pace);
                }
                self.producers[place].jobs.insert(turn, job);
                turn += 1;
            } else if self.settings(id).buffer_timeout.is_none()
                && (self.orderly || self.rng.one_in(2))
            {
                self.world.core(id).flush().unwrap();
            }
        }
        if self.finishing {
            for member in 0..self.producers[place].channels.len() {
                let channel = self.producers[place].channels[member];
                let may_use = |aim| !matches!(aim, Aim::Channel(other) if other != channel);
                if !self.has_jobs(channel, may_use) {
                    self.finish(channel);
                }
            }
        }
    }

    fn work(&mut self, place: usize, job: &mut Job) {
        let id = self.producers[place].core;
        for _ in 0..=self.rng.scale(60) {
            let result = self.attempt(place, job);
            match result {
                Ok(()) => {}
                Err(Refused::Ended | Refused::StaleBarrier) => job.left = 0,
                Err(refused) if refused.is_transient() => job.refusal = Some(refused),
                Err(Refused::MidRecord) => {
                    job.refusal = Some(Refused::MidRecord);
                    // The large record may need the very segment that this job holds.
                    if let Deed::Buffers(held) = &mut job.deed {
                        *held = None;
                    }
                }
                Err(refused) => panic!("a write was refused: {refused:?}"),
            }
            if let Err(refused) = result {
                return self.note(
                    id,
                    format_args!("producer {place}: {refused:?} for {job:?}"),
                );
            }
            if job.left == 0 {
                return;
            }
            if self.hazards.floods {
                self.world.core(id).flush().unwrap();
            } else if self.rng.one_in(30) {
                self.world.core(id).poll(Wait::Spin).unwrap();
            }
        }
    }

    /// How many records, events and barriers each of the producer's channels has taken. `None` for
    /// one that takes no more.
    fn counts(&mut self, place: usize) -> Vec<Option<u64>> {
        let producer = &self.producers[place];
        let protocol = self.world.core(producer.core).protocol();
        let count =
            |it: &usize| items_written(&protocol.send, self.channels[*it].sender.open()?.key);
        producer.channels.iter().map(count).collect()
    }

    /// Makes one write, and checks that it went where it should, or nowhere if it was refused.
    fn attempt(&mut self, place: usize, job: &mut Job) -> Result<(), Refused> {
        let before = self.counts(place);
        let result = self.write(place, job);
        let after = self.counts(place);
        if let (Aim::Channel(channel), Deed::Large(_)) = (job.aim, &job.deed) {
            // Its count rises with its last byte, but its first chunks can be read before that.
            let model = &mut self.channels[channel].model;
            return result.map(|begun| begun.into_iter().for_each(|it| model.write(it)));
        }
        let (mut live, mut takers) = (0, Vec::new());
        for (member, counts) in before.into_iter().zip(after).enumerate() {
            if let (Some(before), Some(after)) = counts {
                live += 1;
                takers.extend((before..after).map(|_| self.producers[place].channels[member]));
            }
        }
        let Ok(Some(written)) = result else {
            assert!(takers.is_empty(), "a refused write reached {takers:?}");
            let is_lagging = matches!(result, Err(Refused::Lagging(_) | Refused::Busy));
            let skips = job.aim == Aim::Broadcast && self.producers[place].skips;
            assert!(!(skips && is_lagging), "a skipping broadcast waits");
            return result.map(drop);
        };
        let id = self.producers[place].core;
        self.note(id, format_args!("writes {written:?} to {takers:?}"));
        match job.aim {
            Aim::Channel(channel) => assert_eq!(takers, [channel]),
            Aim::Broadcast => assert_eq!(takers.len(), live, "a broadcast reaches all"),
            _ => assert_eq!(takers.len(), 1, "a routed write reaches one channel"),
        }
        let may_skip = job.aim == Aim::Broadcast && self.producers[place].skips;
        for taker in takers {
            self.channels[taker].model.write(written);
            if may_skip {
                self.channels[taker].model.allow_skip_of_last();
            }
        }
        job.left -= 1;
        Ok(())
    }

    fn write(&mut self, place: usize, job: &mut Job) -> Result<Option<Written>, Refused> {
        let producer = &self.producers[place];
        let partition = producer.partition.as_ref().ok_or(Refused::Ended)?;
        let handle = |channel: usize| self.channels[channel].sender.open().ok_or(Refused::Ended);
        let route = match job.aim {
            Aim::Channel(channel) => handle(channel)?.into(),
            _ if matches!(job.deed, Deed::Forward(..))
                && producer
                    .channels
                    .iter()
                    .any(|it| self.channels[*it].relayed) =>
            {
                return Err(Refused::Ended);
            }
            Aim::RoundRobin => partition.round_robin(),
            Aim::LeastBacklog => partition.least_backlog(),
            Aim::Key(hash) => partition.by_key(hash),
            Aim::Broadcast => partition.broadcast(),
        };
        let (core, rng) = (self.world.core(producer.core), &mut self.rng);
        let segment_bytes = core.segment_bytes();
        let mut draw_text = |most: usize| {
            let len = match rng.below(8) {
                0 => most - rng.below(9),
                1 | 2 => rng.scale(most),
                _ => rng.below(most),
            };
            Text::draw(rng, len)
        };
        Ok(Some(match &mut job.deed {
            Deed::Records { most_bytes } => {
                let text = draw_text(*most_bytes);
                return write_record(core, route, text, rng.below(16));
            }
            Deed::Buffers(held) => {
                let (buffer, text) = match held.take() {
                    Some(held) => held,
                    None => {
                        let (mut buffer, text) = (core.buffer(route)?, draw_text(segment_bytes));
                        std::io::Write::write_all(&mut buffer, text.bytes()).unwrap();
                        (buffer, text)
                    }
                };
                core.send_buffer(route, buffer).map_err(|unsent| {
                    *held = Some((unsent.buffer, text));
                    unsent.reason
                })?;
                Written::Record(text)
            }
            Deed::Large(open) => {
                let (Aim::Channel(channel), mut begun) = (job.aim, None) else {
                    unreachable!("a large record has one channel")
                };
                match open {
                    None => {
                        let most = [segment_bytes + 4, 3 * segment_bytes, 60_000][job.left % 3];
                        let text = draw_text(most);
                        *open = Some((core.begin_record(handle(channel)?, text.len as u64)?, text));
                        begun = Some(Written::Record(text));
                    }
                    Some((record, rest)) => {
                        let len = rest.len.min(1 + rng.below(3 * segment_bytes));
                        *rest = rest.after(record.write(core, &rest.bytes()[..len])?);
                    }
                }
                job.left -= usize::from(open.take_if(|(_, rest)| rest.len == 0).is_some());
                self.channels[channel].mid_record = open.is_some();
                return Ok(begun);
            }
            Deed::Forward(record, text) => {
                core.forward(route, record)?;
                Written::Record(*text)
            }
            Deed::Events => {
                let event = event_of(rng.next());
                core.emit(route, event)?;
                Written::Event(event)
            }
            Deed::PriorityEvents => {
                let event = event_of(rng.next());
                core.emit_priority(route, event)?;
                Written::PriorityEvent(event)
            }
            Deed::Barrier(number) => {
                partition.barrier(core, *number)?;
                Written::Barrier(*number)
            }
        }))
    }

    pub(super) fn finish(&mut self, place: usize) {
        let is_mid_record = self.channels[place].mid_record;
        let core = self.core_of(place, Direction::Out);
        let channel = &mut self.channels[place];
        let Some(handle) = channel.sender.open().filter(|_| !channel.finished) else {
            return;
        };
        channel.finished = !is_mid_record;
        channel.doomed |= is_mid_record;
        self.note(core, format_args!("finishes channel {place}"));
        self.world.core(core).finish(handle).unwrap();
    }

    /// Takes the channel out of its partition, or abandons its large record.
    pub(super) fn drop_sender(&mut self, place: usize) {
        let is_mid_record = self.channels[place].mid_record;
        let channel = &mut self.channels[place];
        let (Some(handle), Some(producer)) = (channel.sender.open(), channel.producer) else {
            return;
        };
        channel.doomed |= !channel.finished;
        let producer = &mut self.producers[producer];
        let (id, core) = (producer.core, self.world.core(producer.core));
        if is_mid_record {
            producer.jobs.retain(|job| job.aim != Aim::Channel(place));
            core.poll_timeout(Wait::Sleep, millis(1)).unwrap();
            producer.on_record_ended();
        } else if let Some(partition) = &mut producer.partition
            && partition.channels().contains(&handle)
        {
            partition.leave(core, handle).unwrap();
        }
        self.world.wake_within(id, Duration::ZERO);
        self.note(id, format_args!("drops the sender of channel {place}"));
    }

    pub(super) fn drop_partition(&mut self, place: usize) {
        let producer = &mut self.producers[place];
        for channel in &producer.channels {
            self.channels[*channel].doomed |= !self.channels[*channel].finished;
        }
        producer.clear();
        let id = producer.core;
        self.world.core(id);
        self.note(id, format_args!("drops producer {place}"));
    }
}

/// `style` varies the way: a claim that is dropped, one that is longer than its record, or a plain
/// send.
fn write_record(
    core: &mut Core,
    route: Route,
    text: Text,
    style: usize,
) -> Result<Option<Written>, Refused> {
    if style > 4 {
        core.send(route, text.bytes())?;
    } else {
        let len = core.segment_bytes().min(text.len + 20 * style);
        let mut slot = core.claim(route, len)?;
        slot.put_slice(text.bytes());
        if style == 1 {
            return Ok(None);
        }
        slot.commit();
    }
    Ok(Some(Written::Record(text)))
}

fn event_of(bits: u64) -> ChannelEvent {
    match bits % 3 {
        0 => ChannelEvent::Watermark(bits as i64),
        1 => ChannelEvent::Barrier(bits),
        _ => {
            let bytes = bits.to_le_bytes().repeat(4);
            ChannelEvent::User(UserEvent::new(&bytes[..(bits >> 8) as usize % 33]).unwrap())
        }
    }
}
