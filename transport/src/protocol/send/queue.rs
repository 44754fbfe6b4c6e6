//! What a channel has written and its link has not taken yet.

use ringweir_engine::Slice;

use super::mirror::SegmentMirror;
use crate::ChannelEvent;
use crate::store::{Chain, Chains};
use crate::time::Time;
use crate::wire::frame::{Ending, Form};

/// The most entries in one channel's queue, however small they are.
pub(super) const MAX_ENTRIES: u32 = 1024;

pub(super) struct QueuedData {
    pub(super) bytes: Slice,
    pub(super) form: Form,
    pub(super) records: u32,
    pub(super) written: Time,
    pub(super) opens: bool,
    pub(super) seals: bool,
    /// The bytes start a segment that only this channel uses.
    pub(super) handover: bool,
}

impl QueuedData {
    pub(super) fn new(bytes: Slice, form: Form, records: u32, written: Time) -> QueuedData {
        QueuedData {
            bytes,
            form,
            records,
            written,
            opens: false,
            seals: false,
            handover: false,
        }
    }

    pub(super) fn with_handover(self, handover: bool) -> QueuedData {
        QueuedData { handover, ..self }
    }
}

pub(super) enum Entry {
    Data(QueuedData),
    Seal,
    Event(ChannelEvent),
    /// `barriers_before` keeps it from overtaking an aligned barrier.
    PriorityEvent {
        event: ChannelEvent,
        records_before: u64,
        barriers_before: u8,
    },
    Barrier(u64),
    End(Ending),
}

/// Its entries live in the core's `Chains`, which each method is given.
#[derive(Default)]
pub(super) struct SendQueue {
    pub(super) ordered: Chain,
    /// Priority events.
    pub(super) urgent: Chain,
    /// The entries of `ordered`, and their payload.
    pub(super) len: u32,
    pub(super) bytes: u64,
    pub(super) mirror: SegmentMirror,
}

impl SendQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.urgent.is_empty()
    }

    pub(super) fn push(&mut self, entries: &mut Chains<Entry>, entry: Entry) {
        self.len += 1;
        entries.push_back(&mut self.ordered, entry);
    }

    /// Closes the receiver's open segment. Returns whether that took an entry of its own.
    pub(super) fn seal(&mut self, entries: &mut Chains<Entry>) -> bool {
        if !self.mirror.seal() {
            return false;
        }
        if let Some(Entry::Data(last)) = entries.back_mut(&self.ordered) {
            last.seals = true;
            return false;
        }
        self.push(entries, Entry::Seal);
        true
    }

    /// Packed records that go on where the last entry ends join that entry.
    pub(super) fn push_data(
        &mut self,
        entries: &mut Chains<Entry>,
        mut data: QueuedData,
        fresh_bytes: u32,
    ) {
        let len = data.bytes.len();
        if data.handover || !self.mirror.fits(len, data.form) {
            self.seal(entries);
        }
        data.seals |= !data.form.shares_segment();
        data.opens = self.mirror.add(len, data.form, data.seals, fresh_bytes);
        if data.opens {
            self.mirror.traded = data.handover;
        }
        self.bytes += len as u64;
        if let Some(Entry::Data(last)) = entries.back_mut(&self.ordered)
            && !data.opens
            && (last.form, data.form) == (Form::Packed, Form::Packed)
        {
            match last.bytes.try_join(data.bytes) {
                Ok(()) => {
                    last.records += data.records;
                    last.seals = data.seals;
                    return;
                }
                Err(bytes) => data.bytes = bytes,
            }
        }
        self.push(entries, Entry::Data(data));
    }

    pub(super) fn pop(&mut self, entries: &mut Chains<Entry>, urgent: bool) -> Option<Entry> {
        if urgent {
            return entries.pop_front(&mut self.urgent);
        }
        let entry = entries.pop_front(&mut self.ordered)?;
        self.len -= 1;
        if let Entry::Data(data) = &entry {
            self.bytes -= data.bytes.len() as u64;
            if data.opens {
                self.mirror.on_opened();
            }
        }
        Some(entry)
    }

    pub(super) fn clear(&mut self, entries: &mut Chains<Entry>) {
        entries.clear(&mut self.ordered);
        entries.clear(&mut self.urgent);
        *self = SendQueue::default();
    }
}
