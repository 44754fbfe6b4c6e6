//! The sending end of a channel, on the user's thread.
//!
//! A record that fits the open segment is written there, shown to the core with one store, and
//! announced with one swap. The core takes all that has gathered whenever it looks, so a lone record
//! leaves at once and a stream leaves in batches.

mod no_copy;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io, mem};

use bytes::{BufMut, Bytes};
use futures_sink::Sink;
use ringweir_engine::{Appender, Process, Segment};

use super::shared::{End, Limits, MAX_STEPS, Outbox, Step};
use super::threads::LinkGuard;
use super::wait::{Timeout, poll_attempt};
use super::{TryError, fork};
use crate::wire::RECORD_PREFIX;
use crate::{ChannelEvent, Error, ErrorKind, Slot};

/// One write adds at most two steps, and the end of the channel a third that cannot wait.
const STEP_ROOM: usize = 3;
/// Longer records spread over the cache by themselves.
const MAX_STAGGERED_RECORD: usize = 1024;
/// The size of the parts in which a large record is copied to the heap.
const PART_BYTES: usize = 1 << 20;

/// The sending end of a channel. It is also a [`Sink`] of records and a [`Write`](io::Write).
///
/// What is sent leaves at once, with no flush. Only [`finish`](Self::finish) ends the channel
/// cleanly: if the writer is dropped before that, its reader gets what was sent and then an error.
#[must_use = "dropping a writer breaks its channel"]
pub struct Writer {
    appender: Appender,
    outbox: Arc<Outbox>,
    limits: Limits,
    /// What the sink took and had no room for. The appender is stopped meanwhile.
    waiting: Option<Bytes>,
    /// The core has been told that there is no spare, and none has been taken since.
    needs_spare: bool,
    timeout: Timeout,
    process: Process,
    name: Arc<str>,
    /// A publisher's writer has none.
    link: Option<Arc<LinkGuard>>,
}

impl Writer {
    pub(super) fn new(
        outbox: Arc<Outbox>,
        limits: Limits,
        name: Arc<str>,
        link: Option<Arc<LinkGuard>>,
    ) -> Writer {
        Writer {
            appender: Appender::default(),
            timeout: Timeout::default(),
            process: outbox.notifier.core.process,
            outbox,
            limits,
            waiting: None,
            needs_spare: false,
            name,
            link,
        }
    }

