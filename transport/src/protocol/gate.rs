//! A gate: its channels, and the fair order in which they are read.

use std::collections::VecDeque;
use std::sync::Arc;

use ringweir_engine::Slice;

use super::alignment::Alignment;
use super::inbound::Inbound;
use super::share::Share;
use super::signal::{ORDERED, PRIORITY};
use super::{Arrival, Protocol, Timer};
use crate::metrics::PoolKind;
use crate::policy::debloat::Debloater;
use crate::store::Key;
use crate::time::{Time, nanos};
use crate::wire::frame::{Ending, Form};
use crate::{ChannelEvent, Direction, Error, Event, GateId, LinkId};

/// The next thing for a gate's reader. `index` is the channel's place in the order of joining.
pub(crate) enum Reading {
    Data {
        channel: Key,
        index: u32,
        bytes: Slice,
        form: Form,
    },
    Event {
        channel: Key,
        index: u32,
        event: ChannelEvent,
        passed: Option<u64>,
    },
    End {
        channel: Key,
        index: u32,
        result: Result<(), Error>,
    },
    Aligned(u64),
    Cancelled(u64),
}

struct Debloating {
    debloater: Debloater,
    bytes_read: u64,
    /// The start of the present period. There is none while the gate is idle.
    since: Option<Time>,
}

pub(super) struct GateState {
    pub(super) share: Share,
    pub(super) members: Vec<Key>,
    /// Channels in the table, those that only wait for their segments included.
    pub(super) ends: usize,
    joined: u32,
    ready: VecDeque<Key>,
    urgent: VecDeque<Key>,
    /// New channels that wait for their exclusive segments.
    pub(super) unfunded: VecDeque<Key>,
    /// Channels that wait for floating segments.
    pub(super) waiters: VecDeque<Key>,
    /// Channels that may have contested floating segments, and the count of those.
    pub(super) holders: Vec<Key>,
    pub(super) shared: u32,
    pub(super) lending_armed: bool,
    pub(super) alignment: Alignment,
    debloating: Option<Box<Debloating>>,
    pub(super) announced: bool,
    dropped: bool,
}

impl GateState {
    pub(super) fn seal_bytes(&self, segment_bytes: usize) -> u32 {
        self.debloating
            .as_ref()
            .map_or(segment_bytes as u32, |debloating| {
                debloating.debloater.announced()
            })
    }
}

impl Protocol {
    fn gate_promise(&self, channels: usize) -> usize {
        (channels * self.settings.exclusive as usize).max(1)
    }

    pub(crate) fn add_gate(
        &mut self,
        channels: Vec<(LinkId, Arc<str>)>,
    ) -> Result<(Key, Vec<Key>), Error> {
        self.check_names(Direction::In, &channels)?;
        let share = self.new_share(PoolKind::Gate, self.gate_promise(channels.len()))?;
        let debloating = self.settings.debloat.as_ref().map(|settings| {
            Box::new(Debloating {
                debloater: Debloater::new(settings, self.settings.segment_bytes),
                bytes_read: 0,
                since: None,
            })
        });
        let busy = channels.len().min(128);
        let key = self.gates.insert_with(|key| GateState {
            share: share.owned_by(key),
            members: Vec::with_capacity(channels.len()),
            ends: 0,
            joined: 0,
            ready: VecDeque::with_capacity(busy),
            urgent: VecDeque::new(),
            unfunded: VecDeque::new(),
            waiters: VecDeque::with_capacity(busy),
            holders: Vec::with_capacity(busy),
            shared: 0,
            lending_armed: false,
            alignment: Alignment::default(),
            debloating,
            announced: false,
            dropped: false,
        });
        self.gates[key].share.publish(&self.pools);
        self.ins.reserve(channels.len());
        Ok((
            key,
            channels
                .into_iter()
                .map(|(link, name)| self.add_in(key, link.key, name))
                .collect(),
        ))
    }

    pub(crate) fn join_gate(
        &mut self,
        key: Key,
        link: LinkId,
        name: Arc<str>,
    ) -> Result<Key, Error> {
        self.check_names(Direction::In, &[(link, name.clone())])?;
        let required = self.gate_promise(self.gates[key].members.len() + 1);
        self.gates[key].share.promise(&mut self.pools, required)?;
        Ok(self.add_in(key, link.key, name))
    }

