//! A run from start to end.
//!
//! 1. Disorder: users and the network do things at random.
//! 2. Isolation: what is stalled stays so, and every other channel must still deliver.
//! 3. Winding down: all is released, finished and closed, and every segment must come home.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::links::End;
use super::producer::{Aim, Deed, Job};
use super::setup::millis;
use super::{Run, Tally};
use crate::Direction;
use crate::protocol::inspect;
use crate::sim::CoreId;
use crate::trace;

/// A wait that lasts this long in virtual time is a hang.
const PATIENCE: Duration = Duration::from_secs(300);
/// A run that takes this many turns is spinning.
const MAX_TURNS: u64 = 200_000;

impl Run {
    /// `None` if a check failed. A trace then ends with the state of everything.
    pub(super) fn play(mut self) -> Option<Tally> {
        let tally = catch_unwind(AssertUnwindSafe(|| self.all_phases())).ok();
        if tally.is_none() {
            if trace::is_enabled() {
                self.describe();
            }
            // A core in a broken state could panic again as it says goodbye.
            std::mem::forget(self);
        }
        tally
    }

    fn all_phases(&mut self) -> Tally {
        self.disorder();
        self.orderly = true;
        let may_be_blocked = self.rng.one_in(3);
        if !may_be_blocked {
            self.isolation();
        }
        self.wind_down(may_be_blocked && self.barrier > 0);
        Tally {
            fingerprint: self.world.fingerprint(),
            ..self.tally
        }
    }

    pub(super) fn note(&self, core: CoreId, text: fmt::Arguments<'_>) {
        if trace::is_enabled() {
            let (now, CoreId { node, index }) = (self.world.now().as_secs_f64(), core);
            trace::line(format_args!("{now:.6} {node}.{index} {text}"));
        }
    }

    /// Gives one core and its users a turn. False if the clock reached `end` first.
    fn step(&mut self, end: Duration) -> bool {
        // Such an end may hold the very segments that a channel or link on its way needs.
        let is_hindered =
            self.hazards.scarcity && self.world.any_core(inspect::is_ahead_of_its_peer);
        let Some(core) = self.world.step(end) else {
            return false;
        };
        if let Some(since) = self.unhindered_since.as_mut().filter(|_| is_hindered) {
            *since = self.world.now();
        }
        self.tally.turns += 1;
        assert!(self.tally.turns < MAX_TURNS, "the cores never rest");
        for event in std::mem::take(self.world.events(core)) {
            self.on_event(core, event);
        }
        if self.orderly {
            self.declare_all();
        }
        for place in 0..self.consumers.len() {
            if self.consumers[place].core == core {
                self.consume(place);
            }
        }
        for place in 0..self.producers.len() {
            if self.producers[place].core == core {
                self.produce(place);
            }
        }
        self.world.check_invariants(core);
        true
    }

    fn run_until(&mut self, what: &str, mut is_done: impl FnMut(&mut Run) -> bool) {
        trace::line(format_args!("waiting for {what}"));
        let end = self.world.now() + PATIENCE;
        while !is_done(self) {
            if !self.step(end) && !is_done(self) {
                panic!("waited in vain for {what}");
            }
        }
    }

    fn describe(&mut self) {
        self.links.iter().for_each(|it| println!("{it:?}"));
        let open = self
            .channels
            .iter()
            .enumerate()
            .filter(|it| !it.1.is_over());
        open.for_each(|it| println!("{it:?}"));
        self.producers.iter().for_each(|it| println!("{it:?}"));
        self.consumers.iter().for_each(|it| println!("{it:?}"));
        for core in &self.cores {
            let state = inspect::describe(self.world.core(*core).protocol());
            println!("{core:?} {:?}\n{state}", self.world.shared(*core).arena);
        }
    }

    fn declare_all(&mut self) {
        for channel in 0..self.channels.len() {
            self.declare(channel, Direction::In);
            self.declare(channel, Direction::Out);
        }
    }

    fn wake_all(&mut self) {
        for core in &self.cores {
            self.world.wake_within(*core, Duration::ZERO);
        }
    }

    fn disorder(&mut self) {
        for _ in 0..self.rng.within(1..=3) {
            self.add_link();
        }
        if self.links.is_empty() {
            return;
        }
        for _ in 0..=self.rng.scale(3) {
            self.add_channels();
        }
        let longest = millis(self.rng.pick(&[1, 10, 100]));
        for _ in 0..self.rng.within(5..=80) {
            let end = self.world.now() + self.rng.span(longest);
            while self.step(end) {}
            self.act();
        }
    }

