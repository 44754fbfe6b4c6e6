//! A link's incoming heads: each frame goes to the part of the protocol that it concerns.

use std::collections::VecDeque;

use ringweir_engine::{Segment, Slice};

use super::arrival::Arrival;
use super::context::Timer;
use super::link::{ACK_DELAY, Ack, Declared, Heartbeat, Theirs};
use super::{Protocol, spill};
use crate::Direction::{self, In, Out};
use crate::store::Key;
use crate::time::nanos;
use crate::wire::frame::{Data, Frame};
use crate::wire::head::{self, Corrupt, Fault, Head, PREFIX_BYTES, SPECULATIVE_BYTES, Unit};
use crate::wire::run;
use crate::{Error, Event};

impl Protocol {
    /// A read from a byte stream has put `bytes` bytes in `buffers`.
    #[inline]
    pub(crate) fn on_received(
        &mut self,
        key: Key,
        buffers: Vec<Segment>,
        bytes: usize,
    ) -> Result<(), Fault> {
        let Some(link) = self.cx.links.get_mut(key) else {
            return Ok(());
        };
        link.decoder.return_buffers(buffers, bytes);
        link.heartbeat.on_heard(self.cx.now, bytes);
        link.cells.bytes_received.add(bytes as u64);
        link.acks.on_bytes(bytes);
        let (mut result, mut batch_ended) = (Ok(()), false);
        if link.decoder.is_mid_batch() {
            result = (link.decoder.collect_payloads(link.checksums)).map_err(Fault::from);
            batch_ended = !link.decoder.awaits_payload();
        }
        result = result.and_then(|()| self.parse_buffer(key));
        self.after_read(key, bytes, batch_ended);
        result
    }

    /// Applies each whole head and run that the link has read.
    #[inline]
    fn parse_buffer(&mut self, key: Key) -> Result<(), Fault> {
        let limit = self.cx.links.head_limit();
        loop {
            let mut unparsed = self.cx.links[key].decoder.buffer.take();
            let mut result = Ok(true);
            while !unparsed.is_empty() && matches!(result, Ok(true)) {
                result = self.parse_unit(key, &mut unparsed, limit);
            }
            let buffer = &mut self.cx.links[key].decoder.buffer;
            buffer.put_back(unparsed);
            result?;
            if !buffer.has_further() {
                return Ok(());
            }
            let copied = buffer.next_segment()?;
            self.cx.links.count_copy(key, copied);
        }
    }

    /// Applies the head or run at the front of `unparsed`. Returns false if it is not whole yet.
    #[inline]
    fn parse_unit(
        &mut self,
        key: Key,
        unparsed: &mut Segment,
        limit: usize,
    ) -> Result<bool, Fault> {
        let link = &mut self.cx.links[key];
        match head::parse(unparsed.filled(), limit, link.checksums)? {
            None => return Ok(false),
            Some(Unit::Run { bytes, read_ahead }) => {
                let buffer = &mut link.decoder.buffer;
                buffer.on_parsed(bytes, Some((read_ahead, self.cx.now)));
                let may_share = buffer.is_borrowed();
                self.apply_run(key, unparsed.split_to(bytes), may_share)?;
            }
            Some(Unit::Head(head)) => {
                let bytes = head.bytes;
                self.apply_head(key, head, None)?;
                unparsed.discard(bytes);
                let decoder = &mut self.cx.links[key].decoder;
                decoder.buffer.on_parsed(bytes, None);
                decoder.on_head_end();
                let is_last = unparsed.is_empty() && !decoder.buffer.has_further();
                if decoder.awaits_payload() && !(bytes >= SPECULATIVE_BYTES && is_last) {
                    return Err(Error::protocol("a head with payloads that is not padded").into());
                }
            }
        }
        Ok(true)
    }

    /// A batch that was passed by reference: a head and its payloads, or a run and further runs.
    #[inline]
    pub(crate) fn on_local_batch(
        &mut self,
        key: Key,
        first: Slice,
        rest: &mut VecDeque<Slice>,
    ) -> Result<(), Fault> {
        let Some(link) = self.cx.links.get_mut(key) else {
            return Ok(());
        };
        let mut bytes = first.len();
        if !rest.is_empty() {
            bytes += rest.iter().map(|slice| slice.len()).sum::<usize>();
        }
        link.heartbeat.on_heard(self.cx.now, bytes);
        link.cells.bytes_received.add(bytes as u64);
        if let Some(Unit::Run { .. }) = head::parse(&first, usize::MAX, false)? {
            self.apply_run(key, first, true)?;
            while let Some(run) = rest.pop_front() {
                self.apply_run(key, run, true)?;
            }
        } else {
            self.on_local_head(key, &first, rest)?;
        }
        self.after_read(key, bytes, true);
        Ok(())
    }

