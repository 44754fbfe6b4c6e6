//! The three ways to use an operation that may not be ready: try it, poll it, or block on it.

use std::io;
use std::num::NonZeroU64;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::inline;
use crate::{Error, ErrorKind, Wait};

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

/// How long each blocking call on a handle may wait, in nanoseconds: half the size of a `Duration`.
#[derive(Clone, Copy, Default)]
pub(super) struct Timeout(Option<NonZeroU64>);

impl Timeout {
    pub(super) fn new(timeout: Option<Duration>) -> Timeout {
        let nanos = timeout.and_then(|timeout| u64::try_from(timeout.as_nanos()).ok());
        Timeout(nanos.and_then(|nanos| NonZeroU64::new(nanos.max(1))))
    }

    pub(super) fn block_on<T>(
        self,
        future: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        match self.0 {
            Some(nanos) => block_on_timeout(Duration::from_nanos(nanos.get()), future),
            None => block_on(future),
        }
    }
}

/// Runs any `async` method of a handle on this thread, for at most `timeout`. It needs no runtime,
/// and runs the thread's [inline core](super::Cores::start_inline) while it waits.
///
/// ```
/// use std::time::Duration;
/// use ringweir::handles::{Cores, block_on_timeout};
/// use ringweir::{Config, ErrorKind};
///
/// let cores = Cores::start(Config::default())?;
/// let nobody = block_on_timeout(Duration::from_millis(5), cores.accept());
/// assert_eq!(nobody.unwrap_err().kind(), ErrorKind::TimedOut);
/// # Ok::<(), ringweir::Error>(())
/// ```
///
/// # Errors
/// The future's own, or [`TimedOut`](ErrorKind::TimedOut). The future is then dropped.
pub fn block_on_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    block_until(Instant::now().checked_add(timeout), future).unwrap_or_else(|| {
        let message = format!("the call timed out after {timeout:?}. Call again to wait longer");
        Err(Error::new(ErrorKind::TimedOut, message))
    })
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_until(None, future).expect("there is no deadline")
}

/// Runs `future` on this thread. While that waits, the thread runs its inline core, or else sleeps.
/// It looks once more after the deadline, so that even a deadline that has passed allows one turn.
#[inline(never)]
fn block_until<T>(deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    let mut poll = |waker: &Waker| match future.as_mut().poll(&mut Context::from_waker(waker)) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    };
    let left = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    if let Some(waker) = inline::with_worker(|worker| Waker::from(worker.state().clone())) {
        let mut is_last = false;
        loop {
            let value = poll(&waker);
            if value.is_some() || is_last {
                return value;
            }
            let left = left();
            is_last = left == Some(Duration::ZERO);
            if inline::with_worker(|worker| worker.turn(Wait::Adaptive, left)).is_none() {
                break;
            }
        }
    }
    thread_local!(static UNPARKER: Waker = unparker());
    // The thread's own is gone when the destructor of another thread-local value calls this.
    let waker = UNPARKER
        .try_with(Waker::clone)
        .unwrap_or_else(|_| unparker());
    poll(&waker).or_else(|| {
        parking(|| {
            loop {
                let left = left();
                left.map_or_else(thread::park, thread::park_timeout);
                let value = poll(&waker);
                if value.is_some() || left == Some(Duration::ZERO) {
                    return value;
                }
            }
        })
    })
}

/// Runs `wait`, which parks this thread, and then unparks it once. The wait may have consumed an
/// `unpark` that was meant for the caller's own loop, and a spurious one does no harm.
pub(super) fn parking<T>(wait: impl FnOnce() -> T) -> T {
    let value = wait();
    thread::current().unpark();
    value
}
