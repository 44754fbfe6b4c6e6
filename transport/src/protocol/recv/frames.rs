//! A sender's frames: each is checked against what the channel allows, and ends in its inbox.

use ringweir_engine::{Segment, Slice};

use super::run::Queued;
use super::{Receivers, RecvChannel};
use crate::Error;
use crate::protocol::arrival::Arrival;
use crate::protocol::context::Context;
use crate::protocol::pool::Tag;
use crate::store::Key;
use crate::wire::frame::{Data, Ending, Form, ORDERED, PRIORITY};

impl RecvChannel {
    fn check_unblocked(&self) -> Result<(), Error> {
        match self.blocked {
            true => Err(Error::protocol("it sent past an aligned barrier")),
            false => Ok(()),
        }
    }

    /// Checks that the frame's form may follow what has come.
    fn check_form(&mut self, data: &Data, max_record_bytes: u64) -> Result<(), Error> {
        self.check_unblocked()?;
        let chunk = matches!(data.form, Form::Chunk | Form::LastChunk);
        if !data.form.shares_segment() && (self.segment.is_open() || !data.seals) {
            return Err(Error::protocol("a whole segment that shares a segment"));
        }
        if (self.large_bytes > 0 && !chunk)
            || (data.len == 0 && (chunk || data.form == Form::Packed))
        {
            return Err(Error::protocol(
                "data that is empty, or in the middle of a large record",
            ));
        }
        let record_bytes = self.large_bytes + u64::from(data.len);
        if chunk && record_bytes > max_record_bytes {
            let what = format_args!("the peer sent a record of {record_bytes} bytes or more");
            return Err(Error::limit(what, max_record_bytes, "record-size"));
        }
        self.large_bytes = if data.form == Form::Chunk {
            record_bytes
        } else {
            0
        };
        Ok(())
    }
}

impl Receivers {
    /// Spends a credit, and takes the segment that backed it.
    fn open_segment(&mut self, cx: &mut Context, key: Key) -> Result<(), Error> {
        let channel = &mut self.channels[key];
        if !channel.credit.spend() {
            let name = channel.end.name();
            return Err(Error::protocol(format_args!(
                "data without credit on channel {name:?}"
            )));
        }
        let pool = &self.gates[channel.gate].pool;
        channel
            .segment
            .open(pool.take(&mut cx.pools, Tag::In(key.index)));
        (channel.active, channel.last_opened) = (true, cx.now);
        if let Some(reader) = self.runs.of(channel.run_id) {
            reader.room = cx.settings.segment_bytes as u32;
        }
        Ok(())
    }

    /// Seals the open segment and opens the next, as an entry of a run asks.
    pub(super) fn open_for_run(&mut self, cx: &mut Context, key: Key) -> Result<(), Error> {
        let channel = &mut self.channels[key];
        channel.check_unblocked()?;
        if channel.large_bytes > 0 || channel.end.close_received {
            return Err(Error::protocol(
                "a run for a channel that is closed, or in a large record",
            ));
        }
        channel.backlog = 0;
        channel.window.on_data(cx.now, false);
        self.on_seal(cx, key);
        self.open_segment(cx, key)?;
        self.on_demand(cx, key);
        Ok(())
    }

    /// Checks a data frame, and opens a segment for it if none is open. Returns whether it did.
    fn spend_credit(&mut self, cx: &mut Context, key: Key, data: &Data) -> Result<bool, Error> {
        self.channels[key].check_form(data, cx.settings.limits.record_bytes)?;
        let opens = !self.channels[key].segment.is_open();
        if opens {
            self.open_segment(cx, key)?;
        }
        let channel = &mut self.channels[key];
        channel.window.on_data(cx.now, data.backlog > 0);
        if std::mem::replace(&mut channel.backlog, data.backlog) != data.backlog || opens {
            self.on_demand(cx, key);
        }
        self.offer_run_id(cx, key, data);
        Ok(opens)
    }

    /// The part of the channel's open segment where the frame's payload belongs.
    pub(crate) fn reserve_payload(
        &mut self,
        cx: &mut Context,
        key: Key,
        data: &Data,
    ) -> Result<Segment, Error> {
        let channel = &self.channels[key];
        let run_room = self.runs.of(channel.run_id).map(|reader| reader.room);
        (channel.segment).check(data, run_room, cx.settings.segment_bytes)?;
        self.spend_credit(cx, key, data)?;
        let channel = &mut self.channels[key];
        let target = channel.segment.reserve(data);
        if let Some(reader) = self.runs.of(channel.run_id) {
            reader.room -= target.spare_len() as u32;
        }
        if data.seals {
            self.on_seal(cx, key);
        }
        Ok(target)
    }

    /// Takes a payload that came by reference.
    ///
    /// A segment that only this channel uses is traded for the free one that backed the credit. A
    /// shared one stays its owner's, and the free one is held until the reader has passed the seal.
    pub(crate) fn take_local(
        &mut self,
        cx: &mut Context,
        key: Key,
        data: &Data,
        bytes: Slice,
    ) -> Result<(), Error> {
        if self.spend_credit(cx, key, data)? && data.handover {
            let channel = &mut self.channels[key];
            std::mem::take(channel.segment.spare()).trade_owner(&bytes);
            if let Some(reader) = self.runs.of(channel.run_id) {
                reader.room = 0;
            }
            cx.counters.handovers.add(1);
        }
        self.deliver_in_order(cx, key, Arrival::in_place(data, bytes));
        if data.seals {
            self.on_seal(cx, key);
        }
        Ok(())
    }