    fn add_channels(&mut self) {
        let (link, side) = (self.rng.below(self.links.len()), self.rng.below(2));
        let most = if self.hazards.crowds && self.channels.len() < 40 {
            60
        } else {
            3
        };
        for _ in 0..=self.rng.scale(most) {
            self.plan_channel(link, side);
        }
        let end = self.rng.pick(&[Direction::In, Direction::Out]);
        self.declare(self.channels.len() - 1, end);
    }

    /// One thing that a user or the network does.
    fn act(&mut self) {
        let (link, side) = (self.rng.below(self.links.len()), self.rng.below(2));
        let channel = self.rng.below(self.channels.len());
        let (producer, consumer) = (
            self.channels[channel].producer,
            self.channels[channel].consumer,
        );
        let (core, barrier) = (self.rng.pick(&self.cores), self.rng.within(0..=2) as u64);
        let barrier = (self.barrier + 1).saturating_sub(barrier);
        match (self.rng.below(100), producer, consumer) {
            (0..35, Some(_), _) => self.add_random_job(channel),
            (0..35, None, _) | (35..38, ..) => self.declare(channel, Direction::Out),
            (38..48, ..) => self.declare(channel, Direction::In),
            (48..52, ..) => self.add_channels(),
            (52, ..) => self.add_link(),
            (53..56, ..) => self.finish(channel),
            (56..61, ..) => self.set_paused(channel, !self.channels[channel].paused),
            (61..64, _, Some(consumer)) => {
                self.consumers[consumer].asleep_until =
                    self.world.now() + self.rng.span(millis(500));
            }
            // No core is touched: another thread drops them.
            (64..68, ..) => self.retained.retain(|_| self.rng.one_in(4)),
            (68..70, ..) => self.plan_mishap(link),
            (70..73, ..) => self.disturb_link(link),
            (73, ..) => self.world.freeze(core, self.rng.span(millis(200))),
            (74..76, ..) => {
                if let Some(handle) = self.channels[channel].sender.open() {
                    let core = self.world.core(self.core_of(channel, Direction::Out));
                    // It fails if the channel has just ended.
                    let _ = core.set_priority(handle, side == 0);
                }
            }
            (76..78, ..) => self.world.core(core).flush().unwrap(),
            (78, ..) if self.rng.one_in(2) => self.close_link(link, side),
            (79..86, ..) if self.hazards.barriers => self.start_barrier(),
            (86..90, _, Some(consumer)) => self.resume_barrier(consumer),
            (90, Some(producer), _) if self.barrier > 0 => {
                self.cancel_at_partition(producer, barrier)
            }
            (91, _, Some(consumer)) if self.barrier > 0 => self.cancel_at_gate(consumer, barrier),
            _ if !self.hazards.vandals => {}
            (92 | 93, ..) => self.drop_sender(channel),
            (94 | 95, ..) => self.drop_receiver(channel),
            (96, Some(producer), _) => self.drop_partition(producer),
            (97, _, Some(consumer)) => self.drop_gate(consumer),
            (98, ..) if self.rng.one_in(2) => self.abort_link(link, side),
            (99, ..) if self.rng.one_in(3) => self.replace_core(core),
            _ => {}
        }
    }

    fn start_barrier(&mut self) {
        self.barrier += 1;
        for producer in 0..self.producers.len() {
            if !self.rng.one_in(8) {
                self.add_job(
                    producer,
                    Job::new(Aim::Broadcast, Deed::Barrier(self.barrier), 1),
                );
            }
        }
    }

    fn release_everything(&mut self) {
        self.retained.clear();
        for consumer in &mut self.consumers {
            consumer.asleep_until = Duration::ZERO;
        }
        (0..self.channels.len()).for_each(|channel| self.set_paused(channel, false));
        self.unhindered_since.get_or_insert(self.world.now());
    }

