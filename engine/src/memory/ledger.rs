//! What the pools of an arena were promised and may borrow, over all its cores.

use std::sync::Arc;

use slab::Slab;

use super::signals::{Signal, Signals};
use super::weights::Weights;

/// The arena cannot promise that many segments. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "Insufficient number of network buffers: required {required}, but only {available} available"
)]
pub struct Insufficient {
    /// How many more segments were asked for.
    pub required: usize,
    /// How many are not promised to any pool.
    pub available: usize,
}

/// One pool's entry. The pool keeps it, and only the ledger changes it.
pub(super) struct Entry {
    key: usize,
    required: usize,
    /// `max - required`.
    extra: usize,
}

pub(super) struct Ledger {
    segments: usize,
    promised: usize,
    /// The sum of all `extra`, each of which can be `usize::MAX`.
    extra: u128,
    weights: Weights,
    cores: Slab<Arc<Signals>>,
}

impl Ledger {
    pub(super) fn new(segments: usize) -> Ledger {
        Ledger {
            segments,
            promised: 0,
            extra: 0,
            weights: Weights::new(segments),
            cores: Slab::new(),
        }
    }

    pub(super) fn promised(&self) -> usize {
        self.promised
    }

    fn spare(&self) -> usize {
        self.segments - self.promised
    }

    /// Whether every pool can have its `max`, so that no size depends on another pool.
    fn is_ample(&self) -> bool {
        self.extra <= self.spare() as u128
    }

    pub(super) fn join(&mut self, core: Arc<Signals>) -> usize {
        self.cores.insert(core)
    }

    pub(super) fn leave(&mut self, core: usize) {
        self.cores.remove(core);
    }

    pub(super) fn add(&mut self, required: usize, max: usize) -> Result<Entry, Insufficient> {
        self.check(required)?;
        let mut entry = Entry {
            key: self.weights.insert(),
            required: 0,
            extra: 0,
        };
        self.rewrite(&mut entry, required, max);
        Ok(entry)
    }

    pub(super) fn change(
        &mut self,
        entry: &mut Entry,
        required: usize,
        max: usize,
    ) -> Result<(), Insufficient> {
        self.check(required.saturating_sub(entry.required))?;
        self.rewrite(entry, required, max);
        Ok(())
    }

    pub(super) fn remove(&mut self, mut entry: Entry) {
        self.rewrite(&mut entry, 0, 0);
        self.weights.remove(entry.key);
    }

    /// Makes every core read the ledger again.
    pub(super) fn notify_cores(&self) {
        for (_, core) in &self.cores {
            core.notify(Signal::Ledger);
        }
    }

    /// The pool's promise, and its share of the unpromised segments.
    pub(super) fn size(&self, entry: &Entry) -> usize {
        entry.required + self.weights.share(entry.key, self.spare())
    }

    fn check(&self, required: usize) -> Result<(), Insufficient> {
        let available = self.spare();
        if required > available {
            return Err(Insufficient {
                required,
                available,
            });
        }
        Ok(())
    }

    fn rewrite(&mut self, entry: &mut Entry, required: usize, max: usize) {
        let (was_ample, extra) = (self.is_ample(), max.saturating_sub(required));
        self.promised = self.promised - entry.required + required;
        self.extra = self.extra - entry.extra as u128 + extra as u128;
        (entry.required, entry.extra) = (required, extra);
        self.weights.set(entry.key, extra);
        if !(was_ample && self.is_ample()) {
            self.notify_cores();
        }
    }
}
