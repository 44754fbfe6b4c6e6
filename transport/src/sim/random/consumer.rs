//! The users who read: each has a gate, and checks all that it gives against the model.

use std::time::Duration;

use super::Run;
use super::links::End;
use super::model::Text;
use super::setup::millis;
use crate::sim::CoreId;
use crate::{Direction, Error, Gate, GateId, InChannel, Item, LinkId, OwnedRecord, Record};

#[derive(Debug)]
pub(super) struct Consumer {
    pub(super) core: CoreId,
    pub(super) gate: Option<Gate>,
    /// Every channel that it has had, by its index in the gate.
    pub(super) channels: Vec<usize>,
    relays: bool,
    hoards: bool,
    pace: Duration,
    readable: bool,
    pub(super) asleep_until: Duration,
    /// A barrier is aligned, and not yet resumed.
    aligned: Option<u64>,
    /// The highest barrier that was resumed or cancelled here.
    barriers_over: u64,
}

pub(super) struct Retained {
    pub(super) channel: usize,
    record: OwnedRecord,
    text: Text,
}

impl Drop for Retained {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || *self.record == *self.text.bytes(),
            "a retained record changed"
        );
    }
}

impl Run {
    pub(super) fn declare_receivers(
        &mut self,
        id: CoreId,
        relays: bool,
        group: &[(usize, LinkId, String)],
    ) -> Result<(), Error> {
        let is_usable = |it: &Consumer| it.core == id && it.relays == relays && it.gate.is_some();
        let existing = self.consumers.iter().rposition(is_usable);
        let core = self.world.core(id);
        let (place, handles) = match (existing, group) {
            (Some(place), [(_, link, name)]) if !self.rng.one_in(4) => {
                let gate = self.consumers[place].gate.as_mut().unwrap();
                (place, vec![gate.join(core, *link, name)?])
            }
            _ => {
                let gate = core.gate(group.iter().map(|(_, link, name)| (*link, name)))?;
                let handles = gate.channels().to_vec();
                self.consumers.push(Consumer {
                    core: id,
                    gate: Some(gate),
                    channels: Vec::new(),
                    relays,
                    hoards: self.rng.one_in(3),
                    pace: self.rng.span(millis(2)),
                    readable: false,
                    asleep_until: Duration::ZERO,
                    aligned: None,
                    barriers_over: 0,
                });
                (self.consumers.len() - 1, handles)
            }
        };
        for ((channel, ..), handle) in group.iter().zip(handles) {
            self.channels[*channel].receiver = End::Open(handle);
            self.channels[*channel].consumer = Some(place);
            self.consumers[place].channels.push(*channel);
        }
        Ok(())
    }

    pub(super) fn on_readable(&mut self, gate: GateId) {
        for consumer in &mut self.consumers {
            consumer.readable |= consumer.gate.as_ref().is_some_and(|it| it.id() == gate);
        }
    }

    pub(super) fn consume(&mut self, place: usize) {
        let (consumer, now) = (&mut self.consumers[place], self.world.now());
        let id = consumer.core;
        if !consumer.readable || consumer.asleep_until == Duration::MAX {
            return;
        }
        if now < consumer.asleep_until {
            return self.world.wake_within(id, consumer.asleep_until - now);
        }
        let Some(mut gate) = consumer.gate.take() else {
            return;
        };
        for _ in 0..=self.rng.scale(400) {
            let Some(item) = gate.read(self.world.core(id)).unwrap() else {
                self.consumers[place].readable = false;
                for channel in &self.consumers[place].channels {
                    self.channels[*channel].newcomer = false;
                }
                break;
            };
            self.note(id, format_args!("consumer {place} reads {item:?}"));
            self.on_item(place, item);
        }
        let consumer = &mut self.consumers[place];
        consumer.gate = Some(gate);
        if consumer.readable {
            consumer.asleep_until = now + consumer.pace;
            self.world.wake_within(id, consumer.pace);
        }
        if self.orderly || self.rng.one_in(2) {
            self.resume_barrier(place);
        }
    }

    /// The channel that an item came on, and the highest barrier that no longer blocks it.
    fn source(&self, place: usize, index: usize, handle: InChannel) -> (usize, u64) {
        let consumer = &self.consumers[place];
        let channel = consumer.channels[index];
        assert_eq!(self.channels[channel].receiver, End::Open(handle));
        assert!(!self.channels[channel].paused, "a paused channel was read");
        // A later barrier on another channel cancels the earlier ones.
        let others = consumer.channels.iter().filter(|other| **other != channel);
        let latest = others.map(|other| self.channels[*other].model.highest_barrier_in_reach());
        let overtaken = latest.max().unwrap_or(0).saturating_sub(1);
        match self.channels[channel].held {
            true => (channel, 0),
            false => (channel, self.barriers_over(place).max(overtaken)),
        }
    }

    fn on_item(&mut self, place: usize, item: Item<'_>) {
        match item {
            Item::Record(record) => self.on_bytes(place, record, true),
            Item::Chunk(chunk) => self.on_bytes(place, *chunk, chunk.is_last()),
            Item::Event {
                channel,
                index,
                event,
                passed,
            } => {
                let (channel, over) = self.source(place, index, channel);
                self.channels[channel].model.read_event(event, passed, over);
                self.tally.events += 1;
            }
            Item::End {
                channel,
                index,
                result,
                ..
            } => {
                let (channel, over) = self.source(place, index, channel);
                self.on_end(channel, result, over);
            }
            Item::BarrierAligned(number) => self.on_aligned(place, number),
            Item::BarrierCancelled(number) => {
                let consumer = &self.consumers[place];
                let is_later =
                    |it: &usize| self.channels[*it].model.highest_barrier_in_reach() > number;
                assert!(
                    number <= self.barriers_over(place) || consumer.channels.iter().any(is_later),
                    "a barrier was cancelled for no reason"
                );
                self.end_barriers(place, number);
            }
        }
    }

