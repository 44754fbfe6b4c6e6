//! When a link acknowledges frames.
//!
//! Every head carries an acknowledgement, and a head sent for that alone costs a system call. So it
//! waits for other traffic, unless the peer needs it to free a segment or to end.
//!
//! A *position* is the number of frames that have arrived whole.

use std::time::Duration;

use crate::policy::flight::ACK_BYTES;
use crate::wire::frame::{Data, Form};

/// The longest that an acknowledgement waits for a batch to ride on.
pub(crate) const ACK_DELAY: Duration = Duration::from_millis(20);
/// This many frames are acknowledged at once, as is a payload of `ACK_BYTES`.
const ACK_FRAMES: u64 = 256;
/// An end that is behind sends a head only once for this many bytes, and not for each small batch.
const BEHIND_ACK_BYTES: usize = 128 * 1024;

/// What to do about the frames that have arrived.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ack {
    Now,
    /// Set a timer for `ACK_DELAY`.
    Later,
    Nothing,
}

#[derive(Default)]
pub(crate) struct AckPolicy {
    acknowledged: u64,
    /// The peer waits for an acknowledgement of this position.
    awaited: u64,
    /// Payload announced after `awaited`.
    bytes_past_awaited: usize,
    /// Credit is due, and waits for the end of the batch that is arriving.
    credit_waits: bool,
    /// Bytes received since this end last sent a head.
    unanswered_bytes: usize,
    timer_armed: bool,
}

impl AckPolicy {
    pub(crate) fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub(super) fn restart(&mut self, position: u64) {
        self.acknowledged = position;
    }

    pub(super) fn is_owed(&self, position: u64) -> bool {
        position > self.acknowledged
    }

    pub(super) fn is_due(&self, position: u64) -> bool {
        self.acknowledged < self.awaited && self.is_owed(position)
    }

    /// A head is leaving with this position.
    pub(super) fn on_sent(&mut self, position: u64, mid_batch: bool) {
        if !mid_batch {
            self.bytes_past_awaited = 0;
        }
        (self.credit_waits, self.unanswered_bytes) = (false, 0);
        self.acknowledged = position;
    }

    pub(crate) fn on_bytes(&mut self, bytes: usize) {
        self.unanswered_bytes += bytes;
    }

    /// The peer waits for frame `number` to be acknowledged.
    pub(crate) fn ack_now(&mut self, number: u64) {
        (self.awaited, self.bytes_past_awaited) = (self.awaited.max(number + 1), 0);
    }

    /// A seal frees the sender's segment, and a forwarded record holds credit upstream.
    pub(crate) fn on_data(&mut self, number: u64, data: &Data) {
        self.bytes_past_awaited += data.len as usize;
        if data.seals || data.form == Form::Bare || self.bytes_past_awaited >= ACK_BYTES {
            self.ack_now(number);
        }
    }

    #[inline]
    pub(crate) fn on_run(&mut self, number: u64, bytes: usize) {
        self.bytes_past_awaited += bytes;
        if self.bytes_past_awaited >= ACK_BYTES {
            self.ack_now(number);
        }
    }

    pub(super) fn defer_credit(&mut self) {
        self.credit_waits = true;
    }

    /// Decides after a read. `mid_batch` says that payloads are still to come, and `batch_ended`
    /// that an earlier batch became whole.
    #[inline]
    pub(crate) fn after_read(&mut self, position: u64, mid_batch: bool, batch_ended: bool) -> Ack {
        if position - self.acknowledged >= ACK_FRAMES {
            self.awaited = self.awaited.max(position);
        }
        let may_send = !mid_batch || (batch_ended && self.unanswered_bytes >= BEHIND_ACK_BYTES);
        if may_send && (self.is_due(position) || self.credit_waits) {
            Ack::Now
        } else if self.is_owed(position) && !std::mem::replace(&mut self.timer_armed, true) {
            Ack::Later
        } else {
            Ack::Nothing
        }
    }

    /// Returns whether a head must be sent.
    pub(crate) fn on_timer(&mut self, position: u64) -> bool {
        self.timer_armed = false;
        if self.is_owed(position) {
            self.awaited = self.awaited.max(position);
        }
        self.is_owed(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::data;

    fn after(frames: u64, frame: Data) -> Ack {
        let mut acks = AckPolicy::default();
        (0..frames).for_each(|number| acks.on_data(number, &frame));
        acks.after_read(frames, false, true)
    }

    #[test]
    fn a_seal_a_forwarded_record_64_kib_and_256_frames_are_acknowledged_at_once() {
        let (seals, form) = (true, Form::Bare);
        assert_eq!(after(1, Data { seals, ..data(1) }), Ack::Now);
        assert_eq!(after(1, Data { form, ..data(1) }), Ack::Now);
        assert_eq!(
            [63, 64].map(|n| after(n, data(1024))),
            [Ack::Later, Ack::Now]
        );
        assert_eq!(
            [255, 256].map(|n| after(n, data(1))),
            [Ack::Later, Ack::Now]
        );
    }

    #[test]
    fn one_timer_covers_what_no_head_has_acknowledged() {
        let mut acks = AckPolicy::default();
        assert_eq!(acks.after_read(1, false, true), Ack::Later);
        assert_eq!(acks.after_read(2, false, true), Ack::Nothing);
        assert!(acks.on_timer(2) && acks.is_due(2));

        assert_eq!(acks.after_read(2, false, true), Ack::Now);
        acks.on_sent(2, false);
        assert!(!acks.on_timer(2));
    }

    #[test]
    fn an_end_that_is_behind_answers_once_in_128_kib() {
        let mut acks = AckPolicy::default();
        acks.ack_now(0);
        acks.on_bytes(BEHIND_ACK_BYTES - 1);
        assert_ne!(acks.after_read(1, true, true), Ack::Now);
        acks.on_bytes(1);
        assert_ne!(acks.after_read(1, true, false), Ack::Now);
        assert_eq!(acks.after_read(1, true, true), Ack::Now);
    }
}