    /// Closes the open segment. It is kept while it backs records that lie elsewhere.
    pub(crate) fn on_seal(&mut self, cx: &mut Context, key: Key) {
        let channel = &mut self.channels[key];
        let _segment = channel.segment.close();
        if let Some(id) = channel.run_id {
            let reader = &mut self.runs.readers[id as usize];
            reader.room = 0;
            if reader.has_unread() && _segment.is_attached() {
                self.runs.sealed.push_back(&mut reader.sealed, _segment);
                reader.queued += 1;
                let gate = channel.gate;
                return self.queue(cx, gate, Queued::Release(id));
            }
        }
        if _segment.is_attached() && cx.links[channel.end.link].carriage.by_reference {
            self.deliver_in_order(cx, key, Arrival::Hold { _segment });
        }
    }

    pub(crate) fn on_backlog(
        &mut self,
        cx: &mut Context,
        key: Key,
        backlog: u32,
    ) -> Result<(), Error> {
        self.channels[key].check_unblocked()?;
        self.channels[key].backlog = backlog;
        self.on_demand(cx, key);
        Ok(())
    }

    pub(crate) fn on_event(
        &mut self,
        cx: &mut Context,
        key: Key,
        event: Arrival,
    ) -> Result<(), Error> {
        let class = if matches!(event, Arrival::Event(_)) {
            ORDERED
        } else {
            PRIORITY
        };
        let (slots, channel) = (cx.event_slots()[class], &mut self.channels[key]);
        channel.check_unblocked()?;
        if channel.events_seen[class] - channel.events_read[class] >= slots.into() {
            return Err(match class {
                ORDERED => Error::limit(
                    "the peer sent an event for which it had no slot",
                    slots,
                    "events",
                ),
                _ => Error::protocol(format_args!(
                    "a priority event beyond the {slots} that it was allowed"
                )),
            });
        }
        channel.events_seen[class] += 1;
        self.deliver_in_order(cx, key, event);
        Ok(())
    }

    pub(crate) fn on_barrier(
        &mut self,
        cx: &mut Context,
        key: Key,
        barrier: u64,
    ) -> Result<(), Error> {
        let channel = &mut self.channels[key];
        channel.check_unblocked()?;
        (channel.blocked, channel.backlog, channel.wants_more) = (true, 0, false);
        if let Some(reader) = self.runs.of(channel.run_id) {
            reader.room = 0;
        }
        self.release_unbacked(cx, key, u32::MAX);
        self.deliver_in_order(cx, key, Arrival::Barrier(barrier));
        Ok(())
    }

    pub(crate) fn on_cancel_barrier(&mut self, cx: &mut Context, key: Key, barrier: u64) {
        if self.channels[key].member {
            self.cancel_barrier(cx, self.channels[key].gate, barrier);
        }
    }

    /// Delivers `arrival` once the payloads that came before it on its link are whole.
    pub(super) fn deliver_in_order(&mut self, cx: &mut Context, key: Key, arrival: Arrival) {
        let decoder = &mut cx.links[self.channels[key].end.link].decoder;
        if let Some(arrival) = decoder.hold(key, arrival) {
            self.deliver(cx, key, arrival);
        }
    }

    /// Puts what has arrived whole before the channel's reader.
    pub(crate) fn deliver(&mut self, cx: &mut Context, key: Key, arrival: Arrival) {
        let Some(channel) = self.channels.get_mut(key) else {
            return;
        };
        match &arrival {
            Arrival::Closed(Ending::Clean) => return self.end(cx, key, Ending::Clean, Ok(())),
            &Arrival::Closed(ending) => {
                let error = channel.end.error(ending, true);
                return self.end(cx, key, ending, Err(error));
            }
            _ if channel.ended => return,
            Arrival::Data { bytes, records, .. } => {
                channel.records_arrived += u64::from(*records);
                channel.end.cells.records_in.add((*records).into());
                channel.end.cells.bytes.add(bytes.len() as u64);
            }
            Arrival::PriorityEvent { .. } => {
                self.inboxes.push_back(&mut channel.urgent, arrival);
                cx.counters.priority_events.add(1);
                self.read_stamp = super::next_stamp(self.read_stamp);
                let gate = channel.gate;
                self.gates[gate].mark_readable(cx, channel, key);
                return self.stop_span_of(gate);
            }
            _ => {}
        }
        let (id, gate) = (channel.run_id, channel.gate);
        match (id, self.runs.of(id).filter(|reader| reader.has_queued())) {
            (Some(id), Some(reader)) => {
                reader.queued += 1;
                self.queue(cx, gate, Queued::Arrival(id, arrival));
            }
            _ => self.push_inbox(cx, key, arrival),
        }
    }

    pub(super) fn push_inbox(&mut self, cx: &mut Context, key: Key, mut arrival: Arrival) {
        let channel = &mut self.channels[key];
        if let Some(reader) = self.runs.of(channel.run_id) {
            reader.in_place = false;
        }
        // Joined, so that a peer cannot make more entries than it has credit for.
        if let Arrival::Data {
            bytes,
            form: Form::Packed,
            ..
        } = &mut arrival
            && let Some(Arrival::Data {
                bytes: last,
                form: Form::Packed,
                ..
            }) = self.inboxes.back_mut(&channel.inbox)
        {
            match last.try_join(std::mem::take(bytes)) {
                Ok(()) => return self.gates[channel.gate].mark_readable(cx, channel, key),
                Err(apart) => *bytes = apart,
            }
        }
        self.inboxes.push_back(&mut channel.inbox, arrival);
        self.gates[channel.gate].mark_readable(cx, channel, key);
    }
}