    fn isolation(&mut self) {
        if self.rng.one_in(4) {
            self.release_everything();
        } else {
            for consumer in &mut self.consumers {
                if self.rng.one_in(5) {
                    consumer.asleep_until = Duration::MAX;
                }
            }
        }
        self.run_until("every end to be declared", |run| {
            run.declare_all();
            let is_planned =
                |it: &super::Channel| it.sender == End::Planned || it.receiver == End::Planned;
            !run.channels.iter().any(is_planned)
        });
        self.lift_barriers();
        for channel in 0..self.channels.len() {
            let most_bytes = self.settings(self.cores[0]).segment_bytes;
            let records = if self.is_healthy(channel) { 6 } else { 30 };
            let job = Job::new(Aim::Channel(channel), Deed::Records { most_bytes }, records);
            if let Some(producer) = self.channels[channel].producer {
                self.add_job(producer, job);
            }
        }
        self.wake_all();
        self.await_healthy();
        // Nothing but the segments' own return can wake the cores for this.
        self.retained.clear();
        self.await_healthy();
    }

    fn await_healthy(&mut self) {
        let healthy: Vec<_> = (0..self.channels.len())
            .filter(|it| self.is_healthy(*it))
            .collect();
        trace::line(format_args!("healthy channels: {healthy:?}"));
        self.run_until("the healthy channels to deliver", |run| {
            healthy.iter().all(|&place| {
                let channel = &run.channels[place];
                let has_work = run.has_jobs(place, |aim| aim == Aim::Channel(place));
                channel.receiver.is_over() || (!has_work && channel.model.unread() == 0)
            })
        });
    }

    /// A gate leaves the cancelling to its senders, if they are all there to do it.
    fn lift_barriers(&mut self) {
        let by_senders = self.rng.one_in(2);
        for producer in (0..self.producers.len()).filter(|_| by_senders) {
            self.cancel_at_partition(producer, self.barrier);
        }
        for consumer in 0..self.consumers.len() {
            self.resume_barrier(consumer);
            let can_cancel = |channel: &usize| {
                let channel = &self.channels[*channel];
                let producer = channel.producer.filter(|_| channel.sender.open().is_some());
                producer.is_some_and(|it| self.producers[it].partition.is_some())
            };
            if !by_senders || !self.consumers[consumer].channels.iter().all(can_cancel) {
                self.cancel_at_gate(consumer, self.barrier);
            }
        }
    }

    fn is_stalled(&self, place: usize) -> bool {
        let channel = &self.channels[place];
        let is_asleep = |consumer: usize| self.consumers[consumer].asleep_until == Duration::MAX;
        channel.paused
            || channel.consumer.is_some_and(is_asleep)
            || self.retained.iter().any(|it| it.channel == place)
    }

    /// Its consumer reads, and the user has not coupled it to a channel that is stalled: by
    /// forwarding, or by sharing a gate with no exclusive segments.
    fn is_healthy(&self, place: usize) -> bool {
        let channel = &self.channels[place];
        let shares_all = self.settings(self.core_of(place, Direction::In)).exclusive == 0;
        !(0..self.channels.len()).any(|other| {
            let is_sibling = self.channels[other].consumer == channel.consumer;
            (other == place || channel.relayed || (shares_all && is_sibling))
                && self.is_stalled(other)
        })
    }

    /// With `may_be_blocked`, gates wait for barriers that will never come, until channels end.
    fn wind_down(&mut self, may_be_blocked: bool) {
        self.release_everything();
        (0..self.consumers.len()).for_each(|consumer| self.resume_barrier(consumer));
        if may_be_blocked {
            for producer in &mut self.producers {
                producer
                    .jobs
                    .retain(|job| matches!(job.aim, Aim::Channel(_)));
            }
        }
        self.finishing = true;
        self.wake_all();
        self.run_until("every channel to end", |run| {
            run.channels.iter().all(|channel| channel.is_over())
        });

        (0..self.producers.len()).for_each(|producer| self.drop_partition(producer));
        (0..self.consumers.len()).for_each(|consumer| self.drop_gate(consumer));
        self.run_until("every link to close", |run| {
            for link in 0..run.links.len() {
                let side = run.rng.below(2);
                if !run.links[link].closing {
                    run.close_link(link, side);
                }
                if !run.links[link].closing || run.links[link].doomed {
                    (0..2).for_each(|side| run.close_link(link, side));
                }
            }
            let mut ends = run.links.iter().flat_map(|link| link.ends);
            ends.all(|end| end.open().is_none())
        });
        self.run_until("every segment to come home", |run| run.world.is_empty());
        for core in &self.cores {
            let metrics = self.world.metrics(*core);
            assert!(
                metrics.links.is_empty() && metrics.channels.is_empty() && metrics.pools.is_empty()
            );
        }
    }
}
