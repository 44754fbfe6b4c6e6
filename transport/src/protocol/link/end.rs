//! One end of a channel, as its link sees it.

use std::sync::Arc;

use super::directory::Theirs;
use crate::metrics::cells::ChannelCells;
use crate::store::Key;
use crate::time::{Since, Time};
use crate::wire::frame::Ending;
use crate::{Direction, Error, ErrorKind, StallCause};

/// What the sending and the receiving end of a channel have in common.
pub(crate) struct ChannelEnd {
    pub(crate) link: Key,
    pub(crate) direction: Direction,
    /// This end's id on the wire, from its declaration on.
    pub(crate) id: u32,
    pub(super) declared: bool,
    pub(crate) paired: bool,
    pub(crate) close_sent: bool,
    pub(crate) close_received: bool,
    pub(super) holds_name: bool,
    pub(super) retired: bool,
    /// Since when it has had data to send and no credit, and the cause that was last reported.
    pub(crate) starved_since: Since,
    stall: Option<StallCause>,
    pub(crate) cells: Arc<ChannelCells>,
}

impl ChannelEnd {
    pub(crate) fn new(link: Key, direction: Direction, name: Arc<str>) -> ChannelEnd {
        ChannelEnd {
            link,
            direction,
            id: 0,
            declared: false,
            paired: false,
            close_sent: false,
            close_received: false,
            holds_name: true,
            retired: false,
            starved_since: Since::default(),
            stall: None,
            cells: Arc::new(ChannelCells::new(name, link.stamp, direction)),
        }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.cells.name
    }

    pub(crate) fn is_undeclared(&self) -> bool {
        !self.declared && !self.close_sent
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.close_sent && !self.close_received
    }

    /// Nothing more can come for this end or go from it.
    pub(crate) fn is_closed(&self) -> bool {
        self.close_sent && self.close_received
    }

    /// Closed, and no longer counted by its link.
    pub(crate) fn is_retired(&self) -> bool {
        self.retired
    }

    pub(crate) fn on_peer_end(&mut self, theirs: Theirs) {
        match theirs {
            Theirs::Open { .. } => self.paired = true,
            Theirs::Closed(_) => self.close_received = true,
        }
    }

    /// Returns whether starvation has just begun. Any change clears the reported cause.
    #[inline]
    pub(crate) fn set_starved(&mut self, starved: bool, now: Time) -> bool {
        if starved == self.starved_since.get().is_some() {
            return false;
        }
        self.starved_since.set(starved.then_some(now));
        self.cells.zero_credit.run(starved, now);
        self.set_stall(None);
        starved
    }

    pub(crate) fn stall(&self) -> Option<StallCause> {
        self.stall
    }

    pub(crate) fn set_stall(&mut self, cause: Option<StallCause>) {
        self.stall = cause;
        self.cells.set_stall(cause);
    }

    /// Closes both directions at once, because the link is gone.
    pub(crate) fn sever(&mut self) {
        (self.close_sent, self.close_received) = (true, true);
    }

    pub(crate) fn error(&self, ending: Ending, by_peer: bool) -> Error {
        let who = match (by_peer, self.direction) {
            (true, Direction::Out) | (false, Direction::In) => "its receiver",
            (true, Direction::In) | (false, Direction::Out) => "its sender",
        };
        let (kind, what) = match ending {
            Ending::Clean | Ending::Aborted => {
                (ErrorKind::Aborted, format!("{who} left before a clean end"))
            }
            Ending::Refused => (ErrorKind::Rejected, format!("{who} refused it")),
            Ending::Lagged => (
                ErrorKind::Lagged,
                "its consumer lagged behind a broadcast".to_owned(),
            ),
            Ending::LinkClosed => (
                ErrorKind::LinkClosed,
                "its link was closed before it was finished".to_owned(),
            ),
            Ending::NoSegments => (
                ErrorKind::InsufficientBuffers,
                format!("{who} did not get its promised segments"),
            ),
        };
        let is_close = matches!(kind, ErrorKind::Aborted | ErrorKind::LinkClosed);
        Error::new(kind, format!("channel {:?} broke: {what}", self.name()))
            .caused_by_peer_close(by_peer && is_close)
    }
}
