//! Waiting for something to happen, without spinning away the CPU that a proxy or a child needs.

use std::time::{Duration, Instant};

use ringweir::{Error, ErrorKind, Event, LinkId, Wait};

use crate::mock::Mock;
use crate::{End, Pair, TEST_TIMEOUT};

/// A test endpoint that makes progress only while it is polled.
pub trait Pollable {
    /// Polls once, and sleeps briefly if there is no work.
    fn turn(&mut self);

    /// What to show when a wait fails.
    fn describe(&self) -> String;

    /// Polls until `find` returns `Some`.
    #[track_caller]
    fn wait_for<T>(&mut self, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + TEST_TIMEOUT;
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            assert!(Instant::now() < deadline, "stuck: {}", self.describe());
            self.turn();
        }
    }

    /// Polls until `done`.
    #[track_caller]
    fn wait_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        self.wait_for(|this| done(this).then_some(()));
    }

    /// Polls for `time`.
    fn wait_out(&mut self, time: Duration) {
        let start = Instant::now();
        self.wait_until(|_| start.elapsed() >= time);
    }
}

impl Pollable for End {
    fn turn(&mut self) {
        self.core
            .poll_timeout(Wait::Sleep, Duration::from_micros(50))
            .unwrap();
        self.keep_events();
    }

    fn describe(&self) -> String {
        let metrics = self.node.metrics();
        let last = &self.events[self.events.len().saturating_sub(8)..];
        format!("{last:?}\n{:?}\n{:?}", metrics.counters, metrics.channels)
    }
}

impl Pollable for Mock {
    fn turn(&mut self) {
        self.pump();
    }

    fn describe(&self) -> String {
        let last: Vec<_> = self.received.iter().rev().take(8).collect();
        format!(
            "{:?}, closed: {}, newest first: {last:?}",
            self.status(),
            self.is_closed
        )
    }
}

impl Pollable for Pair {
    fn turn(&mut self) {
        self.client.turn();
        self.server.turn();
    }

    fn describe(&self) -> String {
        format!("{}\n{}", self.client.describe(), self.server.describe())
    }
}

impl<A: Pollable, B: Pollable> Pollable for (&mut A, &mut B) {
    fn turn(&mut self) {
        self.0.turn();
        self.1.turn();
    }

    fn describe(&self) -> String {
        format!("{}\n{}", self.0.describe(), self.1.describe())
    }
}

impl End {
    /// How a link ended, if it has.
    pub fn outcome(&self, of: LinkId) -> Option<Result<(), Error>> {
        self.events.iter().find_map(|event| match event {
            Event::Closed { link, result, .. } if *link == of => Some(result.clone()),
            _ => None,
        })
    }

    /// Why the first peer that got no link was turned away.
    pub fn first_turned_away(&self) -> Option<Error> {
        self.events.iter().find_map(|event| match event {
            Event::TurnedAway { error, .. } => Some(error.clone()),
            _ => None,
        })
    }
}

/// Checks an error's kind, and that its text has each of `parts`.
#[track_caller]
pub fn assert_error(error: &Error, kind: ErrorKind, parts: &[&str]) {
    let text = error.to_string();
    assert!(
        error.kind() == kind && parts.iter().all(|part| text.contains(part)),
        "expected {kind:?} with {parts:?}, and got {error:?}"
    );
}
