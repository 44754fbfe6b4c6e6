//! What the backends with one stream and no channel numbers have in common.
//!
//! A refusal holds up every channel there, so the channels take strict turns, and the consumer can
//! tell a message's channel by counting.

use crate::scenario::Scenario;
use crate::trial::Trial;

#[derive(Clone, Copy)]
pub struct Turns {
    channels: usize,
    next: usize,
}

impl Turns {
    pub fn new(trial: &Trial) -> Self {
        Self {
            channels: trial.channels,
            next: 0,
        }
    }

    /// Returns the channel of the next message.
    #[inline(always)]
    pub fn take(&mut self) -> usize {
        let channel = self.next;
        self.next = if channel + 1 == self.channels {
            0
        } else {
            channel + 1
        };
        channel
    }
}

/// Why one stream, whose consumer never stops, cannot run `trial`.
pub fn unsupported(trial: &Trial) -> Option<String> {
    use Scenario::{Bulk, Load, Pingpong, Records};
    (!matches!(trial.scenario, Bulk | Records | Pingpong | Load))
        .then(|| "it runs only `bulk`, `records`, `pingpong` and `load`".into())
}