    /// A receiver is declared once it has its segments, since its declaration carries their credit.
    fn add_in(&mut self, key: Key, link: Key, name: Arc<str>) -> Key {
        let end = self.new_end(Direction::In, link, name);
        let gate = &mut self.gates[key];
        let channel = self
            .ins
            .insert_with(|_| Inbound::new(end, key, gate.joined));
        gate.members.push(channel);
        gate.joined = gate.joined.wrapping_add(1);
        gate.ends += 1;
        self.register(Direction::In, channel);
        if self.gates[key].unfunded.is_empty() && self.fund(channel) {
            self.declare_in(channel);
        } else {
            self.gates[key].unfunded.push_back(channel);
            self.timers.set(
                self.now + self.settings.request_timeout,
                Timer::InFunding(channel),
            );
            self.recall_all(key);
        }
        channel
    }

    /// The channel, if it is one of the gate's.
    pub(crate) fn is_member(&self, gate: Key, key: Key) -> bool {
        self.ins
            .get(key)
            .is_some_and(|channel| channel.member && channel.gate == gate)
    }

    /// Takes a channel out of its gate, and breaks it if it has not ended.
    pub(crate) fn leave_gate(&mut self, key: Key) {
        let channel = &mut self.ins[key];
        channel.member = false;
        let gate = channel.gate;
        self.gates[gate].members.retain(|member| *member != key);
        self.cancel_in(key, Ending::Aborted);
        let required = self.gate_promise(self.gates[gate].members.len());
        self.gates[gate]
            .share
            .lower_promise(&mut self.pools, required);
        self.on_member_left(gate, key);
    }

    pub(crate) fn drop_gate(&mut self, key: Key) {
        let gate = &mut self.gates[key];
        let members = std::mem::take(&mut gate.members);
        gate.unfunded.clear();
        gate.waiters.clear();
        for member in members {
            self.ins[member].member = false;
            self.cancel_in(member, Ending::Aborted);
        }
        let gate = &mut self.gates[key];
        gate.dropped = true;
        gate.share.lower_promise(&mut self.pools, 0);
        self.reap_gate(key);
    }

    pub(super) fn reap_gate(&mut self, key: Key) {
        let gate = &self.gates[key];
        if gate.dropped && gate.ends == 0 {
            self.pools.destroy(gate.share.pool);
            self.gates.remove(key);
            self.registry.remove(key);
        }
    }

    /// A paused channel has no use for floating credit, and its sender should learn soon.
    pub(crate) fn set_paused(&mut self, key: Key, paused: bool) {
        self.ins[key].paused = paused;
        if paused {
            self.recall(key);
        } else {
            self.top_up(key);
        }
        self.mark_readable(key);
    }

    pub(super) fn mark_readable(&mut self, key: Key) {
        let channel = &mut self.ins[key];
        if channel.paused || (channel.inbox.is_empty() && channel.urgent.is_empty()) {
            return;
        }
        let gate_key = channel.gate;
        let gate = &mut self.gates[gate_key];
        if !channel.urgent.is_empty() && !std::mem::replace(&mut channel.lists.urgent, true) {
            gate.urgent.push_back(key);
        }
        if !channel.inbox.is_empty() && !std::mem::replace(&mut channel.lists.ready, true) {
            gate.ready.push_back(key);
        }
        if let (Some(debloating), Some(settings)) = (&mut gate.debloating, &self.settings.debloat)
            && debloating.since.is_none()
        {
            debloating.since = Some(self.now);
            self.timers
                .set(self.now + settings.period, Timer::Debloat(gate_key));
        }
        self.announce_readable(gate_key);
    }

    pub(super) fn announce_readable(&mut self, key: Key) {
        if !std::mem::replace(&mut self.gates[key].announced, true) {
            self.raise(Event::Readable {
                gate: GateId { key, core: self.id },
            });
        }
    }

    /// Takes back what a reader leaves of a segment, and counts what it has read.
    pub(crate) fn put_back(&mut self, key: Key, rest: Slice, records: u32, bytes_read: usize) {
        let Some(channel) = self.ins.get_mut(key).filter(|channel| channel.member) else {
            return;
        };
        channel.end.cells.records_out.add(records.into());
        if let Some(debloating) = &mut self.gates[channel.gate].debloating {
            debloating.bytes_read += bytes_read as u64;
        }
        if !rest.is_empty() {
            self.inboxes.push_front(
                &mut channel.inbox,
                Arrival::Data {
                    bytes: rest,
                    form: Form::Packed,
                    records: 0,
                },
            );
            self.mark_readable(key);
        }
    }

