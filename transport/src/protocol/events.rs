//! The events that wait for a core's user, and the rules that keep peers from piling them up.

use std::collections::VecDeque;

use crate::store::Key;
use crate::{Event, GateId, LinkId};

const USUAL_EVENTS: usize = 256;
/// From this length on, events that only inform are dropped.
const MAX_OPTIONAL_EVENTS: usize = 4096;
/// From this length on, a peer's report of a stall is dropped.
const MAX_STALL_EVENTS: usize = 1 << 16;

pub(crate) struct EventQueue {
    events: VecDeque<Event>,
    has_woken: bool,
    /// How many of `events` are `Closed`.
    closes: usize,
}

impl EventQueue {
    pub(super) fn new() -> EventQueue {
        EventQueue {
            events: VecDeque::with_capacity(USUAL_EVENTS),
            has_woken: false,
            closes: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, event: Event) {
        self.closes += usize::from(matches!(event, Event::Closed { .. }));
        self.events.push_back(event);
    }

    /// For events that anyone on the network can cause, which must not pile up if none is taken.
    pub(crate) fn push_if_room(&mut self, event: Event) {
        if self.events.len() < MAX_OPTIONAL_EVENTS {
            self.push(event);
        }
    }

    pub(crate) fn push_woken(&mut self) {
        if !std::mem::replace(&mut self.has_woken, true) {
            self.push(Event::Woken);
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn len(&self) -> usize {
        self.events.len()
    }

    pub(super) fn has_room_for_stall(&self) -> bool {
        self.events.len() < MAX_STALL_EVENTS
    }

    #[inline(always)]
    pub(super) fn pop_readable(&mut self) -> Option<GateId> {
        let &Event::Readable { gate } = self.events.front()? else {
            return None;
        };
        // It owns nothing, and its drop would be a call.
        std::mem::forget(self.events.pop_front());
        Some(gate)
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Event> {
        match self.events.front()? {
            Event::Closed { .. } => self.closes -= 1,
            Event::Woken => self.has_woken = false,
            // Shrinks once drained, so that a burst of declarations costs no memory for good.
            Event::Offered { .. } | Event::Requested { .. }
                if self.events.len() <= USUAL_EVENTS / 2 =>
            {
                self.events.shrink_to(USUAL_EVENTS);
            }
            _ => {}
        }
        self.events.pop_front()
    }

    /// Drops the offers and requests of a link that is over, since nothing can answer them.
    pub(super) fn remove_offers(&mut self, key: Key) {
        self.events.retain(|event| {
            !matches!(event, Event::Offered { link, .. } | Event::Requested { link, .. } if link.key == key)
        });
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.iter()
    }

    /// Takes a link's `Connected`, `Accepted` or `Closed` out of turn.
    pub(crate) fn take(&mut self, place: usize) -> Event {
        let event = self.events.remove(place).expect("it was just found");
        self.closes -= usize::from(matches!(event, Event::Closed { .. }));
        event
    }

    /// Drops what is said of the life of a link that the user was never given.
    pub(crate) fn remove_link(&mut self, of: LinkId) {
        self.events.retain(|event| match event {
            Event::Connected { link }
            | Event::Accepted { link }
            | Event::Interrupted { link, .. }
            | Event::Resumed { link } => *link != of,
            Event::Closed { link, .. } => {
                self.closes -= usize::from(*link == of);
                *link != of
            }
            _ => true,
        });
    }

    pub(super) fn closes(&self) -> usize {
        self.closes
    }
}
