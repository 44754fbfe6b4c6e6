//! One file on its way out: empty segments go to its reader, and full ones into its channel.

use std::collections::VecDeque;
use std::iter;
use std::sync::mpsc;

use ringweir::{Buffer, Core, OutChannel, Refused};

use super::source::Source;
use crate::transfer::Progress;
use crate::transfer::protocol::{ENTRY_PREFIX, Fingerprint};

/// How many sets of buffers a reader has at once: it fills one while the other is sent.
pub(super) const READS_PER_FILE: usize = 2;

pub(super) enum Stage {
    /// An entry's header is still to be written.
    Unannounced,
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
    /// The sets of buffers that the reader has now.
    reads: usize,
    /// Twice what the last read filled, so a disk gets large reads and a quiet pipe holds little.
    read_segments: usize,
    filled: VecDeque<Buffer>,
}

impl Outgoing {
    pub(super) fn new(source: Source) -> Self {
        Self {
            stage: match source.name.starts_with(ENTRY_PREFIX) {
                true => Stage::Unannounced,
                false => Stage::Offered,
            },
            source,
            reads: 0,
            read_segments: 1,
            filled: VecDeque::new(),
        }
    }

    pub(super) fn on_filled(&mut self, buffers: Vec<Buffer>) {
        self.reads -= 1;
        self.read_segments = 2 * buffers.len();
        self.filled.extend(buffers);
    }

    /// Does all that the channel allows now. After a refusal it is either writable later, or over.
    pub(super) fn advance(
        &mut self,
        core: &mut Core,
        channel: OutChannel,
        max_read_segments: usize,
        progress: &Progress,
    ) -> Result<(), Refused> {
        while let Some(buffer) = self.filled.pop_front() {
            let bytes = buffer.len();
            if let Err(unsent) = core.send_buffer(channel, buffer) {
                self.filled.push_front(unsent.buffer);
                return Err(unsent.reason);
            }
            progress.moved(bytes);
        }
        match &self.stage {
            Stage::Unannounced => {
                core.send(channel, &self.source.entry.header())?;
                self.stage = Stage::Offered;
            }
            Stage::Reading(reader) => {
                while self.reads < READS_PER_FILE {
                    let mut buffers = vec![core.buffer(channel)?];
                    let more = self.read_segments.min(max_read_segments) - 1;
                    buffers.extend(iter::from_fn(|| core.buffer(channel).ok()).take(more));
                    self.reads += 1;
                    // A reader that has gone has reported why, so the error is ignored.
                    let _ = reader.send(buffers);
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
