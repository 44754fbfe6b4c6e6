//! The order in which a gate's reader gets what has arrived.

use std::sync::Arc;

use ringweir_engine::Slice;

use super::alignment::{Alignment, Step};
use super::run::Queued;
use super::{Receivers, spill};
use crate::protocol::arrival::Arrival;
use crate::protocol::context::Context;
use crate::store::Key;
use crate::wire::frame::{Form, Frame, ORDERED, PRIORITY};
use crate::{ChannelEvent, Error};

/// The next thing for a gate's reader. `index` is the channel's place in the order of joining.
pub(crate) enum Reading {
    /// Records in a run. `RunReaders::next_record` walks them.
    Span(Slice),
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
        link: Key,
        name: Arc<str>,
        result: Result<(), Error>,
    },
    Aligned(u64),
    Cancelled(u64),
}

impl Receivers {
    /// Priority events come first. Then each channel with something to read gives one segment's
    /// worth and goes to the back of the line, and the gate's queue has every other turn.
    #[inline]
    pub(crate) fn next_reading(&mut self, cx: &mut Context, owner: Key) -> Option<Reading> {
        self.stop_span_of(owner);
        loop {
            let gate = &mut self.gates[owner];
            match gate.barriers.as_mut().and_then(|it| it.notices.pop_front()) {
                Some((barrier, true)) => return Some(Reading::Aligned(barrier)),
                Some((barrier, false)) => return Some(Reading::Cancelled(barrier)),
                None => {}
            }
            let urgent = !gate.urgent.is_empty();
            gate.queue_is_next = !gate.queue_is_next;
            if !urgent
                && (gate.queue_is_next || gate.ready.is_empty())
                && let Some(queued) = gate.queue.pop_front()
            {
                gate.stale_entries = gate.stale_entries.saturating_sub(1);
                match self.consume_queued(cx, owner, queued) {
                    None => continue,
                    reading => return reading,
                }
            }
            let line = if urgent {
                &mut gate.urgent
            } else {
                &mut gate.ready
            };
            let key = line.pop_front()?;
            let Some(channel) = self.channels.get_mut(key) else {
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
            if let Some(reading) = arrival.and_then(|arrival| self.consume(cx, key, arrival)) {
                return Some(reading);
            }
        }
    }

    #[inline]
    fn consume_queued(&mut self, cx: &mut Context, gate: Key, queued: Queued) -> Option<Reading> {
        let (id, arrival) = match queued {
            Queued::Span(span) => return Some(Reading::Span(self.start_span(gate, span))),
            Queued::Arrival(id, arrival) => (id, Some(arrival)),
            Queued::Release(id) => (id, None),
        };
        let reader = &mut self.runs.readers[id as usize];
        reader.queued -= 1;
        let Some(arrival) = arrival else {
            self.runs.sealed.pop_front(&mut reader.sealed);
            return None;
        };
        let key = reader.channel;
        self.consume(cx, key, arrival)
    }

    #[inline(never)]
    fn consume(&mut self, cx: &mut Context, key: Key, arrival: Arrival) -> Option<Reading> {
        let state = &mut self.channels[key];
        let (channel, index, gate) = (key, state.index, state.gate);
        let read_in_place = self.runs.read_in_place(state.run_id);
        let (event, passed) = match arrival {
            Arrival::Data { bytes, form, .. } => {
                return Some(Reading::Data {
                    channel,
                    index,
                    bytes,
                    form,
                });
            }
            Arrival::Event(event) => (event, None),
            Arrival::PriorityEvent {
                event,
                records_before,
            } => (
                event,
                Some(records_before.saturating_sub(state.records_read + read_in_place)),
            ),
            Arrival::Barrier(barrier) => {
                self.align(cx, gate, |it, members| it.on_barrier(key, barrier, members));
                return None;
            }
            Arrival::End(result) => {
                let (link, name) = (state.end.link, state.end.name().clone());
                self.leave(cx, key);
                return Some(Reading::End {
                    channel,
                    index,
                    link,
                    name,
                    result,
                });
            }
            Arrival::Hold { .. } | Arrival::Closed(_) => return None,
        };
        state.free_event_slot(cx, key, if passed.is_some() { PRIORITY } else { ORDERED });
        Some(Reading::Event {
            channel,
            index,
            event,
            passed,
        })
    }

    /// Counts what a reader has read of a channel's data, and takes back the `rest`.
    pub(crate) fn put_back(
        &mut self,
        cx: &mut Context,
        key: Key,
        rest: Slice,
        records: u32,
        bytes_read: usize,
    ) {
        let Some(channel) = self.channels.get_mut(key).filter(|channel| channel.member) else {
            return;
        };
        channel.records_read += u64::from(records);
        channel.end.cells.records_out.add(records.into());
        let gate = &mut self.gates[channel.gate];
        gate.on_read(bytes_read);
        if !rest.is_empty() {
            let (bytes, form, records) = (rest, Form::Packed, 0);
            (self.inboxes).push_front(
                &mut channel.inbox,
                Arrival::Data {
                    bytes,
                    form,
                    records,
                },
            );
            gate.mark_readable(cx, channel, key);
            spill::for_channel(self, cx, key);
        }
    }

    /// Lets the channels flow again after an aligned barrier. Returns false if there is none.
    pub(crate) fn resume_barrier(&mut self, cx: &mut Context, gate: Key) -> bool {
        self.align(cx, gate, Alignment::resume)
    }

    pub(crate) fn cancel_barrier(&mut self, cx: &mut Context, gate: Key, barrier: u64) {
        self.align(cx, gate, |it, members| it.cancel(barrier, members));
    }

    /// Applies `change` to the gate's alignment, and carries out the steps that follow.
    pub(super) fn align<T>(
        &mut self,
        cx: &mut Context,
        key: Key,
        change: impl FnOnce(&mut Alignment, usize) -> T,
    ) -> T {
        let gate = &mut self.gates[key];
        let members = gate.members.len();
        let result = change(&mut gate.barriers().alignment, members);
        while let Some(step) = self.gates[key].barriers().alignment.next_step() {
            let (counter, notice) = match step {
                Step::Aligned(barrier) => (&cx.counters.barriers_aligned, (barrier, true)),
                Step::Cancelled(barrier) => (&cx.counters.barriers_cancelled, (barrier, false)),
                Step::Unblock(channel) => {
                    self.unblock(cx, channel);
                    continue;
                }
            };
            counter.add(1);
            self.gates[key].barriers().notices.push_back(notice);
            self.gates[key].announce_readable(cx, key);
        }
        result
    }

    fn unblock(&mut self, cx: &mut Context, key: Key) {
        let channel = &mut self.channels[key];
        channel.blocked = false;
        if channel.end.is_open() {
            let (link, channel) = (channel.end.link, channel.end.id);
            cx.links.send_control(link, Frame::Unblock { channel });
            self.top_up(cx, key);
        }
    }

    /// Counts bytes that were copied out of the channel's segments.
    pub(crate) fn count_gather(&self, cx: &Context, key: Key, bytes: usize) {
        let link = self.channels.get(key).map_or(Key::NONE, |it| it.end.link);
        cx.links.count_copy(link, bytes);
    }
}
