//! The errors for segments that cannot be had, which name the channels that hold them.

use std::cmp::Reverse;
use std::fmt::{Display, Write};
use std::time::Duration;

use ringweir_engine::Insufficient;

use crate::metrics::registry::{Cells, Registry};
use crate::time::Time;
use crate::{Direction, Error, ErrorKind};

const REMEDY: &str = "Raise taskmanager.memory.network.min (and .max), or use fewer channels; \
                      `ringweir plan` shows the sum";

const NAMED_CHANNELS: usize = 5;

/// A census is reused for this long for each entry that it read, so that a flood of refusals cannot
/// keep a core counting.
const REUSE_PER_ENTRY: Duration = Duration::from_micros(10);

/// Which channels of the node hold the most segments.
#[derive(Default)]
pub(super) struct Holders {
    /// A sentence that names them, or nothing.
    note: String,
    /// Whether a channel that the watchdog has reported holds any that are borrowed.
    pub(super) is_any_stalled: bool,
    fresh_until: Time,
}

impl Holders {
    /// Counts again, unless that was just done. A receiver is promised `exclusive` segments.
    pub(super) fn update(&mut self, registry: &Registry, now: Time, exclusive: u32) -> &Holders {
        if now < self.fresh_until {
            return self;
        }
        let entries = registry.entries().0;
        self.fresh_until = now + REUSE_PER_ENTRY * entries.len() as u32;
        self.is_any_stalled = false;
        let mut channels = Vec::new();
        for entry in &entries {
            let Cells::Channel(cells) = entry else {
                continue;
            };
            let in_use = cells.buffers_in_use.get();
            let (held, promised) = match cells.direction {
                Direction::In => (in_use + cells.credit.get(), exclusive.into()),
                Direction::Out => (in_use.max(1), 1),
            };
            self.is_any_stalled |= held > promised && cells.stall().is_some();
            channels.extend((held > 0).then_some((held, cells)));
        }
        channels.sort_by_key(|(held, _)| Reverse(*held));
        let (named, others) = channels.split_at(channels.len().min(NAMED_CHANNELS));
        self.note.clear();
        for (held, cells) in named {
            let lead = if self.note.is_empty() {
                ". Segments are held by channel"
            } else {
                ","
            };
            let stalled = cells.stall().map_or("", |_| ", stalled");
            let _ = write!(self.note, "{lead} {:?} ({held}{stalled})", cells.name);
        }
        if !others.is_empty() {
            let held: u64 = others.iter().map(|(held, _)| held).sum();
            let _ = write!(self.note, " and {} more ({held})", others.len());
        }
        self
    }

    /// The arena cannot promise that much.
    pub(super) fn refusal(&self, insufficient: Insufficient) -> Error {
        self.error(format!("{insufficient}. {REMEDY}"))
    }

    /// `what` was promised segments that other pools have not returned.
    pub(super) fn timeout(&self, what: impl Display, waited: Duration) -> Error {
        self.error(format!(
            "Timeout triggered when requesting network buffers: {what} did not get its promised segments \
             within {waited:?} (see taskmanager.network.memory.buffers-request-timeout), because stalled \
             channels or retained records hold them. {REMEDY}"
        ))
    }

    fn error(&self, message: String) -> Error {
        Error::with_local_note(ErrorKind::InsufficientBuffers, message, &self.note)
    }
}
