//! A core that a tokio task drives.

use std::fmt;
use std::future::{Future, poll_fn};
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, Sleep, sleep};

use crate::{Core, Error, Event, Wait};

/// A [`Core`] inside tokio. It does its I/O on the thread that awaits [`event`](Self::event), and
/// dereferences to the core for all else. Needs the cargo feature `tokio`.
///
/// A core stays on its thread, so run it in `block_on`, as `#[tokio::main]` does, or in a `LocalSet`.
/// Nothing moves unless `event` is awaited, and a core that goes without for longer than the
/// heartbeat timeout looks dead to its peers.
///
/// ```
/// use ringweir::{Config, Event, Item, Node, TokioCore};
///
/// # let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
/// # runtime.block_on(async {
/// let mut core = TokioCore::new(Node::new(Config::default())?.core(0)?)?;
/// let link = core.connect_local(0)?;
/// let orders = core.partition([(link, "orders")])?;
/// core.send(&orders, b"buy 100")?;
///
/// let mut gate = core.empty_gate()?;
/// loop {
///     if let Event::Offered { link, name, .. } = core.event().await? {
///         gate.join(&mut core, link, name)?;
///     }
///     if let Some(Item::Record(record)) = gate.read(&mut core)? {
///         assert_eq!(&record[..], b"buy 100");
///         break;
///     }
/// }
/// # Ok::<(), ringweir::Error>(())
/// # }).unwrap();
/// ```
pub struct TokioCore {
    /// A duplicate of the core's descriptor, since `DerefMut` lets the core be replaced.
    ready: AsyncFd<OwnedFd>,
    timer: Pin<Box<Sleep>>,
    /// The task that waits for an event, from when the core was prepared to wait until it is used.
    waiter: Option<Waker>,
    needs_poll: bool,
    core: Core,
}

impl TokioCore {
    /// Has the current runtime watch `core`.
    ///
    /// # Errors
    /// If the host refuses a descriptor.
    ///
    /// # Panics
    /// Outside a runtime that has I/O and time enabled, as tokio's own types do.
    pub fn new(core: Core) -> Result<TokioCore, Error> {
        // Deprecated because not every `AsRawFd` keeps its descriptor open. An `OwnedFd` does, and
        // the replacement is unsafe and only in the newest tokio.
        #[allow(deprecated)]
        let ready = (core.as_fd().try_clone_to_owned())
            .and_then(|fd| AsyncFd::with_interest(fd, Interest::READABLE))
            .map_err(unwatched)?;
        Ok(TokioCore {
            ready,
            timer: Box::pin(sleep(Duration::ZERO)),
            waiter: None,
            needs_poll: false,
            core,
        })
    }

    /// Drives the core until it has an event. Read each gate until `None` at its
    /// [`Event::Readable`], and retry a refused write at [`Event::Writable`].
    ///
    /// The future may be dropped at any time, as in `select!`, and no event is lost. Other tasks run
    /// between any two polls of the core, however busy it is.
    ///
    /// # Errors
    /// If the kernel refuses to poll, or the runtime is shutting down.
    pub async fn event(&mut self) -> Result<Event, Error> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// The `poll_` form of [`event`](Self::event). With it, the tasks of a `LocalSet` can share a
    /// core in an `Rc<RefCell<_>>`: one polls for events, and is woken when another uses the core.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        self.waiter = None;
        if std::mem::take(&mut self.needs_poll) {
            self.core.poll(Wait::Spin)?;
        }
        if let Some(event) = self.core.next_event() {
            return Poll::Ready(Ok(event));
        }
        // Readiness is cleared first, so that whatever the core does not see below sets it again.
        while let Poll::Ready(ready) = self.ready.poll_read_ready(cx) {
            ready.map_err(unwatched)?.clear_ready();
        }
        self.needs_poll = true;
        let is_due = self.core.prepare_to_wait()?.is_some_and(|limit| {
            limit.is_zero() || {
                self.timer.as_mut().reset(Instant::now() + limit);
                self.timer.as_mut().poll(cx).is_ready()
            }
        });
        if is_due {
            cx.waker().wake_by_ref();
        } else {
            self.waiter = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Takes the core out of the runtime.
    pub fn into_inner(self) -> Core {
        self.core
    }
}

fn unwatched(error: std::io::Error) -> Error {
    Error::host("watch the core in tokio", error)
}

impl Deref for TokioCore {
    type Target = Core;

    #[inline]
    fn deref(&self) -> &Core {
        &self.core
    }
}

impl DerefMut for TokioCore {
    /// The caller may write, or free a segment, and only a poll sends that.
    #[inline]
    fn deref_mut(&mut self) -> &mut Core {
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
        &mut self.core
    }
}

impl fmt::Debug for TokioCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TokioCore").field(&self.core).finish()
    }
}
