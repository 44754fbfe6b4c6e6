//! The memory that peers make a core hold without its user asking, and the one limit on all of it.
//!
//! The limit is for the core and not for each link, since a peer can have many links. Past it, the
//! link that holds the most is ended, so a flood does not take an honest link with it.

use crate::config::Settings;
use crate::wire::frame::Frame;
use crate::{Error, ErrorKind};

/// About what one declaration, answer or event costs, apart from its name.
const ENTRY_BYTES: usize = 256;
const MIN_QUOTA_BYTES: usize = 16 << 20;
/// The control frames that a channel of this side's can have waiting in the ordinary way.
pub(super) const FRAMES_PER_CHANNEL: usize = 4;

pub(super) fn entry_bytes(name: &str) -> usize {
    ENTRY_BYTES + name.len()
}

/// Only a refusal counts, since every other frame is for a channel that the user made.
#[inline]
pub(super) fn frame_bytes(frame: &Frame) -> usize {
    match frame {
        Frame::Decline { name, .. } => entry_bytes(name),
        _ => 0,
    }
}

/// The core's limit lets one link reach its own, with an event waiting for each declaration.
pub(super) fn limit_bytes(Settings { limits, .. }: &Settings) -> usize {
    let one_link = 2 * limits.undeclared_channels * (ENTRY_BYTES + limits.name_bytes);
    MIN_QUOTA_BYTES.max(one_link + (1 << 20))
}

pub(super) fn exceeded(limit_bytes: usize) -> Error {
    let message = format!(
        "peers' declarations and the answers that they have not read take over {} MiB of this \
         core, and this link's take the most. Raise ringweir.limits.undeclared-channels if that is meant",
        limit_bytes >> 20
    );
    Error::new(ErrorKind::Limit, message)
}

/// One link's part, in bytes.
#[derive(Default)]
pub(super) struct PeerQuota {
    /// Refusals that the peer has not acknowledged.
    pub(super) refusals: usize,
    /// Offers and requests that the user has not taken from the queue of events.
    pub(super) offers: usize,
    /// What the core's sum has for this link.
    pub(super) counted: usize,
}
