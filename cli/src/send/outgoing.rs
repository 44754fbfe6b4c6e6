//! One file on its way out: empty segments go to its reader, and full ones into its channel.

use std::collections::VecDeque;
use std::iter;
use std::sync::mpsc;

use ringweir::{Buffer, Core, OutChannel, Refused};

use super::source::Source;
use crate::transfer::Tally;
use crate::transfer::protocol::Fingerprint;

/// The reader fills one loan while the other travels.
pub(super) const LOANS_PER_FILE: usize = 2;

pub(super) enum Stage {
    /// Nothing is read until the receiver accepts the file, so one that waits holds no segments.
    Offered,
    Reading(mpsc::Sender<Vec<Buffer>>),
    Read(Fingerprint),
    /// Only the receipt is missing.
    Sent(Fingerprint),
}

pub(super) struct Outgoing {
    pub(super) source: Source,
    pub(super) stage: Stage,
    loans: usize,
    /// Twice what the last read filled: a disk earns large loans, and a quiet pipe holds little.
    loan_segments: usize,
    filled: VecDeque<Buffer>,
}

impl Outgoing {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            stage: Stage::Offered,
            loans: 0,
            loan_segments: 1,
            filled: VecDeque::new(),
        }
    }

    pub(super) fn on_filled(&mut self, buffers: Vec<Buffer>) {
        self.loans -= 1;
        self.loan_segments = 2 * buffers.len();
        self.filled.extend(buffers);
    }

    /// Does all that the channel allows now. After a refusal it is either writable later, or over.
    pub(super) fn advance(
        &mut self,
        core: &mut Core,
        channel: OutChannel,
        largest_loan: usize,
        tally: &Tally,
    ) -> Result<(), Refused> {
        while let Some(buffer) = self.filled.pop_front() {
            let bytes = buffer.len();
            if let Err(unsent) = core.send_buffer(channel, buffer) {
                self.filled.push_front(unsent.buffer);
                return Err(unsent.reason);
            }
            tally.moved(bytes);
        }
        match &self.stage {
            Stage::Reading(reader) => {
                while self.loans < LOANS_PER_FILE {
                    let mut loan = vec![core.buffer(channel)?];
                    let more = self.loan_segments.min(largest_loan) - 1;
                    loan.extend(iter::from_fn(|| core.buffer(channel).ok()).take(more));
                    self.loans += 1;
                    // A reader that has gone has left a note that says why.
                    let _ = reader.send(loan);
                }
            }
            &Stage::Read(fingerprint) => {
                core.emit(channel, fingerprint.trailer())?;
                core.finish(channel).map_err(|_| Refused::WrongCore)?;
                self.stage = Stage::Sent(fingerprint);
            }
            Stage::Offered | Stage::Sent(_) => {}
        }
        Ok(())
    }
}
