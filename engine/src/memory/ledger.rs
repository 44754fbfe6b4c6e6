//! What every pool of an arena was promised and may borrow, and the rule that shares out the rest.
//!
//! With `spare` unpromised segments, a pool weighs `min(spare, max - required)`, and
//! `min(spare, sum of weights)` segments are dealt in proportion. This is Apache Flink's rule.

use std::sync::Arc;

use slab::Slab;

use super::signals::{Signal, Signals};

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

/// One pool's entry in the ledger.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// The key that [`Ledger::join`] gave the pool's core.
    pub(super) core: usize,
    /// The pool's index on that core.
    pub(super) pool: usize,
    pub(super) required: usize,
    /// `max - required`.
    pub(super) extra: usize,
}

pub(super) struct Ledger {
    segments: usize,
    promised: usize,
    /// The sum of all `extra`, each of which can be `usize::MAX`.
    extra: u128,
    demands: Slab<Demand>,
    cores: Slab<Arc<Signals>>,
}

impl Ledger {
    pub(super) fn new(segments: usize) -> Ledger {
        Ledger {
            segments,
            promised: 0,
            extra: 0,
            demands: Slab::new(),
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
    pub(super) fn is_ample(&self) -> bool {
        self.extra <= self.spare() as u128
    }

    pub(super) fn join(&mut self, core: Arc<Signals>) -> usize {
        self.cores.insert(core)
    }

    pub(super) fn leave(&mut self, core: usize) {
        self.cores.remove(core);
    }

    /// Enters a demand, and returns its key.
    pub(super) fn add(&mut self, demand: Demand) -> Result<usize, Insufficient> {
        self.check(demand.required)?;
        let nothing = Demand {
            required: 0,
            extra: 0,
            ..demand
        };
        let key = self.demands.insert(nothing);
        self.rewrite(key, demand.required, demand.extra);
        Ok(key)
    }

    pub(super) fn change(
        &mut self,
        key: usize,
        required: usize,
        extra: usize,
    ) -> Result<(), Insufficient> {
        self.check(required.saturating_sub(self.demands[key].required))?;
        self.rewrite(key, required, extra);
        Ok(())
    }

    pub(super) fn remove(&mut self, key: usize) {
        self.rewrite(key, 0, 0);
        self.demands.remove(key);
    }

    /// Makes every core read the ledger again.
    pub(super) fn notify_cores(&self) {
        for (_, core) in &self.cores {
            core.notify(Signal::Ledger);
        }
    }

    /// The index and the size of each pool of `core`.
    pub(super) fn sizes(&self, core: usize) -> impl Iterator<Item = (usize, usize)> {
        let spare = self.spare();
        let weight = move |demand: &Demand| demand.extra.min(spare) as u128;
        let demands = self.demands.iter().map(|(_, demand)| demand);
        let total: u128 = demands.clone().map(weight).sum();
        let dealt = total.min(spare as u128);
        // Rounding the running total, rather than each share, loses no segment.
        let dealt_up_to = move |weight: u128| (dealt * weight / total.max(1)) as usize;

        let mut running = 0;
        demands.filter_map(move |demand| {
            let before = running;
            running += weight(demand);
            (demand.core == core).then(|| {
                let share = dealt_up_to(running) - dealt_up_to(before);
                (demand.pool, demand.required + share)
            })
        })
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

    fn rewrite(&mut self, key: usize, required: usize, extra: usize) {
        let was_ample = self.is_ample();
        let demand = &mut self.demands[key];
        self.promised = self.promised - demand.required + required;
        self.extra = self.extra - demand.extra as u128 + extra as u128;
        (demand.required, demand.extra) = (required, extra);
        if !(was_ample && self.is_ample()) {
            self.notify_cores();
        }
    }
}
