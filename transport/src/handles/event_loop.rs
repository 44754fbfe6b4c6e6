//! The handle on a core that runs on the user's own thread.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::notifier::CoreState;
use super::{fork, inline, threads};
use crate::{Error, Wait};

/// Core 0 of a node from [`Cores::start_inline`](super::Cores::start_inline). It stays on its thread.
///
/// The core runs only while that thread is in [`poll`](Self::poll), or waits in a `_blocking` method
/// of any handle. A core that does not run for the heartbeat timeout looks dead to its peers.
///
/// Dropping it gives the core's links up to a second to close, and stops the core.
#[must_use = "dropping the event loop stops its core"]
pub struct EventLoop {
    core: Arc<CoreState>,
    not_send: PhantomData<*const ()>,
}

impl EventLoop {
    pub(super) fn new(core: Arc<CoreState>) -> EventLoop {
        EventLoop {
            core,
            not_send: PhantomData,
        }
    }

    /// Sends what the writers have written, passes the readers what has arrived, and wakes their
    /// tasks. If there is nothing to do, it waits as [`Core::poll`](crate::Core::poll) does.
    ///
    /// # Errors
    /// If the core has stopped, or this is called from a waker that the core runs.
    #[inline]
    pub fn poll(&mut self, wait: Wait) -> Result<(), Error> {
        self.turn(wait, None)
    }

    /// Like [`poll`](Self::poll), but waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll).
    #[inline]
    pub fn poll_timeout(&mut self, wait: Wait, timeout: Duration) -> Result<(), Error> {
        self.turn(wait, Some(timeout))
    }

    fn turn(&mut self, wait: Wait, timeout: Option<Duration>) -> Result<(), Error> {
        fork::check(self.core.process)?;
        // Checked first, since the thread may run another node's core by now.
        if let Some(cause) = self.core.stopped.get() {
            return Err(cause.clone());
        }
        inline::with_worker(|worker| worker.turn(wait, timeout))
            .map(drop)
            .ok_or_else(|| {
                Error::usage(
                    "a core cannot be polled from a waker that it runs. Poll it afterwards",
                )
            })
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        threads::stop_inline(&self.core);
    }
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventLoop").finish_non_exhaustive()
    }
}
