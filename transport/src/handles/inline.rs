//! The worker that a user's thread runs, in place of a background thread.
//!
//! It is kept in a thread-local slot, so that a call that blocks on any handle can find and run it.
//! It is out of the slot while it runs: a panic then drops it, and its handles get errors.

use std::cell::Cell;
use std::mem;

use super::worker::Worker;

thread_local!(static WORKER: Cell<Option<Box<Worker>>> = const { Cell::new(None) });

pub(super) fn install(worker: Worker) {
    WORKER.set(Some(Box::new(worker)));
}

/// Calls `run` on this thread's worker, and ends the worker if it has stopped. Returns `None` if the
/// thread has none, or is inside it already.
#[inline]
pub(super) fn with_worker<R>(run: impl FnOnce(&mut Worker) -> R) -> Option<R> {
    let mut worker = WORKER.try_with(Cell::take).ok()??;
    if !worker.state().process.is_current() {
        // A forked child must leave its parent's core alone.
        mem::forget(worker);
        return None;
    }
    let result = run(&mut worker);
    if worker.has_stopped() {
        worker.exit();
    } else {
        WORKER.set(Some(worker));
    }
    Some(result)
}
