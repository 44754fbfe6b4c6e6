//! The three ways to use an operation that may not be ready: try it, poll it, or block on it.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use super::inline;
use crate::{Error, Wait};

/// Why a `try_` method did nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TryError {
    /// It would have had to wait: there is no room to write, or nothing to read.
    #[error("the channel is not ready; try again, or use a method that waits")]
    WouldBlock,
    /// It failed, as the method that waits would have.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl From<TryError> for io::Error {
    fn from(error: TryError) -> io::Error {
        match error {
            TryError::WouldBlock => io::ErrorKind::WouldBlock.into(),
            TryError::Failed(error) => error.into(),
        }
    }
}

/// Makes `attempt` on `handle`. If that would block, it has the task woken and tries once more, so
/// that a change between the two is not missed.
#[inline]
pub(super) fn poll_attempt<H, T>(
    handle: &mut H,
    register: impl FnOnce(&H),
    mut attempt: impl FnMut(&mut H) -> Result<T, TryError>,
) -> Poll<Result<T, Error>> {
    let mut outcome = attempt(handle);
    if let Err(TryError::WouldBlock) = outcome {
        register(handle);
        outcome = attempt(handle);
    }
    match outcome {
        Ok(value) => Poll::Ready(Ok(value)),
        Err(TryError::Failed(error)) => Poll::Ready(Err(error)),
        Err(TryError::WouldBlock) => Poll::Pending,
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn unparker() -> Waker {
    Arc::new(Unpark(thread::current())).into()
}

/// Runs `future` on this thread. While that waits, the thread runs its inline core, or else sleeps.
#[inline(never)]
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let mut poll = |waker: &Waker| future.as_mut().poll(&mut Context::from_waker(waker));
    if let Some(waker) = inline::with_worker(|worker| Waker::from(worker.state().clone())) {
        loop {
            if let Poll::Ready(value) = poll(&waker) {
                return value;
            }
            if inline::with_worker(|worker| worker.turn(Wait::Adaptive, None)).is_none() {
                break;
            }
        }
    }
    thread_local!(static UNPARKER: Waker = unparker());
    // The thread's own is gone when the destructor of another thread-local value calls this.
    let waker = UNPARKER
        .try_with(Waker::clone)
        .unwrap_or_else(|_| unparker());
    if let Poll::Ready(value) = poll(&waker) {
        return value;
    }
    parking(|| {
        loop {
            thread::park();
            if let Poll::Ready(value) = poll(&waker) {
                return value;
            }
        }
    })
}

/// Runs `wait`, which parks this thread, and then unparks it once. The wait may have consumed an
/// `unpark` that was meant for the caller's own loop, and a spurious one does no harm.
pub(super) fn parking<T>(wait: impl FnOnce() -> T) -> T {
    let value = wait();
    thread::current().unpark();
    value
}
