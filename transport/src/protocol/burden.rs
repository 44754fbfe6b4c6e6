//! What peers make a core hold without its user asking for it, and the one budget for all of that.
//!
//! A limit for each link is not enough, since a peer can have many links. Past the budget the link
//! that costs the most is ended, so a flood does not take an honest link with it.

use super::{Link, Protocol};
use crate::store::Key;
use crate::wire::frame::Frame;
use crate::{Error, ErrorKind, Event};

/// About what one declaration, answer or event costs, apart from its name.
const ENTRY_BYTES: usize = 256;
const MIN_BUDGET_BYTES: usize = 16 << 20;
/// The control frames that a channel of this end's can have waiting in the ordinary way.
const FRAMES_PER_CHANNEL: usize = 4;

pub(super) fn weight(name: &str) -> usize {
    ENTRY_BYTES + name.len()
}

/// Only a refusal answers a channel that the user does not have.
pub(super) fn frame_weight(frame: &Frame) -> usize {
    match frame {
        Frame::Decline { name, .. } => weight(name),
        _ => 0,
    }
}

/// In bytes.
#[derive(Default)]
pub(super) struct Burden {
    /// Refusals that the peer has not acknowledged.
    pub(super) refusals: usize,
    /// Offers and requests that the user has not taken from the queue of events.
    pub(super) offers: usize,
    /// This link's part of the core's sum.
    counted: usize,
}

impl Link {
    fn weigh(&self) -> usize {
        let unread = self
            .control
            .len()
            .saturating_sub(FRAMES_PER_CHANNEL * self.open_channels);
        self.burden.refusals
            + self.burden.offers
            + self.directories[0].weight()
            + self.directories[1].weight()
            + unread * size_of::<Frame>()
    }

    /// The queues that held the refusals shrink with them, or they would stay as a hidden cost.
    #[inline]
    pub(super) fn on_acknowledged(&mut self, refusals: usize) {
        if refusals > 0 {
            self.burden.refusals -= refusals;
            if self.control.capacity() > 4 * self.control.len() + 32 {
                self.control.shrink_to(2 * self.control.len() + 32);
            }
            self.log.shrink();
        }
    }
}

impl Protocol {
    /// Called after each head, so the budget is passed by one head's worth at most.
    #[inline]
    pub(super) fn check_burden(&mut self, key: Key) -> Result<(), Error> {
        let link = &mut self.links[key];
        let weight = link.weigh();
        let before = std::mem::replace(&mut link.burden.counted, weight);
        self.burden = self.burden - before + weight;
        if weight > before {
            self.keep_to_budget(key)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn keep_to_budget(&mut self, reading: Key) -> Result<(), Error> {
        let limits = self.settings.limits;
        // One link must be able to reach its limit, with an event waiting for each declaration.
        let budget = MIN_BUDGET_BYTES
            .max(2 * limits.undeclared_channels * (ENTRY_BYTES + limits.name_bytes) + (1 << 20));
        while self.burden > budget {
            // The user may have answered a link's declarations since it was last weighed.
            let (mut position, mut heaviest) = (0, (0, reading));
            self.burden = 0;
            while let Some(key) = self.links.next_key(&mut position) {
                let link = &mut self.links[key];
                link.burden.counted = link.weigh();
                self.burden += link.burden.counted;
                heaviest = heaviest.max((link.burden.counted, key));
            }
            if self.burden <= budget {
                break;
            }
            let message = format!(
                "peers' declarations and the answers that they have not read take over {} MiB of this \
                 core, and this link's take the most. Raise ringweir.limits.undeclared-channels if that is meant",
                budget >> 20
            );
            let error = Error::new(ErrorKind::Limit, message);
            if heaviest.1 == reading {
                return Err(error);
            }
            self.fail_link(heaviest.1, error);
        }
        Ok(())
    }

    /// Nothing can be done about a dead link's offers, so they leave the queue with it.
    pub(super) fn lift_burden(&mut self, key: Key, burden: &Burden) {
        self.burden -= burden.counted;
        if burden.offers > 0 {
            self.events.retain(|event| {
                !matches!(event, Event::Offered { link, .. } | Event::Requested { link, .. } if link.key == key)
            });
        }
    }

    /// Every link that comes and goes leaves events, so none is accepted while too many are untaken.
    pub(crate) fn check_events_are_taken(&self) -> Result<(), Error> {
        let limit = self.settings.limits.links;
        if self.untaken_closes < limit {
            return Ok(());
        }
        let message = format!(
            "the Closed events of {limit} links (ringweir.limits.links) wait on this core. Take them with next_event"
        );
        Err(Error::new(ErrorKind::Limit, message))
    }
}
