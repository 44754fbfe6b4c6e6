//! A channel that waits for this side to open its end.

use std::sync::Arc;

use crate::Direction;

/// A channel that the peer has opened and this side has not.
///
/// Take it with [`reader`](super::Link::reader) or [`writer`](super::Link::writer), or turn it
/// down with [`refuse`](super::Link::refuse). Until then the peer's end waits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offer {
    pub(super) name: Arc<str>,
    pub(super) direction: Direction,
}

impl Offer {
    /// The channel's name, as the peer chose it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The end that this side would hold: [`Direction::In`] if the peer wants to write.
    pub fn direction(&self) -> Direction {
        self.direction
    }
}
