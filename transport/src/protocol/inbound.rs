//! The receiving end of a channel: what the sender may do, where its bytes land, and its end.

use ringweir_engine::{Segment, Slice};

use super::Protocol;
use super::pairing::ChannelEnd;
use super::share::Tag;
use super::signal::ORDERED;
use crate::policy::window::Window;
use crate::store::{Chain, Key};
use crate::time::{Since, Time};
use crate::wire::frame::{Data, Ending, Form};
use crate::{ChannelEvent, Direction, Error};

/// What waits in a channel for its gate's reader.
pub(crate) enum Arrival {
    Data {
        bytes: Slice,
        form: Form,
        records: u32,
    },
    /// Within a node: the segment that stands for a credit until the reader has passed this point.
    Hold(#[expect(dead_code, reason = "it is only held")] Segment),
    Event(ChannelEvent),
    PriorityEvent {
        event: ChannelEvent,
        records_before: u64,
    },
    Barrier(u64),
    /// The sender's close, before it has been answered.
    Closed(Ending),
    End(Result<(), Error>),
}

pub(super) struct Inbound {
    pub(super) end: ChannelEnd,
    pub(super) gate: Key,
    /// Its place in the order in which the gate's channels joined.
    pub(super) index: u32,
    /// What is left of the segment that the sender is filling.
    open: Segment,
    is_open: bool,
    pub(super) inbox: Chain,
    pub(super) urgent: Chain,
    pub(super) granted: u64,
    pub(super) used: u64,
    pub(super) returned: u64,
    /// Free segments set aside: the outstanding credit, and any not yet announced.
    pub(super) aside: u32,
    pub(super) in_use: u32,
    /// Its part of the floating segments that the gate's channels compete for.
    pub(super) shared: u32,
    pub(super) backlog: u32,
    pub(super) events_seen: [u64; 2],
    pub(super) events_read: [u64; 2],
    pub(super) events_unannounced: u16,
    pub(super) window: Window,
    pub(super) last_opened: Time,
    pub(super) starved_since: Since,
    /// The size so far of a large record that is arriving.
    large_bytes: u64,
    /// The gate still reads from it.
    pub(super) member: bool,
    /// Its end is in the inbox.
    ended: bool,
    /// It has opened a segment since its credit was last recalled.
    pub(super) active: bool,
    /// The sender has a backlog, or its last data used up the window.
    pub(super) wants_more: bool,
    /// An aligned barrier has arrived and has not been resumed.
    pub(super) blocked: bool,
    pub(super) paused: bool,
    pub(super) recalling: bool,
    pub(super) lists: Lists,
}

/// The lists that a channel is on, so that it is on each once.
#[derive(Default)]
pub(super) struct Lists {
    pub(super) ready: bool,
    pub(super) urgent: bool,
    pub(super) waiters: bool,
    pub(super) holders: bool,
    pub(super) grants: bool,
}

impl Inbound {
    pub(super) fn new(end: ChannelEnd, gate: Key, index: u32) -> Inbound {
        Inbound {
            end,
            gate,
            index,
            open: Segment::default(),
            is_open: false,
            inbox: Chain::default(),
            urgent: Chain::default(),
            granted: 0,
            used: 0,
            returned: 0,
            aside: 0,
            in_use: 0,
            shared: 0,
            backlog: 0,
            events_seen: [0; 2],
            events_read: [0; 2],
            events_unannounced: 0,
            window: Window::default(),
            last_opened: Time::default(),
            starved_since: Since::default(),
            large_bytes: 0,
            member: true,
            ended: false,
            active: false,
            wants_more: false,
            blocked: false,
            paused: false,
            recalling: false,
            lists: Lists::default(),
        }
    }

    /// Credit that the sender has, or that is on its way there or back as data.
    pub(super) fn outstanding(&self) -> u32 {
        (self.granted - self.used - self.returned) as u32
    }

    pub(super) fn held(&self) -> u32 {
        self.aside + self.in_use
    }

    fn check_unblocked(&self) -> Result<(), Error> {
        if self.blocked {
            Err(Error::protocol("it sent past an aligned barrier"))
        } else {
            Ok(())
        }
    }

