//! The receiving half: gates, and the receiving ends of channels.
//!
//! A sender's `frames` spend `credit`, and their payloads land in the channel's open `segment`.
//! They wait in its inbox until they are `read`. The `allocator` then grants the segment again.
//! Small records come in a `run` instead, and are read there unless they must `spill`.

mod alignment;
mod allocator;
mod channel;
mod close;
mod credit;
mod frames;
mod gate;
#[cfg(any(test, fuzzing, debug_assertions))]
pub(crate) mod inspect;
mod plan;
mod read;
mod run;
mod segment;
pub(crate) mod spill;

use self::channel::RecvChannel;
use self::gate::Gate;
pub(crate) use self::read::Reading;
use self::run::RunReaders;
#[cfg(test)]
pub(super) use self::segment::OpenSegment;
use super::arrival::Arrival;
use crate::store::{Chains, Table};

pub(crate) struct Receivers {
    /// Bumped by a priority event, to force `Gate::read` off its fast path. Its upper half is the
    /// core's id, so that a gate of another core is forced off too.
    pub(crate) read_stamp: u64,
    pub(crate) runs: RunReaders,
    pub(crate) channels: Table<RecvChannel>,
    pub(super) gates: Table<Gate>,
    inboxes: Chains<Arrival>,
}

impl Receivers {
    pub(super) fn new(queue_entries: usize, core: u32) -> Receivers {
        Receivers {
            read_stamp: u64::from(core) << 32,
            runs: RunReaders::new(core),
            channels: Table::default(),
            gates: Table::default(),
            inboxes: Chains::with_capacity(queue_entries),
        }
    }
}

/// Changes a stamp, and keeps the core's id in its upper half.
fn next_stamp(stamp: u64) -> u64 {
    stamp & !0xffff_ffff | u64::from((stamp as u32).wrapping_add(1))
}