    pub(crate) fn on_local_head(
        &mut self,
        key: Key,
        head: &[u8],
        payloads: &mut VecDeque<Slice>,
    ) -> Result<(), Fault> {
        match head::parse(head, usize::MAX, false)? {
            Some(Unit::Head(_)) if self.cx.links.get(key).is_none() => Ok(()),
            Some(Unit::Head(head)) => self.apply_head(key, head, Some(payloads)),
            _ => Err(Fault::Corrupt),
        }
    }

    #[inline(always)]
    fn apply_run(&mut self, key: Key, mut run: Slice, may_share: bool) -> Result<(), Error> {
        self.count_run(key, run.len())?;
        run.advance(PREFIX_BYTES);
        self.recv.on_run(&mut self.cx, key, run, may_share)
    }

    #[inline]
    pub(super) fn count_run(&mut self, key: Key, bytes: usize) -> Result<(), Error> {
        #[cfg(test)]
        crate::trace::RUNS.with(|runs| runs.update(|count| count + 1));
        #[cfg(test)]
        crate::trace::line(format_args!(
            "    link {} gets a run of {} bytes",
            key.stamp, bytes
        ));
        if self.cx.links[key].decoder.is_mid_batch() {
            self.deliver_whole(key);
        }
        let link = &mut self.cx.links[key];
        if !link.runs.enabled {
            return Err(Error::protocol("a run, which was not agreed"));
        }
        link.acks.on_run(link.decoder.count_run()?, bytes);
        Ok(())
    }

    /// `payloads` has the head's payloads if they came by reference.
    #[inline(never)]
    pub(super) fn apply_head(
        &mut self,
        key: Key,
        mut head: Head<'_>,
        mut payloads: Option<&mut VecDeque<Slice>>,
    ) -> Result<(), Fault> {
        let link = &mut self.cx.links[key];
        link.on_ack(self.cx.now, head.ack)?;
        if link.closing.said_bye || link.is_backed_up() {
            self.cx.links.wake(key);
        }
        while let Some(frame) = head.next_frame()? {
            #[cfg(test)]
            crate::trace::line(format_args!("    link {} gets {frame:?}", key.stamp));
            let link = &mut self.cx.links[key];
            let repeated = link.decoder.count(&frame);
            match (frame, &mut payloads) {
                (Frame::Data(data), Some(payloads)) => {
                    let channel = link.partner(In, data.channel)?;
                    let bytes = payloads.pop_front().ok_or(Corrupt)?;
                    self.recv.take_local(&mut self.cx, channel, &data, bytes)?;
                }
                (Frame::Data(data), None) => {
                    self.expect_payload(key, data, repeated, head.inline_payload(&data)?)?;
                }
                _ if repeated => link.decoder.check_repeat()?,
                (frame, _) => self.dispatch(key, frame)?,
            }
        }
        // Checked after each head, so the quota is passed by one head's worth at most.
        if self.cx.links.update_quota(key) {
            while let Some((largest, error)) = self.cx.links.over_quota() {
                if largest == key {
                    return Err(error.into());
                }
                self.fail_link(largest, error);
            }
        }
        Ok(())
    }

    fn expect_payload(
        &mut self,
        key: Key,
        data: Data,
        repeated: bool,
        inline: Option<&[u8]>,
    ) -> Result<(), Error> {
        let cx = &mut self.cx;
        let link = &mut cx.links[key];
        let number = link.decoder.current();
        if repeated {
            link.acks.ack_now(number);
            if !link.decoder.expect_again(data, inline)? {
                return Ok(());
            }
        } else {
            let channel = link.partner(In, data.channel)?;
            let target = self.recv.reserve_payload(cx, channel, &data)?;
            let link = &mut cx.links[key];
            link.acks.on_data(number, &data);
            if let Some(arrival) = link.decoder.expect(channel, data, target, inline) {
                self.recv.deliver(cx, channel, arrival);
            }
        }
        cx.links.count_copy(key, inline.map_or(0, <[u8]>::len));
        Ok(())
    }

    #[inline(never)]
    fn deliver_whole(&mut self, key: Key) {
        while let Some((channel, arrival)) = self.cx.links[key].decoder.next_whole() {
            self.recv.deliver(&mut self.cx, channel, arrival);
        }
    }