    fn close_segment(&mut self) -> Segment {
        self.is_open = false;
        std::mem::take(&mut self.open)
    }
}

impl Protocol {
    /// Checks a data frame against the sender's credit, and opens a segment for it if none is open.
    /// Returns whether it did.
    fn accept(&mut self, key: Key, data: &Data) -> Result<bool, Error> {
        let channel = &mut self.ins[key];
        channel.check_unblocked()?;
        let chunk = matches!(data.form, Form::Chunk | Form::LastChunk);
        if !data.form.shares_segment() && (channel.is_open || !data.seals) {
            return Err(Error::protocol("a whole segment that shares a segment"));
        }
        if (channel.large_bytes > 0 && !chunk)
            || (data.len == 0 && (chunk || data.form == Form::Packed))
        {
            return Err(Error::protocol(
                "data that is empty, or in the middle of a large record",
            ));
        }
        let record_bytes = channel.large_bytes + u64::from(data.len);
        if chunk && record_bytes > self.settings.limits.record_bytes {
            let what = format_args!("the peer sent a record of {record_bytes} bytes or more");
            return Err(Error::limit(
                what,
                self.settings.limits.record_bytes,
                "record-size",
            ));
        }
        let opens = !channel.is_open;
        if opens && channel.outstanding() == 0 {
            return Err(Error::protocol(format_args!(
                "data without credit on channel {:?}",
                channel.end.name()
            )));
        }
        channel.large_bytes = if data.form == Form::Chunk {
            record_bytes
        } else {
            0
        };
        channel.window.on_data(self.now);
        let backlog_changed = std::mem::replace(&mut channel.backlog, data.backlog) != data.backlog;
        if opens {
            channel.open = self.gates[channel.gate]
                .share
                .take(&mut self.pools, Tag::In(key.index));
            channel.used += 1;
            channel.aside -= 1;
            channel.in_use += 1;
            (channel.is_open, channel.active, channel.last_opened) = (true, true, self.now);
        }
        if opens || backlog_changed {
            self.on_demand(key);
        }
        Ok(opens)
    }

    /// The part of the channel's open segment where the frame's payload belongs.
    pub(super) fn carve(&mut self, key: Key, data: &Data) -> Result<Segment, Error> {
        let needs = data.len as usize + data.form.added_bytes();
        let channel = &self.ins[key];
        let room = if channel.is_open {
            channel.open.spare_len()
        } else {
            self.settings.segment_bytes
        };
        if needs > room {
            return Err(Error::protocol(format_args!(
                "a payload of {} bytes where {room} fit",
                data.len
            )));
        }
        self.accept(key, data)?;
        let channel = &mut self.ins[key];
        if !data.seals {
            return Ok(channel.open.split_spare(needs));
        }
        let mut window = channel.close_segment();
        window.limit(needs);
        Ok(window)
    }

    /// Accounts for bytes from within the node. A segment that only this channel uses is traded for
    /// the free one that backed the credit. A shared one stays its owner's, and the free one is held
    /// in its stead until the reader has passed the seal.
    pub(super) fn adopt(
        &mut self,
        key: Key,
        data: &Data,
        bytes: &Slice,
    ) -> Result<Option<Arrival>, Error> {
        if self.accept(key, data)? && data.handover {
            std::mem::take(&mut self.ins[key].open).trade_owner(bytes);
            self.counters.handovers.add(1);
        }
        let held = data.seals.then(|| self.ins[key].close_segment());
        Ok(held.filter(Segment::is_attached).map(Arrival::Hold))
    }

    pub(super) fn on_seal(&mut self, key: Key) {
        let channel = &mut self.ins[key];
        let (link, segment) = (channel.end.link, channel.close_segment());
        if segment.is_attached() && self.links[link].is_local() {
            self.await_delivery(link, key, Arrival::Hold(segment));
        }
    }

    pub(super) fn on_backlog(&mut self, key: Key, backlog: u32) -> Result<(), Error> {
        self.ins[key].check_unblocked()?;
        self.ins[key].backlog = backlog;
        self.on_demand(key);
        Ok(())
    }

    pub(super) fn on_event(
        &mut self,
        key: Key,
        class: usize,
        arrival: Arrival,
    ) -> Result<(), Error> {
        let slots = self.event_slots()[class];
        let channel = &mut self.ins[key];
        channel.check_unblocked()?;
        if channel.events_seen[class] - channel.events_read[class] >= slots.into() {
            return Err(if class == ORDERED {
                Error::limit(
                    "the peer sent an event for which it had no slot",
                    slots,
                    "events",
                )
            } else {
                Error::protocol(format_args!(
                    "a priority event beyond the {slots} that it was allowed"
                ))
            });
        }
        channel.events_seen[class] += 1;
        let link = channel.end.link;
        self.await_delivery(link, key, arrival);
        Ok(())
    }

    pub(super) fn on_barrier(&mut self, key: Key, barrier: u64) -> Result<(), Error> {
        let channel = &mut self.ins[key];
        channel.check_unblocked()?;
        (channel.blocked, channel.backlog, channel.wants_more) = (true, 0, false);
        let link = channel.end.link;
        self.shed(key);
        self.await_delivery(link, key, Arrival::Barrier(barrier));
        Ok(())
    }

