//! A channel's turn on its link: the next entry of its queue becomes a frame.

use super::channel::SendChannel;
use super::queue::{Entry, QueuedData};
use super::{Senders, skip};
use crate::ChannelEvent;
use crate::protocol::context::Context;
use crate::protocol::link::Logged;
use crate::store::{Chains, Key};
use crate::wire::frame::{Data, Frame, ORDERED, PRIORITY};

enum Next {
    Frame(Frame),
    Data(QueuedData),
}

impl SendChannel {
    /// Takes the next entry if the receiver allows it. Otherwise it tells the receiver of any change
    /// in the backlog.
    fn next(&mut self, cx: &mut Context, entries: &mut Chains<Entry>) -> Option<Next> {
        let channel = self.end.id;
        if self.blocked {
            self.credit.return_floating();
        }
        if let Some(returned) = self.credit.take_return() {
            return Some(Next::Frame(Frame::Return { channel, returned }));
        }
        if self.blocked {
            return None;
        }
        let urgent = entries.front(&self.queue.urgent).filter(|entry| {
            matches!(entry, Entry::PriorityEvent { barriers_before, .. } if *barriers_before == self.barriers_passed)
        });
        let has_slot = |class: usize| self.events_sent[class] < self.credit.grant().events[class];
        let is_allowed = match urgent.or(entries.front(&self.queue.ordered))? {
            Entry::Data(data) => !data.opens || self.credit.available() > 0,
            Entry::Event(_) => has_slot(ORDERED),
            Entry::PriorityEvent { .. } => has_slot(PRIORITY),
            Entry::Seal | Entry::Barrier(_) | Entry::End(_) => true,
        };
        if !is_allowed {
            let backlog = self.backlog();
            let changed = std::mem::replace(&mut self.announced_backlog, backlog) != backlog;
            return changed.then_some(Next::Frame(Frame::Backlog { channel, backlog }));
        }
        let mut use_slot = |class: usize| {
            self.events_sent[class] += 1;
            self.events_queued[class] -= 1;
        };
        let urgent = urgent.is_some();
        Some(Next::Frame(match self.queue.pop(entries, urgent)? {
            Entry::Data(data) => return Some(Next::Data(data)),
            Entry::Seal => Frame::Seal { channel },
            Entry::Event(event) => {
                use_slot(ORDERED);
                Frame::Event { channel, event }
            }
            Entry::PriorityEvent {
                event,
                records_before,
                ..
            } => {
                use_slot(PRIORITY);
                Frame::PriorityEvent {
                    channel,
                    event,
                    records_before,
                }
            }
            Entry::Barrier(barrier) => {
                (self.blocked, self.announced_backlog) = (true, 0);
                Frame::Barrier { channel, barrier }
            }
            Entry::End(ending) => cx.links.closing_frame(&mut self.end, ending)?,
        }))
    }
}

impl Senders {
    /// Puts the channel's next frame in its link's log. Returns whether it may have another.
    pub(crate) fn log_next_frame(&mut self, cx: &mut Context, key: Key) -> bool {
        let Some(channel) = self.channels.get_mut(key) else {
            return false;
        };
        let next = match channel.end.close_sent {
            true => None,
            false => channel.next(cx, &mut self.entries),
        };
        if let Some(Next::Frame(Frame::Event { event, .. } | Frame::PriorityEvent { event, .. })) =
            &next
            && matches!(event, ChannelEvent::Skipped { .. })
            && !cx.links[channel.end.link].knows_skips
        {
            skip::end_at_gap(self, cx, key);
            return false;
        }
        let logged = next.map(|next| match next {
            Next::Frame(frame) => frame.into(),
            Next::Data(data) => self.data_frame(cx, key, data),
        });
        let channel = &mut self.channels[key];
        channel.ready = logged.is_some() && (!channel.queue.is_empty() || channel.blocked);
        channel.update_accounting(cx, key);
        if let Some(logged) = logged {
            cx.links[channel.end.link].log.push(logged);
            channel.on_queue_shorter(cx, key);
        }
        channel.ready
    }

    fn data_frame(&mut self, cx: &mut Context, key: Key, mut data: QueuedData) -> Logged {
        let channel = &mut self.channels[key];
        if data.opens {
            channel.credit.spend();
        }
        channel.announced_backlog = channel.backlog();
        channel.end.cells.records_out.add(data.records.into());
        channel.end.cells.bytes.add(data.bytes.len() as u64);
        if channel.credit.grant().exclusive == 0 && !data.seals {
            self.seal_floating(cx, key, &mut data);
        }
        let channel = &self.channels[key];
        let checksums = cx.links[channel.end.link].checksums;
        Logged {
            frame: Frame::Data(Data {
                channel: channel.end.id,
                len: data.bytes.len() as u32,
                records: data.records,
                backlog: channel.announced_backlog,
                checksum: if checksums {
                    crc32c::crc32c(&data.bytes)
                } else {
                    0
                },
                form: data.form,
                seals: data.seals,
                inline: false,
                handover: data.handover,
            }),
            payload: data.bytes,
            written: data.written,
        }
    }

    /// A channel with no exclusive segment leaves none open at the receiver once its queue has no
    /// more data, because the gate's other channels may need that segment.
    fn seal_floating(&mut self, cx: &mut Context, key: Key, data: &mut QueuedData) {
        let (channel, open) = (&mut self.channels[key], &mut self.opens[key]);
        // A segment that a handle is still filling is not handed over. It cannot be closed from
        // here, so after the seal it would hold the credit that its own next records need.
        data.handover &= open.segment.is_attached();
        if channel.backlog() > 0 || channel.large_remaining > 0 {
            return;
        }
        let ordered = &channel.queue.ordered;
        if ordered.is_empty() && open.records == 0 {
            open.cut(true);
            channel.queue.mirror.seal();
            data.seals = true;
        } else if !matches!(self.entries.back_mut(ordered), Some(Entry::Data(_))) {
            self.close_open(cx, key);
        }
    }
}
