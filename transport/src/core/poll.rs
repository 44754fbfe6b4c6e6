//! A core's turn, and its ways of waiting.

use std::fmt;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering;
use std::time::Duration;

use ringweir_engine::host::ticks;

use super::Core;
use crate::connection::CoreSlots;
use crate::protocol::Protocol;
use crate::time::Time;
use crate::{CoreIndex, Error, Event};

const NEVER: Time = Time(u64::MAX);
/// A flush that has sent all by itself does no more, if the core was polled this recently.
const RECENT_POLL: Duration = Duration::from_micros(100);

/// What [`Core::poll`] does when there is nothing to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Returns at once. It is cheap enough to call after every record.
    Spin,
    /// Sleeps until something happens.
    Sleep,
    /// Spins for `ringweir.io.spin`, then sleeps. Under a tight CPU quota it only sleeps.
    #[default]
    Adaptive,
}

/// Wakes a core from any thread, and has it raise [`Event::Woken`].
#[derive(Clone)]
pub struct CoreWaker {
    slots: CoreSlots,
    core: CoreIndex,
    /// It makes no promise about unwinding, whatever a mailbox comes to hold.
    not_unwind_safe: PhantomData<Box<dyn Send + Sync>>,
}

impl CoreWaker {
    /// Makes a system call only if the core sleeps. The core sees all that this thread wrote before.
    pub fn wake(&self) {
        let slot = &self.slots[self.core];
        if !slot.woken.swap(true, Ordering::AcqRel) {
            slot.mailbox.waker().wake();
        }
    }
}

impl fmt::Debug for CoreWaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CoreWaker").field(&self.core.0).finish()
    }
}

fn failed(error: std::io::Error) -> Error {
    Error::host("poll the core's sockets", error)
}

impl Core {
    /// Sends what is due, receives what has come, and runs the timers. Take the results from
    /// [`next_event`](Self::next_event) and from the gates.
    ///
    /// It never sleeps while an event is waiting, and it may return with none.
    ///
    /// # Errors
    /// Only if the kernel refuses to poll. What goes wrong on a link comes as an event.
    #[inline]
    pub fn poll(&mut self, wait: Wait) -> Result<(), Error> {
        let protocol = &self.protocol;
        if wait == Wait::Spin
            && !protocol.cx.flush_now
            && self.hold_back.skips(protocol.send.written, ticks)
        {
            return Ok(());
        }
        match wait {
            Wait::Spin => self.spin(),
            _ => self.poll_for(wait, None),
        }
    }

    /// Like [`poll`](Self::poll), but waits no longer than `timeout`.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll).
    #[inline]
    pub fn poll_timeout(&mut self, wait: Wait, timeout: Duration) -> Result<(), Error> {
        if wait == Wait::Spin || timeout.is_zero() {
            self.poll(Wait::Spin)
        } else {
            self.poll_for(wait, Some(timeout))
        }
    }

    /// Sends all that has been written, whatever the buffer timeout. It does not wait.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll).
    pub fn flush(&mut self) -> Result<(), Error> {
        let Protocol { cx, send, .. } = &mut self.protocol;
        cx.check_process()?;
        cx.now = self.connections.io.now();
        send.flush_all(cx);
        self.hold_back.on_rest(send.written);
        if cx.now < self.polled_at + RECENT_POLL
            && !cx.flush_now
            && self.protocol.has_output()
            && self.transmit()
        {
            return Ok(());
        }
        self.drain_wakeups();
        self.send_due();
        self.poll_io(Some(Duration::ZERO))
    }

