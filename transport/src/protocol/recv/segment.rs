//! The segment that a sender is filling at the receiver.

use ringweir_engine::Segment;

use crate::Error;
use crate::wire::frame::Data;

#[derive(Default)]
pub(crate) struct OpenSegment {
    /// What is left of it. Unattached if it was traded for the sender's own.
    spare: Segment,
    is_open: bool,
}

impl OpenSegment {
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(crate) fn open(&mut self, segment: Segment) {
        (self.spare, self.is_open) = (segment, true);
    }

    /// Returns what is left.
    pub(crate) fn close(&mut self) -> Segment {
        std::mem::take(self).spare
    }

    /// What is left of it.
    pub(super) fn spare(&mut self) -> &mut Segment {
        &mut self.spare
    }

    /// Checks that the payload fits what is left, or a new segment if none is open. If runs use the
    /// segment too, `run_room` is what they have left.
    pub(crate) fn check(
        &self,
        data: &Data,
        run_room: Option<u32>,
        segment_bytes: usize,
    ) -> Result<(), Error> {
        let left = run_room.map_or(self.spare.spare_len(), |room| room as usize);
        let room = if self.is_open { left } else { segment_bytes };
        if data.len as usize + data.form.added_bytes() > room {
            let len = data.len;
            return Err(Error::protocol(format_args!(
                "a payload of {len} bytes where {room} fit"
            )));
        }
        Ok(())
    }

    /// Takes the part where a checked payload belongs.
    pub(crate) fn reserve(&mut self, data: &Data) -> Segment {
        self.spare
            .split_spare(data.len as usize + data.form.added_bytes())
    }
}
