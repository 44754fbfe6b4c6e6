//! A link's incoming heads: each frame goes to the part of the protocol that it concerns.

use std::collections::VecDeque;

use ringweir_engine::{Segment, Slice};

use super::Protocol;
use super::arrival::Arrival;
use super::context::Timer;
use super::link::{ACK_DELAY, Ack, Declared, Theirs};
use crate::Direction::{self, In, Out};
use crate::store::Key;
use crate::time::{Time, nanos};
use crate::wire::frame::{Data, Frame};
use crate::wire::head::{self, Corrupt, Fault, Head, SPECULATIVE_BYTES};
use crate::{Error, ErrorKind, Event};

impl Protocol {
    /// A read from a byte stream has put `bytes` bytes in `buffers`.
    pub(crate) fn on_received(
        &mut self,
        key: Key,
        buffers: Vec<Segment>,
        bytes: usize,
    ) -> Result<(), Fault> {
        let Some(link) = self.cx.links.get_mut(key) else {
            return Ok(());
        };
        link.decoder.return_buffers(buffers);
        link.heartbeat.on_heard();
        link.cells.bytes_received.add(bytes as u64);
        link.acks.on_bytes(bytes);
        let was_mid_batch = link.decoder.is_mid_batch();
        let mut result = (link.decoder.collect_payloads(link.checksums)).map_err(Fault::from);
        let batch_ended = was_mid_batch && !link.decoder.awaits_payload();
        if result.is_ok() {
            let buffer = link.decoder.take_heads();
            let mut rest = buffer.filled();
            result = self.apply_heads(key, &mut rest);
            let parsed = buffer.len() - rest.len();
            self.cx.links[key].decoder.return_heads(buffer, parsed);
        }
        self.deliver(key, batch_ended);
        result
    }

    /// A batch that was passed by reference, and whose payloads are already in memory.
    pub(crate) fn on_local_batch(
        &mut self,
        key: Key,
        mut head: &[u8],
        payloads: &mut VecDeque<Slice>,
    ) -> Result<(), Fault> {
        let Some(link) = self.cx.links.get_mut(key) else {
            return Ok(());
        };
        link.heartbeat.on_heard();
        let bytes = head.len() + payloads.iter().map(|payload| payload.len()).sum::<usize>();
        link.cells.bytes_received.add(bytes as u64);
        let head = head::split(&mut head, usize::MAX, false)?.ok_or(Corrupt)?;
        let result = self.apply_head(key, head, Some(payloads));
        self.deliver(key, true);
        result
    }

    /// Applies each whole head at the front of `bytes`, and takes it off.
    fn apply_heads(&mut self, key: Key, bytes: &mut &[u8]) -> Result<(), Fault> {
        let (limit, checksums) = (self.cx.links.head_limit(), self.cx.links[key].checksums);
        while let Some(head) = head::split(bytes, limit, checksums)? {
            let is_padded = head.bytes >= SPECULATIVE_BYTES && bytes.is_empty();
            self.apply_head(key, head, None)?;
            let decoder = &mut self.cx.links[key].decoder;
            decoder.on_head_end();
            if decoder.awaits_payload() && !is_padded {
                return Err(Error::protocol("a head with payloads that is not padded").into());
            }
        }
        Ok(())
    }

    /// `payloads` has the head's payloads if they came by reference.
    fn apply_head(
        &mut self,
        key: Key,
        mut head: Head<'_>,
        mut payloads: Option<&mut VecDeque<Slice>>,
    ) -> Result<(), Fault> {
        let link = &mut self.cx.links[key];
        link.on_ack(head.ack)?;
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

    /// Delivers the frames that are whole, and decides when to acknowledge them.
    fn deliver(&mut self, key: Key, batch_ended: bool) {
        let cx = &mut self.cx;
        while let Some((channel, arrival)) = cx.links[key].decoder.next_whole() {
            self.recv.deliver(cx, channel, arrival);
        }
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
                let sample = (cx.now - Time(stamp)).min(cx.settings.heartbeat_timeout);
                link.cells.round_trip_nanos.set(nanos(sample));
                if link.carriage.needs_heartbeat && link.heartbeat.on_pong(sample) {
                    cx.links.wake(key);
                }
            }
            Frame::Fail { text } => {
                let text = text.replace(char::is_control, "\u{fffd}");
                let message = format!("{} ended the link, and says: {text}", link.peer);
                return Err(Error::new(ErrorKind::Rejected, message));
            }
            Frame::Unknown { .. } => {}
            Frame::Data(_) => unreachable!("a data frame goes with its payload"),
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