    /// The oldest event that has not been taken.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if self.protocol.cx.events.is_empty() {
            return None;
        }
        match self.protocol.next_readable() {
            Some(gate) => Some(Event::Readable { gate }),
            None => self.take_event(),
        }
    }

    #[inline(never)]
    fn take_event(&mut self) -> Option<Event> {
        match self.protocol.next_event() {
            Some(event @ (Event::Connected { link } | Event::Closed { link, .. })) => {
                Some((self.kept).follow(
                    &mut *self.connections.io,
                    &mut self.protocol.cx,
                    link,
                    event,
                ))
            }
            other => other,
        }
    }

    /// A handle with which other threads end this core's wait.
    pub fn waker(&self) -> CoreWaker {
        CoreWaker {
            slots: self.slots.clone(),
            core: self.index(),
            not_unwind_safe: PhantomData,
        }
    }

    /// Lets an outer event loop do the waiting. Call it last before that loop sleeps, have the loop
    /// watch [`as_fd`](AsFd::as_fd) for reading, and call [`poll`](Self::poll) when it wakes.
    ///
    /// Returns the longest that the loop may sleep: zero if there is more to do, `None` for no limit.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll).
    pub fn prepare_to_wait(&mut self) -> Result<Option<Duration>, Error> {
        self.protocol.cx.check_process()?;
        self.drain_wakeups();
        let limit = self.prepare_to_sleep(NEVER, Core::has_events);
        let may_wait = self.connections.io.prepare_to_wait().map_err(failed)?;
        Ok(if may_wait {
            limit
        } else {
            Some(Duration::ZERO)
        })
    }

    #[inline(never)]
    fn spin(&mut self) -> Result<(), Error> {
        self.protocol.cx.check_process()?;
        self.drain_wakeups();
        let (written, cx) = (self.protocol.send.written, &self.protocol.cx);
        let held = self.hold_back.holds(written, cx.now, ticks) && !cx.flush_now;
        if !held {
            self.send_due();
        }
        self.poll_io_inlined(Some(Duration::ZERO))?;
        // Nothing is written during a send, so the next part batch starts at its end.
        if !held && self.hold_back.is_streaming() {
            self.hold_back.on_send(self.connections.io.now());
        }
        Ok(())
    }

    #[inline(never)]
    fn poll_for(&mut self, wait: Wait, timeout: Option<Duration>) -> Result<(), Error> {
        self.protocol.cx.check_process()?;
        self.drain_wakeups();
        let start = self.protocol.cx.now;
        let end = timeout.map_or(NEVER, |timeout| start + timeout);
        let spin_end = if wait == Wait::Adaptive {
            end.min(start + self.spin)
        } else {
            start
        };
        while self.protocol.cx.now < spin_end {
            self.send_due();
            self.poll_io(Some(Duration::ZERO))?;
            if !self.protocol.cx.events.is_empty() {
                return Ok(());
            }
            self.drain_wakeups();
        }
        let limit = self.prepare_to_sleep(end, Core::has_events);
        self.poll_io(limit)
    }

    /// Reads the clock, and takes in what the user and other threads have left.
    #[inline(always)]
    fn drain_wakeups(&mut self) {
        self.protocol.cx.now = self.connections.io.now();
        self.polled_at = self.protocol.cx.now;
        self.protocol.recv.runs.count();
        if self.waker.take() {
            self.on_wake();
        }
        self.dropped.reap(&mut self.protocol);
        self.protocol.reclaim();
    }

    fn on_wake(&mut self) {
        let woken = &self.slots[self.index()].woken;
        if woken.load(Ordering::Relaxed) && woken.swap(false, Ordering::AcqRel) {
            self.protocol.cx.events.push_woken();
        }
        self.connections.on_wake(&mut self.protocol, &self.slots);
    }

    #[inline(always)]
    fn send_due(&mut self) {
        let protocol = &mut self.protocol;
        protocol.cx.flush_now = false;
        if !protocol.send.unflushed.is_empty() {
            protocol.send.flush_due(&mut protocol.cx);
        }
        if protocol.has_output() {
            self.transmit();
        } else {
            protocol.send.runs.count_if_due(protocol.cx.now);
        }
    }

    /// Returns whether it left nothing for the driver to submit.
    #[inline(never)]
    fn transmit(&mut self) -> bool {
        let protocol = &mut self.protocol;
        self.hold_back.on_send(protocol.cx.now);
        let is_done = self.connections.transmit(protocol);
        protocol.send.runs.count_if_due(protocol.cx.now);
        self.has_counts_to_publish = true;
        is_done
    }

    /// One turn for a caller that takes only some of the events. It sleeps though others wait.
    pub(super) fn poll_unless(
        &mut self,
        end: Time,
        has_work: impl FnOnce(&Core) -> bool,
    ) -> Result<(), Error> {
        self.drain_wakeups();
        let limit = self.prepare_to_sleep(end, has_work);
        self.poll_io(limit)
    }

    fn has_events(&self) -> bool {
        !self.protocol.cx.events.is_empty()
    }

    /// Sends all that is held back, and returns how long the core may sleep.
    fn prepare_to_sleep(
        &mut self,
        end: Time,
        has_work: impl FnOnce(&Core) -> bool,
    ) -> Option<Duration> {
        self.hold_back.on_rest(self.protocol.send.written);
        self.protocol.cx.links.release_held_credit();
        self.send_due();
        // Sending can free segments, and those may be what another channel or core waits for.
        while self.protocol.reclaim() {
            self.protocol.cx.links.release_held_credit();
            self.send_due();
        }
        self.protocol.send.runs.count();
        let may_sleep = !has_work(self)
            && (!self.connections.shares_memory()
                || self.connections.announce_sleep(&mut self.protocol));
        let protocol = &self.protocol;
        let end = if !may_sleep {
            protocol.cx.now
        } else {
            let deadlines = [protocol.next_deadline(), self.connections.next_deadline()];
            deadlines.into_iter().flatten().fold(end, Time::min)
        };
        (end != NEVER).then(|| end - protocol.cx.now)
    }

    #[inline(never)]
    fn poll_io(&mut self, wait: Option<Duration>) -> Result<(), Error> {
        self.poll_io_inlined(wait)
    }

    /// Timers run after completions, so that a core that was away hears its peers before it
    /// judges them silent.
    #[inline(always)]
    fn poll_io_inlined(&mut self, wait: Option<Duration>) -> Result<(), Error> {
        let (slept, shares_memory) = (
            wait != Some(Duration::ZERO),
            self.connections.shares_memory(),
        );
        if !shares_memory || self.connections.needs_kernel(self.protocol.cx.now) {
            self.connections.io.poll(wait).map_err(failed)?;
        }
        if slept {
            self.protocol.cx.counters.sleeps.add(1);
            self.drain_wakeups();
        }
        let has_read = shares_memory && self.connections.read_shared(&mut self.protocol);
        if self.connections.complete(&mut self.protocol) || slept || has_read {
            self.connections
                .drain_sockets(&mut self.protocol)
                .map_err(failed)?;
            self.protocol.reclaim();
            self.has_counts_to_publish = true;
        }
        if std::mem::take(&mut self.has_counts_to_publish) {
            self.connections.publish_counts(&self.protocol.cx.counters);
        }
        if self.protocol.run_timers() {
            self.kept
                .dial_due(&mut self.connections, &mut self.protocol);
        }
        self.connections.run_timers(&mut self.protocol);
        #[cfg(debug_assertions)]
        self.check_invariants();
        Ok(())
    }

    /// A large core is checked less often, so that a debug build stays usable.
    #[cfg(debug_assertions)]
    fn check_invariants(&mut self) {
        self.turns += 1;
        if self.turns as usize > crate::protocol::inspect::size(&self.protocol) / 4 {
            self.turns = 0;
            crate::store::work::uncounted(|| {
                crate::protocol::inspect::check_invariants(&self.protocol)
            });
        }
    }
}

/// Readable when a wait that [`Core::prepare_to_wait`] allowed is over.
impl AsFd for Core {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connections.io.fd()
    }
}