    /// The channel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Limits the wait of each blocking call, those of [`Write`](io::Write) included. One that passes it
    /// fails with [`TimedOut`](crate::ErrorKind::TimedOut), and has sent nothing.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = Timeout::new(timeout);
    }

    /// The size of a segment, and so of the largest slot that [`send_with`](Self::send_with) takes.
    pub fn segment_bytes(&self) -> usize {
        self.limits.segment_bytes
    }

    /// Lets the channel go first on its link, as [`Core::set_priority`](crate::Core::set_priority)
    /// does. While it is active, the link's other channels lose some throughput.
    pub fn set_priority(&mut self, priority: bool) {
        if self.process.is_current() {
            self.outbox.priority.store(priority, Relaxed);
            self.outbox.notifier.notify();
        }
    }

    /// Sends `record`, waiting while the channel is full. If the future is dropped, nothing of the
    /// record was sent.
    ///
    /// A record that is larger than a segment goes by way of the heap, with one more copy.
    ///
    /// # Errors
    /// If the channel has ended, or the record is over `ringweir.limits.record-size`.
    #[inline]
    pub async fn send(&mut self, record: &[u8]) -> Result<(), Error> {
        poll_fn(|context| self.poll_send(context, record)).await
    }

    /// [`send`](Self::send), for a hand-written future. While it is pending, nothing was sent.
    #[inline]
    pub fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        record: &[u8],
    ) -> Poll<Result<(), Error>> {
        self.poll(context, |writer| writer.try_send(record))
    }

    /// [`send`](Self::send), blocking the thread.
    #[inline]
    pub fn send_blocking(&mut self, record: &[u8]) -> Result<(), Error> {
        self.try_send(record)
            .or_else(|_| self.timeout.block_on(self.send(record)))
    }

    /// [`send`](Self::send), without waiting.
    ///
    /// The core's thread hands the writer its segments, so a burst can meet
    /// [`WouldBlock`](TryError::WouldBlock) while the reader keeps up. Take a reader for slow only if
    /// that lasts.
    #[inline]
    pub fn try_send(&mut self, record: &[u8]) -> Result<(), TryError> {
        if record.len() > self.limits.segment_bytes {
            let copy = || {
                record
                    .chunks(PART_BYTES)
                    .map(Bytes::copy_from_slice)
                    .collect()
            };
            return self.try_send_large(record.len(), copy);
        }
        self.try_send_with(record.len(), |slot| {
            slot.put_slice(record);
            Ok(())
        })
    }

    /// Sends the record that `fill` writes in place, in a slot of `len` bytes. Only what it writes
    /// is sent.
    ///
    /// A record has no alignment, unless `len` is [`segment_bytes`](Self::segment_bytes). It then
    /// has a segment and a credit to itself, however little is written, and starts at a multiple of
    /// 4,096 at both ends.
    ///
    /// ```
    /// # let cores = ringweir::handles::Cores::start(ringweir::Config::default())?;
    /// # let mut quotes = cores.connect_local(0)?.writer("quotes")?;
    /// use std::io::Write;
    ///
    /// quotes.send_with_blocking(64, |slot| write!(slot, "ACME {:.2}", 99.5))?;
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the channel has ended, `len` is more than a segment, or `fill` fails. Nothing was sent.
    /// A failure of `fill` has the kind [`Usage`](crate::ErrorKind::Usage), and keeps its text.
    #[inline]
    pub async fn send_with(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Slot<'_>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let room = poll_fn(|context| self.poll(context, |writer| writer.room(len))).await?;
        self.fill(room, len, fill)
    }

    /// [`send_with`](Self::send_with), blocking the thread.
    #[inline]
    pub fn send_with_blocking(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Slot<'_>) -> io::Result<()>,
    ) -> Result<(), Error> {
        match self.room(len) {
            Ok(room) => self.fill(room, len, fill),
            Err(_) => self.timeout.block_on(self.send_with(len, fill)),
        }
    }

    /// [`send_with`](Self::send_with), for a hand-written future. While it is pending, `fill` is
    /// not called.
    #[inline]
    pub fn poll_send_with(
        &mut self,
        context: &mut Context<'_>,
        len: usize,
        fill: impl FnOnce(&mut Slot<'_>) -> io::Result<()>,
    ) -> Poll<Result<(), Error>> {
        let room = ready!(self.poll(context, |writer| writer.room(len)))?;
        Poll::Ready(self.fill(room, len, fill))
    }

    /// [`send_with`](Self::send_with), without waiting.
    #[inline(always)]
    pub fn try_send_with(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Slot<'_>) -> io::Result<()>,
    ) -> Result<(), TryError> {
        let room = self.room(len)?;
        Ok(self.fill(room, len, fill)?)
    }

    /// Sends an event, which keeps its place among the records.
    ///
    /// # Errors
    /// If the channel has ended.
    pub async fn emit(&mut self, event: ChannelEvent) -> Result<(), Error> {
        poll_fn(|context| self.poll_emit(context, event)).await
    }

    /// [`emit`](Self::emit), for a hand-written future.
    pub fn poll_emit(
        &mut self,
        context: &mut Context<'_>,
        event: ChannelEvent,
    ) -> Poll<Result<(), Error>> {
        self.poll(context, |writer| writer.try_emit(event))
    }

    /// [`emit`](Self::emit), blocking the thread.
    pub fn emit_blocking(&mut self, event: ChannelEvent) -> Result<(), Error> {
        self.timeout.block_on(self.emit(event))
    }

    /// [`emit`](Self::emit), without waiting.
    pub fn try_emit(&mut self, event: ChannelEvent) -> Result<(), TryError> {
        self.prepare_step()?;
        let rest = self.appender.stop();
        let after = rest.is_attached().then(|| self.appender.start(rest));
        self.push(Step::Event(event, after));
        Ok(())
    }

    /// Ends the channel cleanly, and waits until all of it has reached the reader's node. Once
    /// polled, the channel is finished even if the future is dropped. Calling it again returns the
    /// same answer.
    ///
    /// # Errors
    /// If not everything arrived: the reader left or refused the channel, or the link broke.
    pub async fn finish(&mut self) -> Result<(), Error> {
        poll_fn(|context| self.poll_finish(context)).await
    }

    /// [`finish`](Self::finish), blocking the thread.
    pub fn finish_blocking(&mut self) -> Result<(), Error> {
        self.timeout.block_on(self.finish())
    }

    /// [`finish`](Self::finish), for a hand-written future.
    pub fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        fork::check(self.process)?;
        self.end(End::Finished);
        self.poll(context, |writer| {
            writer.outbox.outcome.get().ok_or(TryError::WouldBlock)?;
            Ok(writer.check_unbroken()?)
        })
    }

    /// Breaks the channel at once, and discards what has not left. The reader gets what had, and
    /// then [`Aborted`](ErrorKind::Aborted). It also gives up a [`finish`](Self::finish) whose end
    /// has not left.
    ///
    /// A writer that is only dropped keeps its records' segments for as long as the reader does not
    /// take them. So abort one that has timed out.
    pub fn abort(self) {
        if self.process.is_current() {
            self.waive_loss();
            self.outbox.aborted.store(true, Release);
            self.outbox.notifier.notify();
        }
    }

    /// Sends the start of `bytes` as one record, and returns how much that was.
    pub(super) fn try_write(&mut self, bytes: &[u8]) -> Result<usize, TryError> {
        let len = match self.appender.spare_len().saturating_sub(RECORD_PREFIX) {
            0 => bytes.len().min(self.limits.segment_bytes),
            spare => bytes.len().min(spare),
        };
        if len > 0 {
            self.try_send(&bytes[..len])?;
        }
        Ok(len)
    }

    /// Sends what the sink holds. Everything else is on its way already.
    pub(super) fn try_flush(&mut self) -> Result<(), TryError> {
        self.check_unbroken()?;
        match self.waiting.take() {
            Some(record) => self.send_or_keep(record),
            None => Ok(()),
        }
    }

    pub(super) fn flush_blocking(&mut self) -> Result<(), Error> {
        self.timeout
            .block_on(poll_fn(|context| self.poll(context, Writer::try_flush)))
    }

    #[inline]
    pub(super) fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        attempt: impl FnMut(&mut Writer) -> Result<T, TryError>,
    ) -> Poll<Result<T, Error>> {
        let register = |writer: &Writer| writer.outbox.task.register(context.waker());
        poll_attempt(self, register, attempt)
    }

    fn send_or_keep(&mut self, record: Bytes) -> Result<(), TryError> {
        let sent = if record.len() > self.limits.segment_bytes {
            self.try_send_large(record.len(), || [record.clone()].into())
        } else {
            self.try_send(&record)
        };
        if let Err(TryError::WouldBlock) = sent {
            // Seal, so that no later record overtakes this one, and the core can reuse the segment.
            self.seal();
            self.waiting = Some(record);
        }
        sent
    }

    /// Makes room for a record. Returns a segment if the record is too long to share one.
    #[inline(always)]
    fn room(&mut self, len: usize) -> Result<Option<Segment>, TryError> {
        if self.appender.spare_len() >= len.saturating_add(RECORD_PREFIX)
            && !self.outbox.stopped.load(Relaxed)
            && self.process.is_current()
        {
            return Ok(None);
        }
        self.next_segment(len)
    }

    #[inline(never)]
    fn next_segment(&mut self, len: usize) -> Result<Option<Segment>, TryError> {
        if len > self.limits.segment_bytes {
            return Err(TryError::Failed(Error::usage(format!(
                "a slot of {len} bytes is larger than a segment of {}. Use `send`, which takes any size",
                self.limits.segment_bytes
            ))));
        }
        self.prepare_step()?;
        let rolls_over = self.appender.is_started();
        let needs = len + RECORD_PREFIX;
        // What the sink held may have opened a segment.
        if self.appender.spare_len() >= needs {
            return Ok(None);
        }
        let Some(spare) = self.outbox.spares.pop() else {
            if !mem::replace(&mut self.needs_spare, true) {
                self.outbox.needs_spare.store(true, Relaxed);
                // Release the open segment: the channel may get no other until this one is free.
                self.seal();
                self.outbox.notifier.notify();
            }
            return Err(TryError::WouldBlock);
        };
        self.needs_spare = false;
        let mut segment = spare.segment;
        if needs > segment.spare_len() {
            self.seal();
            return Ok(Some(segment));
        }
        // Channels that start at different offsets stay apart from then on.
        if !rolls_over && len <= MAX_STAGGERED_RECORD {
            segment.skip(self.limits.staggered.start);
            segment.limit(self.limits.staggered.len());
        }
        segment.limit(needs.max(spare.seal_bytes as usize));
        let follower = self.appender.start(segment);
        self.push(Step::Open(follower));
        Ok(None)
    }

    /// `fill` is called in one place only, so that it is inlined.
    #[inline(always)]
    fn fill(
        &mut self,
        mut whole: Option<Segment>,
        len: usize,
        fill: impl FnOnce(&mut Slot<'_>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let (mut records, mut bytes) = (0, 0);
        let mut slot = match &mut whole {
            None => self.appender.slot(len),
            Some(segment) => segment.slot(len, None, &mut records, &mut bytes),
        };
        fill(&mut slot).map_err(unwritten)?;
        slot.commit();
        match whole {
            None => {
                self.appender.publish();
                self.outbox.notifier.notify();
            }
            Some(segment) => self.push(Step::Whole(segment.freeze())),
        }
        Ok(())
    }

    #[cold]
    fn try_send_large(
        &mut self,
        len: usize,
        record: impl FnOnce() -> VecDeque<Bytes>,
    ) -> Result<(), TryError> {
        let limit = self.limits.record_bytes;
        if len as u64 > limit {
            let what = format_args!("the record has {len} bytes");
            return Err(Error::limit(what, limit, "record-size").into());
        }
        self.prepare_step()?;
        self.appender.stop();
        self.outbox.large.store(true, Relaxed);
        self.push(Step::Large(record()));
        Ok(())
    }

    /// Has the link's close say nothing of records that this channel never sent.
    pub(super) fn waive_loss(&self) {
        if self.process.is_current()
            && self.outbox.loss.waive()
            && let Some(link) = &self.link
        {
            (link.state.status).update(|status| status.losses.on_told());
        }
    }

    /// The caller must pass the error on, since the link's close then leaves it out.
    fn check_unbroken(&mut self) -> Result<(), Error> {
        fork::check(self.process)?;
        let Some(Err(error)) = self.outbox.outcome.get() else {
            return Ok(());
        };
        self.appender.stop();
        self.waive_loss();
        Err(error.clone())
    }

    fn check_open(&mut self) -> Result<(), Error> {
        self.check_unbroken()?;
        if self.outbox.end.get().is_some() {
            return Err(Error::usage(format!(
                "channel {:?} was finished. Open another writer to send more",
                self.name
            )));
        }
        if self.outbox.stopped.load(Acquire) {
            // The outcome, which says more, may have come since the first look.
            self.check_unbroken()?;
            let message = format!("cannot send on {:?}: its link is closing", self.name);
            return Err(Error::new(ErrorKind::LinkClosed, message));
        }
        Ok(())
    }

    fn prepare_step(&mut self) -> Result<(), TryError> {
        self.check_open()?;
        self.try_flush()?;
        if self.outbox.steps.len() + STEP_ROOM > MAX_STEPS || self.outbox.large.load(Acquire) {
            return Err(TryError::WouldBlock);
        }
        Ok(())
    }

    /// Releases the open segment.
    fn seal(&mut self) {
        if self.appender.stop().is_attached() {
            self.push(Step::Seal);
        }
    }

    fn push(&mut self, step: Step) {
        self.outbox.steps.push(step);
        self.outbox.notifier.notify();
    }

    /// Leaves what the sink holds to the core, ahead of a step that cannot wait.
    fn push_waiting(&mut self) {
        if let Some(record) = self.waiting.take() {
            self.push(Step::Large([record].into()));
        }
    }

    /// Ends the channel behind all that was sent. Only the first call counts.
    pub(super) fn end(&mut self, end: End) {
        if self.process.is_current() && self.outbox.end.get().is_none() {
            self.push_waiting();
            self.appender.stop();
            self.outbox.end(end);
        }
    }
}

#[cold]
fn unwritten(cause: io::Error) -> Error {
    Error::usage(format!(
        "the record was not sent, because writing it to its slot failed: {cause}"
    ))
}

/// Each item is one record, and closing the sink is [`finish`](Writer::finish).
impl Sink<Bytes> for Writer {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        ready!(self.poll(context, Writer::try_flush))?;
        Poll::Ready(self.check_open())
    }

    fn start_send(mut self: Pin<&mut Self>, record: Bytes) -> Result<(), Error> {
        if self.waiting.is_some() {
            return Err(Error::usage(
                "the sink is not ready. Call `poll_ready` before each `start_send`",
            ));
        }
        match self.send_or_keep(record) {
            Err(TryError::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll(context, Writer::try_flush)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_finish(context)
    }
}

/// Each write is one record of up to a segment. A flush is never needed.
impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = |writer: &mut Writer| writer.try_write(bytes);
        Ok(write(self).or_else(|_| {
            self.timeout
                .block_on(poll_fn(|context| self.poll(context, write)))
        })?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.flush_blocking()?)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.end(End::Dropped);
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
