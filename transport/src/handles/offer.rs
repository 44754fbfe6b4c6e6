//! Channels that wait for this side to open its end.

use std::collections::{BTreeMap, HashMap};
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

/// The offers on one link that this side has not answered.
///
/// A peer's reader may leave before it is answered, and the core then forgets its offer. This
/// remembers it, so that the answer can fail instead of waiting for another reader.
#[derive(Default)]
pub(super) struct Offers {
    /// Those that the user has not taken, by their numbers in order of arrival.
    queue: BTreeMap<u64, Offer>,
    next_number: u64,
    unanswered: HashMap<Offer, Unanswered>,
}

/// The offers of one name and direction.
#[derive(Default)]
struct Unanswered {
    count: usize,
    /// How many of them the user has taken.
    taken: usize,
    /// The numbers of those in the queue.
    queued: Vec<u64>,
}

impl Offers {
    /// Adds an offer. One that is withdrawn already is remembered, but not shown to the user.
    pub(super) fn push(&mut self, offer: Offer, stands: bool) {
        let entry = self.unanswered.entry(offer.clone()).or_default();
        entry.count += 1;
        if stands {
            entry.queued.push(self.next_number);
            self.queue.insert(self.next_number, offer);
            self.next_number += 1;
        }
    }

    /// Takes the oldest offer for the user.
    pub(super) fn pop(&mut self) -> Option<Offer> {
        let (_, offer) = self.queue.pop_first()?;
        let entry = self.unanswered.get_mut(&offer)?;
        entry.queued.remove(0);
        entry.taken += 1;
        Some(offer)
    }

    pub(super) fn was_made(&self, offer: &Offer) -> bool {
        self.unanswered.contains_key(offer)
    }

    pub(super) fn was_taken(&self, offer: &Offer) -> bool {
        (self.unanswered.get(offer)).is_some_and(|entry| entry.taken > 0)
    }

    /// Counts one answer. The queued offers of the name go too, unless another still `stands`.
    pub(super) fn on_answered(&mut self, offer: &Offer, stands: bool) {
        let Some(entry) = self.unanswered.get_mut(offer) else {
            return;
        };
        entry.count = entry.count.saturating_sub(1);
        entry.taken = entry.taken.saturating_sub(1);
        if !stands {
            for number in entry.queued.drain(..) {
                self.queue.remove(&number);
            }
        }
        if entry.count == 0 && entry.queued.is_empty() {
            self.unanswered.remove(offer);
        }
    }

    /// Bounds the memory, since a peer may withdraw offers and make new ones without end. At most
    /// `limit` stand at once. Of the rest, those that the user has taken are forgotten last.
    pub(super) fn prune(&mut self, limit: usize, stands: impl Fn(&Offer) -> bool) {
        if self.queue.len().max(self.unanswered.len()) < 2 * limit {
            return;
        }
        self.unanswered.retain(|offer, entry| {
            let stands = stands(offer);
            let kept = entry.queued.len().min(usize::from(stands));
            for number in entry.queued.drain(kept..) {
                self.queue.remove(&number);
            }
            stands || entry.taken > 0
        });
        if self.unanswered.len() > limit + limit / 2 {
            self.unanswered.retain(|offer, _| stands(offer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(name: impl ToString) -> Offer {
        Offer {
            name: name.to_string().into(),
            direction: Direction::Out,
        }
    }

    #[test]
    fn an_offer_is_shown_once_unless_it_is_answered_or_withdrawn_first() {
        let mut offers = Offers::default();
        for (name, stands) in [("a", true), ("by name", true), ("gone", false), ("b", true)] {
            offers.push(request(name), stands);
        }
        offers.on_answered(&request("by name"), false);

        assert!(std::iter::from_fn(|| offers.pop()).eq(["a", "b"].map(request)));
        assert!(offers.was_made(&request("gone")) && !offers.was_taken(&request("gone")));
        assert!(offers.was_taken(&request("a")));
        offers.on_answered(&request("a"), false);
        assert!(!offers.was_made(&request("a")) && !offers.was_made(&request("by name")));
    }

    #[test]
    fn a_flood_of_withdrawn_offers_is_bounded_and_spares_those_that_matter() {
        for (takes, names) in [(false, 1000), (false, 1), (true, 1000)] {
            let mut offers = Offers::default();
            offers.push(request("taken"), true);
            offers.pop();
            offers.push(request("standing"), true);
            for number in 0..1000 {
                offers.prune(8, |offer| offer.name() == "standing");
                offers.push(request(number % names), true);
                if takes {
                    offers.pop();
                }
                assert!(offers.queue.len().max(offers.unanswered.len()) <= 16);
            }
            assert!(offers.was_made(&request("standing")));
            assert_eq!(offers.was_taken(&request("taken")), !takes);
        }
    }
}
