//! A reader's channel, on the core's thread: it passes on the pieces of segments that have arrived.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};

use ringweir_engine::Slice;

use crate::handles::crossing::{Delivery, Inbox};
use crate::handles::reader::record_at;
use crate::protocol::Reading;
use crate::wire::frame::Form;
use crate::{ChannelEvent, Core, Gate};

/// Each has a gate of its own, so that no reader waits for another's segments or barriers.
pub(super) struct Inlet {
    pub(super) inbox: Arc<Inbox>,
    pub(super) gate: Gate,
}

impl Inlet {
    /// Delivers what the reader has room for. Breaks once the channel has ended.
    pub(super) fn serve(&mut self, core: &mut Core) -> ControlFlow<()> {
        let mut delivered = false;
        while self.has_room()
            && let Some(delivery) = self.next(core)
        {
            let pushed = self.inbox.deliveries.push(delivery);
            assert!(pushed.is_ok(), "only this thread delivers");
            delivered = true;
        }
        if self.inbox.outcome.get().is_some() {
            return ControlFlow::Break(());
        }
        if delivered {
            self.inbox.task.wake();
        }
        ControlFlow::Continue(())
    }

    /// Hands over all that the gate holds, since the sender may have been told that it arrived.
    pub(super) fn part(mut self, core: &mut Core) {
        let inbox = self.inbox.clone();
        let leftovers = inbox.leftovers.lock();
        (leftovers.unwrap_or_else(PoisonError::into_inner))
            .extend(std::iter::from_fn(|| self.next(core)));
    }

    fn has_room(&self) -> bool {
        let deliveries = &self.inbox.deliveries;
        // One slot stays free, so that a push never spins on a pop that is under way.
        let has_room = || deliveries.len() + 1 < deliveries.capacity();
        has_room() || {
            self.inbox.jammed.store(true, SeqCst);
            has_room()
        }
    }

    /// The next delivery. The end of the channel is not one, and goes straight to the inbox.
    fn next(&mut self, core: &mut Core) -> Option<Delivery> {
        loop {
            let protocol = core.protocol();
            match protocol.next_reading(self.gate.id().key)? {
                Reading::Data {
                    channel,
                    mut bytes,
                    form,
                    ..
                } => {
                    let (records, len) = match form {
                        Form::Packed => count_records(&bytes),
                        _ => (u32::from(form != Form::Chunk), bytes.len()),
                    };
                    protocol.put_back(channel, Slice::default(), records, len);
                    if len < bytes.len() {
                        bytes.truncate(len);
                        protocol.on_malformed_records(channel);
                    }
                    if matches!(form, Form::Chunk | Form::LastChunk) {
                        protocol.count_gather(channel, len);
                    }
                    return Some(Delivery::Data(bytes, form));
                }
                Reading::Event { event, .. } => return Some(Delivery::Event(event)),
                Reading::Aligned(number) => {
                    protocol.resume_barrier(self.gate.id().key);
                    return Some(Delivery::Event(ChannelEvent::Barrier(number)));
                }
                Reading::Cancelled(_) => {}
                Reading::End { result, .. } => {
                    drop(self.inbox.outcome.set(result));
                    return None;
                }
            }
        }
    }
}

/// How many whole records `packed` starts with, and their bytes.
fn count_records(packed: &[u8]) -> (u32, usize) {
    let (mut records, mut offset) = (0, 0);
    while let Some(record) = record_at(packed, offset) {
        (records, offset) = (records + 1, record.end);
    }
    (records, offset)
}

impl Drop for Inlet {
    fn drop(&mut self) {
        let failure = || Err(self.inbox.bell.door.failure());
        self.inbox.outcome.get_or_init(failure);
        self.inbox.task.wake();
    }
}
