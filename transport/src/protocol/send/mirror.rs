//! The sender's model of the receiver's segments.
//!
//! A payload that does not fit the receiver's open segment seals it and opens the next. Only
//! opening one costs a credit.

use crate::wire::frame::Form;

#[derive(Debug, Default)]
pub(super) struct SegmentMirror {
    /// What is left of the receiver's open segment once the whole queue has arrived.
    room: Option<u32>,
    /// The segments that the queue will open.
    backlog: u32,
    /// The receiver has traded its open segment for the sender's, so nothing can be copied there.
    pub(super) traded: bool,
}

impl SegmentMirror {
    pub(super) fn backlog(&self) -> u32 {
        self.backlog
    }

    /// Whether a payload can join the open segment.
    pub(super) fn fits(&self, len: usize, form: Form) -> bool {
        let needs = len + form.added_bytes();
        form.shares_segment() && self.room.is_some_and(|room| needs <= room as usize)
    }

    /// Closes the open segment. Returns whether there was one, of which the receiver must be told.
    pub(super) fn seal(&mut self) -> bool {
        self.room.take().is_some()
    }

    /// Adds a payload, which `fits` or follows a seal. Returns whether it opens a segment. A segment
    /// that it opens holds `fresh_bytes`, or the payload alone if that is larger.
    pub(super) fn add(&mut self, len: usize, form: Form, seals: bool, fresh_bytes: u32) -> bool {
        let (needs, opens) = ((len + form.added_bytes()) as u32, self.room.is_none());
        self.room = (!seals).then(|| self.room.unwrap_or(fresh_bytes.max(needs)) - needs);
        self.backlog += u32::from(opens);
        opens
    }

    /// How many bytes of records a run may charge to the open segment.
    pub(super) fn room_for_run(&self) -> u32 {
        self.room.filter(|_| !self.traded).unwrap_or(0)
    }

    pub(super) fn on_opened_by_run(&mut self) {
        (self.room, self.traded) = (Some(0), false);
    }

    /// Takes what runs have left of the open segment, if they could use it.
    pub(super) fn set_room(&mut self, left: u32) {
        self.room = self.room.map(|_| left);
    }

    /// A payload that opens a segment has left the queue.
    pub(super) fn on_opened(&mut self) {
        self.backlog -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::recv::OpenSegment;
    use crate::protocol::testing::{SEGMENT_BYTES, data, segment};
    use crate::sim::Rng;
    use crate::wire::frame::Data;

    #[test]
    fn both_ends_agree_on_which_payloads_open_a_segment() {
        let mut rng = Rng::new(9);
        let (mut mirror, mut receiver) = (SegmentMirror::default(), OpenSegment::default());
        let mut opened = 0;
        for _ in 0..2000 {
            let form = rng.pick(&[Form::Packed, Form::Packed, Form::Bare, Form::Whole]);
            let (len, seals) = (1 + rng.below(2000), form == Form::Whole || rng.one_in(9));
            if !mirror.fits(len, form) && mirror.seal() {
                receiver.close();
            }
            let opens = mirror.add(len, form, seals, rng.pick(&[256, SEGMENT_BYTES as u32]));

            let data = Data {
                form,
                seals,
                ..data(len as u32)
            };
            assert!(receiver.check(&data, None, SEGMENT_BYTES).is_ok());
            assert_eq!(opens, !receiver.is_open());
            if opens {
                receiver.open(segment());
                opened += 1;
            }
            assert_eq!(
                receiver.reserve(&data).spare_len(),
                len + form.added_bytes()
            );
            if seals {
                receiver.close();
            }
        }
        assert_eq!(mirror.backlog(), opened);
        assert!((500..1900).contains(&opened), "{opened}");
    }
}