    fn on_bytes(&mut self, place: usize, record: Record<'_>, is_last: bool) {
        let (channel, over) = self.source(place, record.index(), record.channel());
        let text = self.channels[channel]
            .model
            .read_bytes(&record, is_last, over);
        self.tally.records += u64::from(is_last);
        let consumer = &self.consumers[place];
        if self.orderly {
            return;
        }
        if consumer.relays && !self.rng.one_in(4) {
            let skipped = self.rng.scale(text.len);
            let part = record.retain().slice(skipped..);
            self.forward(consumer.core, part, text.after(skipped));
        } else if consumer.hoards && self.rng.one_in(4) {
            self.retained.push(Retained {
                channel,
                record: record.retain(),
                text,
            });
        }
    }

    fn on_aligned(&mut self, place: usize, number: u64) {
        let consumer = &mut self.consumers[place];
        assert_eq!(
            consumer.aligned.replace(number),
            None,
            "two barriers are aligned"
        );
        for channel in &consumer.channels {
            let channel = &mut self.channels[*channel];
            if channel.receiver.open().is_some() && !channel.newcomer {
                channel.held = true;
                assert!(
                    channel.model.barriers_in_reach().any(|it| it == number),
                    "a barrier was aligned before it had come on every channel"
                );
            }
        }
        self.tally.barriers_aligned += 1;
    }

    pub(super) fn resume_barrier(&mut self, place: usize) {
        let consumer = &mut self.consumers[place];
        let (id, Some(gate), Some(number)) =
            (consumer.core, &mut consumer.gate, consumer.aligned.take())
        else {
            return;
        };
        gate.resume_barrier(self.world.core(id)).unwrap();
        for channel in &consumer.channels {
            self.channels[*channel].held = false;
        }
        self.end_barriers(place, number);
        self.note(id, format_args!("consumer {place} resumes {number}"));
    }

    /// The highest barrier that was resumed, or that either end has asked to cancel.
    fn barriers_over(&self, place: usize) -> u64 {
        let consumer = &self.consumers[place];
        let by_senders = consumer
            .channels
            .iter()
            .filter_map(|it| Some(self.producers[self.channels[*it].producer?].cancelled));
        by_senders.fold(consumer.barriers_over, u64::max)
    }

    fn end_barriers(&mut self, place: usize, number: u64) {
        let over = &mut self.consumers[place].barriers_over;
        *over = number.max(*over);
    }

    pub(super) fn cancel_at_gate(&mut self, place: usize, number: u64) {
        let id = self.consumers[place].core;
        if let Some(gate) = &mut self.consumers[place].gate {
            gate.cancel_barrier(self.world.core(id), number).unwrap();
            self.end_barriers(place, number);
            self.note(id, format_args!("consumer {place} cancels {number}"));
        }
    }

    pub(super) fn cancel_at_partition(&mut self, place: usize, number: u64) {
        let producer = &self.producers[place];
        let (id, Some(partition)) = (producer.core, &producer.partition) else {
            return;
        };
        partition
            .cancel_barrier(self.world.core(id), number)
            .unwrap();
        self.producers[place].cancelled = number.max(producer.cancelled);
        self.note(id, format_args!("producer {place} cancels {number}"));
    }

    pub(super) fn set_paused(&mut self, place: usize, paused: bool) {
        let id = self.core_of(place, Direction::In);
        let may_pause = self.settings(id).exclusive > 0;
        let channel = &mut self.channels[place];
        let (true, Some(handle), Some(consumer)) =
            (may_pause, channel.receiver.open(), channel.consumer)
        else {
            return;
        };
        if std::mem::replace(&mut channel.paused, paused) == paused {
            return;
        }
        let gate = self.consumers[consumer].gate.as_mut().unwrap();
        match paused {
            true => gate.pause(self.world.core(id), handle).unwrap(),
            false => gate.resume(self.world.core(id), handle).unwrap(),
        }
        self.note(id, format_args!("channel {place} paused: {paused}"));
    }

    pub(super) fn drop_receiver(&mut self, place: usize) {
        let channel = &self.channels[place];
        let (Some(handle), Some(consumer)) = (channel.receiver.open(), channel.consumer) else {
            return;
        };
        let Consumer { core: id, gate, .. } = &mut self.consumers[consumer];
        let (id, gate) = (*id, gate.as_mut().unwrap());
        gate.leave(self.world.core(id), handle).unwrap();
        self.note(id, format_args!("drops the receiver of channel {place}"));
        self.give_up(place, Direction::In);
    }

    pub(super) fn drop_gate(&mut self, place: usize) {
        let id = self.consumers[place].core;
        self.consumers[place].gate = None;
        self.world.core(id);
        self.note(id, format_args!("drops consumer {place}"));
        for channel in self.consumers[place].channels.clone() {
            if self.channels[channel].receiver.open().is_some() {
                self.give_up(channel, Direction::In);
            }
        }
    }
}