    /// Delivers the frames that are whole, and decides when to acknowledge them.
    #[inline(always)]
    pub(super) fn after_read(&mut self, key: Key, bytes: usize, batch_ended: bool) {
        if self.cx.links[key].decoder.is_mid_batch() {
            self.deliver_whole(key);
        }
        let cx = &mut self.cx;
        spill::on_link_bytes(&mut self.recv, cx, bytes);
        let link = &mut cx.links[key];
        let (position, mid_batch) = (link.decoder.position(), link.decoder.is_mid_batch());
        match link.acks.after_read(position, mid_batch, batch_ended) {
            Ack::Now => cx.links.wake(key),
            Ack::Later => cx.set_timer(ACK_DELAY, Timer::Ack(key)),
            Ack::Nothing => {}
        }
    }

    fn dispatch(&mut self, key: Key, frame: Frame) -> Result<(), Error> {
        let Protocol { cx, send, recv } = self;
        let link = &mut cx.links[key];
        if frame.wants_ack() {
            link.acks.ack_now(link.decoder.current());
        }
        let channel = match frame.addressee() {
            Some((end, id)) => link.partner(end, id)?,
            None => Key::NONE,
        };
        match frame {
            Frame::Credit { grant, .. } => send.channels[channel].on_credit(cx, channel, grant)?,
            Frame::Recall { segments, .. } => {
                send.channels[channel].on_recall(cx, channel, segments)
            }
            Frame::Unblock { .. } => send.channels[channel].on_unblock(cx, channel)?,
            Frame::Stall { cause, .. } => send.channels[channel].on_stall(cx, channel, cause),
            Frame::RunId { id, .. } if link.runs.enabled && (id as usize) < run::MAX_IDS => {
                send.runs.on_run_id(channel, key, id);
            }
            Frame::RunId { .. } => return Err(Error::protocol("a run id that was not agreed")),
            Frame::Seal { .. } => recv.on_seal(cx, channel),
            Frame::Backlog { backlog, .. } => recv.on_backlog(cx, channel, backlog)?,
            Frame::Return { returned, .. } => recv.on_return(cx, channel, returned)?,
            Frame::Event { event, .. } => recv.on_event(cx, channel, Arrival::Event(event))?,
            Frame::PriorityEvent {
                event,
                records_before,
                ..
            } => {
                let arrival = Arrival::PriorityEvent {
                    event,
                    records_before,
                };
                recv.on_event(cx, channel, arrival)?;
            }
            Frame::Barrier { barrier, .. } => recv.on_barrier(cx, channel, barrier)?,
            Frame::CancelBarrier { barrier, .. } => recv.on_cancel_barrier(cx, channel, barrier),
            Frame::Declare {
                end,
                channel: id,
                name,
                grant,
            } => {
                let (end, link) = (opposite(end), cx.link_id(key));
                match cx.links.on_declare(key, end, id, &name, grant)? {
                    Declared::Paired(mine) => {
                        self.on_peer_end(end, mine, Theirs::Open { id, grant })
                    }
                    Declared::Offered if end == In => cx.events.push(Event::Offered { link, name }),
                    Declared::Offered => cx.events.push(Event::Requested { link, name }),
                    Declared::Declined => {}
                }
            }
            Frame::Decline { end, name, ending } => {
                let mine = cx.links.on_decline(key, opposite(end), &name)?;
                self.on_peer_end(opposite(end), mine, Theirs::Closed(ending.unclean()));
            }
            Frame::Close {
                end,
                channel: id,
                ending,
            } => {
                if let Some(mine) = cx.links.on_close(key, opposite(end), id, ending)? {
                    self.on_peer_end(opposite(end), mine, Theirs::Closed(ending));
                }
            }
            Frame::Bye => {
                link.closing.heard_bye = true;
                self.say_bye(key);
            }
            Frame::Ping { stamp } => {
                let per_second = cx.settings.limits.pings_per_second;
                link.heartbeat.on_ping(cx.now, stamp, per_second)?;
                cx.links.wake(key);
            }
            Frame::Pong { stamp } => {
                let sample =
                    (cx.now - Heartbeat::sent_at(stamp)).min(cx.settings.heartbeat_timeout);
                link.cells.round_trip_nanos.set(nanos(sample));
                if link.carriage.needs_heartbeat && link.heartbeat.on_pong(cx.now, stamp, sample) {
                    cx.links.wake(key);
                }
            }
            Frame::Fail { text } => return Err(Error::ended_by(link.peer, &text)),
            Frame::Unknown { .. } => {}
            Frame::Data(_) | Frame::Run { .. } => unreachable!("these go with their payload"),
        }
        Ok(())
    }

    fn on_peer_end(&mut self, end: Direction, channel: Key, theirs: Theirs) {
        match end {
            Out => self.send.on_peer_end(&mut self.cx, channel, theirs),
            In => self.recv.on_peer_end(&mut self.cx, channel, theirs),
        }
    }
}

fn opposite(end: Direction) -> Direction {
    if end == Out { In } else { Out }
}