    pub(super) fn on_sender_closed(&mut self, key: Key, ending: Ending) {
        self.release_name(Direction::In, key);
        let channel = &self.ins[key];
        let unfinished = channel.large_bytes > 0 || channel.blocked;
        let ending = if ending == Ending::Clean && unfinished {
            Ending::Aborted
        } else {
            ending
        };
        let (link, paired) = (channel.end.link, channel.end.paired);
        self.release_credit(key);
        if paired {
            self.await_delivery(link, key, Arrival::Closed(ending));
        } else {
            // The user's own call can bring this about, so it has no place among the link's frames.
            self.arrive(key, Arrival::Closed(ending));
        }
    }

    /// Puts what has arrived whole before the channel's reader.
    pub(super) fn arrive(&mut self, key: Key, arrival: Arrival) {
        let Some(channel) = self.ins.get_mut(key) else {
            return;
        };
        match arrival {
            Arrival::Closed(ending) => {
                let result = if ending == Ending::Clean {
                    Ok(())
                } else {
                    Err(channel.end.error(ending, true))
                };
                return self.end_in(key, ending, result);
            }
            _ if channel.ended => return,
            Arrival::Data {
                mut bytes,
                form,
                records,
            } => {
                channel.end.cells.bytes.add(bytes.len() as u64);
                channel.end.cells.records_in.add(records.into());
                // Joined, so that a peer cannot make more entries than it has credit for.
                if let (
                    Some(Arrival::Data {
                        bytes: last,
                        form: Form::Packed,
                        ..
                    }),
                    Form::Packed,
                ) = (self.inboxes.back_mut(&channel.inbox), form)
                {
                    match last.try_join(bytes) {
                        Ok(()) => return self.mark_readable(key),
                        Err(apart) => bytes = apart,
                    }
                }
                self.inboxes.push_back(
                    &mut channel.inbox,
                    Arrival::Data {
                        bytes,
                        form,
                        records,
                    },
                );
            }
            Arrival::PriorityEvent { .. } => {
                self.inboxes.push_back(&mut channel.urgent, arrival);
                self.counters.priority_events.add(1);
                self.read_stamp = self.read_stamp & !0xffff_ffff
                    | u64::from((self.read_stamp as u32).wrapping_add(1));
            }
            _ => self.inboxes.push_back(&mut channel.inbox, arrival),
        }
        self.mark_readable(key);
    }

    pub(super) fn break_in(&mut self, key: Key, ending: Ending, error: Error) {
        self.end_in(key, ending, Err(error));
    }

    /// Closes this end. The reader gets what has arrived, and then `result`.
    fn end_in(&mut self, key: Key, ending: Ending, result: Result<(), Error>) {
        let channel = &mut self.ins[key];
        if !std::mem::replace(&mut channel.ended, true) {
            self.inboxes
                .push_back(&mut channel.inbox, Arrival::End(result));
            self.mark_readable(key);
        }
        self.close_in(key, ending);
    }

    /// Closes this end and drops what was not read.
    pub(super) fn cancel_in(&mut self, key: Key, ending: Ending) {
        let channel = &mut self.ins[key];
        channel.ended = true;
        self.inboxes.clear(&mut channel.inbox);
        self.inboxes.clear(&mut channel.urgent);
        self.close_in(key, ending);
    }

    fn close_in(&mut self, key: Key, ending: Ending) {
        self.close_end(Direction::In, key, ending);
        self.release_credit(key);
        self.reap_in(key);
    }

    /// Frees the segments of a channel that is ending. Those that back credit stay until the sender
    /// has closed, since data may be on its way.
    fn release_credit(&mut self, key: Key) {
        let channel = &mut self.ins[key];
        channel.backlog = 0;
        if channel.end.close_received {
            channel.returned = channel.granted - channel.used;
            channel.close_segment();
        }
        self.shed(key);
    }

    pub(super) fn reap_in(&mut self, key: Key) {
        let channel = &self.ins[key];
        if !channel.member && channel.end.is_retired() && channel.in_use == 0 {
            let gate = channel.gate;
            self.ins.remove(key);
            self.registry.remove(key);
            self.gates[gate].ends -= 1;
            self.reap_gate(gate);
        }
    }

    /// The reader found records that overrun their frame.
    pub(crate) fn on_malformed_records(&mut self, key: Key) {
        let Some(channel) = self.ins.get_mut(key) else {
            return;
        };
        let error = Error::protocol(format_args!(
            "a record that overruns its frame on channel {:?}",
            channel.end.name()
        ));
        self.inboxes.clear(&mut channel.inbox);
        self.inboxes
            .push_back(&mut channel.inbox, Arrival::End(Err(error.clone())));
        channel.ended = true;
        let link = channel.end.link;
        self.mark_readable(key);
        self.fail_link(link, error);
    }
}