    /// Priority events come first. Then each channel with something to read gives one segment's
    /// worth, and goes to the back of the line.
    pub(crate) fn next_reading(&mut self, gate: Key) -> Option<Reading> {
        loop {
            let state = &mut self.gates[gate];
            if let Some(notice) = state.alignment.notices.pop_front() {
                return Some(notice);
            }
            let urgent = !state.urgent.is_empty();
            let line = if urgent {
                &mut state.urgent
            } else {
                &mut state.ready
            };
            let key = line.pop_front()?;
            let Some(channel) = self.ins.get_mut(key) else {
                continue;
            };
            let (chain, listed) = match urgent {
                true => (&mut channel.urgent, &mut channel.lists.urgent),
                false => (&mut channel.inbox, &mut channel.lists.ready),
            };
            let arrival = if channel.paused {
                None
            } else {
                self.inboxes.pop_front(chain)
            };
            *listed = !channel.paused && !chain.is_empty();
            if *listed {
                line.push_back(key);
            }
            if let Some(reading) = arrival.and_then(|arrival| self.consume(key, arrival)) {
                return Some(reading);
            }
        }
    }

    fn consume(&mut self, channel: Key, arrival: Arrival) -> Option<Reading> {
        let index = self.ins[channel].index;
        match arrival {
            Arrival::Data { bytes, form, .. } => Some(Reading::Data {
                channel,
                index,
                bytes,
                form,
            }),
            Arrival::Event(event) => {
                self.free_event_slot(channel, ORDERED);
                Some(Reading::Event {
                    channel,
                    index,
                    event,
                    passed: None,
                })
            }
            Arrival::PriorityEvent {
                event,
                records_before,
            } => {
                self.free_event_slot(channel, PRIORITY);
                let passed =
                    records_before.saturating_sub(self.ins[channel].end.cells.records_out.get());
                Some(Reading::Event {
                    channel,
                    index,
                    event,
                    passed: Some(passed),
                })
            }
            Arrival::Barrier(barrier) => {
                self.align(channel, barrier);
                None
            }
            Arrival::End(result) => {
                self.leave_gate(channel);
                Some(Reading::End {
                    channel,
                    index,
                    result,
                })
            }
            Arrival::Hold(_) | Arrival::Closed(_) => None,
        }
    }

    fn free_event_slot(&mut self, key: Key, class: usize) {
        let slots = self.event_slots()[class];
        let channel = &mut self.ins[key];
        channel.events_read[class] += 1;
        channel.events_unannounced = channel.events_unannounced.saturating_add(1);
        let due = u32::from(channel.events_unannounced) >= slots / 4;
        self.queue_grant(key, due);
    }

    pub(super) fn debloat(&mut self, key: Key) {
        let Some(GateState {
            debloating: Some(debloating),
            members,
            ..
        }) = self.gates.get_mut(key)
        else {
            return;
        };
        let (Some(since), Some(settings)) = (debloating.since.take(), &self.settings.debloat)
        else {
            return;
        };
        let channels = members.iter().map(|member| &self.ins[*member]);
        let in_use = channels.fold(0u32, |sum, channel| {
            sum.saturating_add(channel.in_use)
                .saturating_add(channel.backlog)
        });
        let bytes = std::mem::take(&mut debloating.bytes_read);
        if bytes == 0
            && members
                .iter()
                .all(|member| self.ins[*member].inbox.is_empty())
        {
            return;
        }
        debloating.since = Some(self.now);
        self.timers
            .set(self.now + settings.period, Timer::Debloat(key));
        let rate = u128::from(bytes) * 1_000_000_000 / u128::from(nanos(self.now - since).max(1));
        if debloating.debloater.update(rate as u64, in_use).is_some() {
            self.counters.debloat_announcements.add(1);
            for place in 0..members.len() {
                self.queue_grant(self.gates[key].members[place], true);
            }
        }
    }

    /// Counts bytes that were copied out of the channel's segments.
    pub(crate) fn count_gather(&self, key: Key, bytes: usize) {
        match self.ins.get(key) {
            Some(channel) => self.count_copy(channel.end.link, bytes),
            None => self.counters.copied_bytes.add(bytes as u64),
        }
    }
}
