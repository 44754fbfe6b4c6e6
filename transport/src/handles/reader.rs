//! The receiving end of a channel, on the user's thread. It takes pieces of segments from the core,
//! and walks their records by itself.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io, mem};

use bytes::Bytes;
use futures_core::Stream;
use ringweir_engine::{Process, Slice};

use super::batch::{Batch, Records};
use super::gather::Gather;
use super::shared::{Inbox, MAX_PIECES};
use super::threads::LinkGuard;
use super::wait::{Timeout, poll_attempt};
use super::{TryError, fork};
use crate::core::Piece;
use crate::wire::frame::Form;
use crate::wire::{RECORD_PREFIX, record_at};
use crate::{ChannelEvent, Error};

/// What a [`Reader`] returns. There will be no other variant, so a `match` needs no wildcard that
/// could lose data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<R = Bytes> {
    /// A record.
    Record(R),
    /// An event, in its place among the records.
    Event(ChannelEvent),
}

/// The receiving end of a channel. It is also a [`Stream`] of messages and a [`Read`](io::Read).
///
/// A reader that is not read stops its own channel and no other. Dropping it breaks the channel.
#[must_use = "dropping a reader breaks its channel"]
pub struct Reader {
    piece: Slice,
    /// Where in `piece` the next record's length is.
    offset: usize,
    /// `piece` again, made when the first of its records is asked for as `Bytes`. Or else the last
    /// record that was gathered, which has no piece.
    shared: Option<Bytes>,
    /// The record that is next, or what `Read` has left of it.
    next: Next,
    /// The start of a record that is larger than a segment.
    gathered: Option<Box<Gather>>,
    /// The stream has returned its error.
    error_returned: bool,
    timeout: Timeout,
    process: Process,
    inbox: Arc<Inbox>,
    name: Arc<str>,
    _link: Arc<LinkGuard>,
}

#[derive(Default)]
enum Next {
    #[default]
    Unknown,
    InPiece(Range<usize>),
    InLarge(Range<usize>),
    Event(ChannelEvent),
    End,
}

impl Reader {
    pub(super) fn new(inbox: Arc<Inbox>, name: Arc<str>, link: Arc<LinkGuard>) -> Reader {
        Reader {
            piece: Slice::default(),
            offset: 0,
            shared: None,
            next: Next::Unknown,
            gathered: None,
            error_returned: false,
            timeout: Timeout::default(),
            process: inbox.notifier.core.process,
            inbox,
            name,
            _link: link,
        }
    }

    /// The channel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Limits the wait of each blocking call, those of [`Read`](io::Read) included. One that passes it
    /// fails with [`TimedOut`](crate::ErrorKind::TimedOut), and has taken nothing.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = Timeout::new(timeout);
    }

    /// The next message, or `None` once the writer has finished and all was read. Dropping the
    /// future loses nothing.
    ///
    /// A record is not copied: its `Bytes` keep its whole segment, and so one credit, in use. **A
    /// channel stops while too many of its records are kept**, so copy those that you collect. A
    /// record that is larger than a segment is gathered on the heap, and holds no credit. A forked
    /// child has no segments, so it must not read the `Bytes` that it inherits.
    ///
    /// # Errors
    /// If the channel broke, after all that had arrived. Every later call returns the same error.
    #[inline]
    pub async fn recv(&mut self) -> Result<Option<Message>, Error> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// [`recv`](Self::recv), for a hand-written future.
    #[inline]
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Message>, Error>> {
        self.poll(context, Reader::try_recv)
    }

    /// [`recv`](Self::recv), blocking the thread.
    #[inline]
    pub fn recv_blocking(&mut self) -> Result<Option<Message>, Error> {
        if let Some(record) = self.next_in_piece() {
            return Ok(Some(Message::Record(self.share(record))));
        }
        self.find_blocking()?;
        Ok(self.take_owned())
    }

    /// [`recv`](Self::recv), without waiting.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Message>, TryError> {
        if let Some(record) = self.next_in_piece() {
            return Ok(Some(Message::Record(self.share(record))));
        }
        self.find()?;
        Ok(self.take_owned())
    }

    /// Like [`recv`](Self::recv), but lends the record until the next call. That needs no atomic
    /// operation and no allocation.
    #[inline]
    pub async fn recv_ref(&mut self) -> Result<Option<Message<&[u8]>>, Error> {
        if let Some(record) = self.next_in_piece() {
            return Ok(Some(Message::Record(&self.piece[record])));
        }
        poll_fn(|context| self.poll(context, Reader::find)).await?;
        Ok(self.take_borrowed())
    }

    /// [`recv_ref`](Self::recv_ref), blocking the thread.
    #[inline]
    pub fn recv_ref_blocking(&mut self) -> Result<Option<Message<&[u8]>>, Error> {
        if let Some(record) = self.next_in_piece() {
            return Ok(Some(Message::Record(&self.piece[record])));
        }
        self.find_blocking()?;
        Ok(self.take_borrowed())
    }

    /// [`recv_ref`](Self::recv_ref), without waiting.
    #[inline]
    pub fn try_recv_ref(&mut self) -> Result<Option<Message<&[u8]>>, TryError> {
        if let Some(record) = self.next_in_piece() {
            return Ok(Some(Message::Record(&self.piece[record])));
        }
        self.find()?;
        Ok(self.take_borrowed())
    }

    /// Like [`recv`](Self::recv), but takes all the records that lie together: at least one, and
    /// at most a segment of them. It waits only for the first, and neither copies nor allocates.
    pub async fn recv_batch(&mut self) -> Result<Option<Message<Batch>>, Error> {
        poll_fn(|context| self.poll_recv_batch(context)).await
    }

    /// [`recv_batch`](Self::recv_batch), blocking the thread.
    pub fn recv_batch_blocking(&mut self) -> Result<Option<Message<Batch>>, Error> {
        self.try_recv_batch()
            .or_else(|_| self.timeout.block_on(self.recv_batch()))
    }

    /// [`recv_batch`](Self::recv_batch), for a hand-written future.
    pub fn poll_recv_batch(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Message<Batch>>, Error>> {
        self.poll(context, Reader::try_recv_batch)
    }

    /// [`recv_batch`](Self::recv_batch), without waiting.
    pub fn try_recv_batch(&mut self) -> Result<Option<Message<Batch>>, TryError> {
        // What `Read` has left of a record has no length before it.
        let is_fresh = matches!(self.next, Next::Unknown);
        self.find()?;
        let records = match mem::take(&mut self.next) {
            Next::InPiece(first) if is_fresh && first.start >= RECORD_PREFIX => {
                self.offset = self.piece.len();
                Records::Packed(self.piece.slice(first.start - RECORD_PREFIX..self.offset))
            }
            Next::InPiece(record) => Records::Whole(self.piece.slice(record)),
            Next::InLarge(record) => {
                Records::Large(self.shared.take().unwrap_or_default().slice(record))
            }
            Next::Event(event) => return Ok(Some(Message::Event(event))),
            Next::End | Next::Unknown => return Ok(None),
        };
        if self.offset == self.piece.len() {
            self.release_piece();
        }
        Ok(Some(Message::Record(Batch(records))))
    }

    /// Passes `put` up to `room` bytes of the records that have arrived, each part with its offset,
    /// and skips events other than a gap. Returns 0 at a clean end.
    pub(super) fn try_read(
        &mut self,
        room: usize,
        mut put: impl FnMut(usize, &[u8]),
    ) -> Result<usize, TryError> {
        let mut filled = 0;
        while filled < room {
            match self.find() {
                Err(error) if filled == 0 => return Err(error),
                Err(_) => break,
                Ok(()) => {}
            }
            let (bytes, unread) = match &mut self.next {
                Next::InPiece(unread) => (&self.piece[..], unread),
                Next::InLarge(unread) => (self.shared.as_deref().unwrap_or_default(), unread),
                Next::End => break,
                Next::Event(ChannelEvent::Skipped { .. }) if filled > 0 => break,
                Next::Event(ChannelEvent::Skipped { .. }) => {
                    return Err(self.gap_in_bytes().into());
                }
                _ => (&[][..], &mut (0..0)),
            };
            let len = unread.len().min(room - filled);
            put(filled, &bytes[unread.start..][..len]);
            filled += len;
            unread.start += len;
            if unread.start == unread.end {
                self.next = Next::Unknown;
            }
        }
        Ok(filled)
    }

    #[cold]
    fn gap_in_bytes(&self) -> Error {
        let message = format!(
            "channel {:?} has a gap, where its publisher skipped this slow reader. Call `recv`, \
             which returns the gap and goes on",
            self.name
        );
        Error::new(crate::ErrorKind::Lagged, message)
    }

    #[inline]
    pub(super) fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        attempt: impl FnMut(&mut Reader) -> Result<T, TryError>,
    ) -> Poll<Result<T, Error>> {
        let register = |reader: &Reader| reader.inbox.task.register(context.waker());
        poll_attempt(self, register, attempt)
    }

    /// The fast path: the next record of the current piece.
    #[inline(always)]
    fn next_in_piece(&mut self) -> Option<Range<usize>> {
        if !matches!(self.next, Next::Unknown) || !self.process.is_current() {
            return None;
        }
        let record = record_at(&self.piece, self.offset)?;
        self.offset = record.end;
        Some(record)
    }

    fn find_blocking(&mut self) -> Result<(), Error> {
        self.find().or_else(|_| {
            self.timeout
                .block_on(poll_fn(|context| self.poll(context, Reader::find)))
        })
    }

    /// Finds the next message, and leaves it in `next`.
    fn find(&mut self) -> Result<(), TryError> {
        fork::check(self.process)?;
        while let Next::Unknown = self.next {
            match self.next_in_piece() {
                Some(record) => self.next = Next::InPiece(record),
                None if self.offset < self.piece.len() => return Err(self.overrun().into()),
                None => self.next_piece()?,
            }
        }
        Ok(())
    }

    /// The core checked the piece, but one on loan lies in memory that the peer can still write.
    #[cold]
    fn overrun(&self) -> Error {
        let name = &self.name;
        Error::protocol(format_args!(
            "it changed a record's length on channel {name:?}"
        ))
    }

    fn take_borrowed(&mut self) -> Option<Message<&[u8]>> {
        match mem::take(&mut self.next) {
            Next::InPiece(record) => Some(Message::Record(&self.piece[record])),
            Next::InLarge(record) => Some(Message::Record(&self.shared.as_ref()?[record])),
            Next::Event(event) => Some(Message::Event(event)),
            Next::End | Next::Unknown => None,
        }
    }

    fn take_owned(&mut self) -> Option<Message> {
        match mem::take(&mut self.next) {
            Next::InPiece(record) => Some(Message::Record(self.share(record))),
            Next::InLarge(record) => Some(Message::Record(self.shared.take()?.slice(record))),
            Next::Event(event) => Some(Message::Event(event)),
            Next::End | Next::Unknown => None,
        }
    }

    #[inline]
    fn share(&mut self, record: Range<usize>) -> Bytes {
        let share = || Bytes::from_owner(self.piece.clone());
        let record = self.shared.get_or_insert_with(share).slice(record);
        if self.offset == self.piece.len() {
            self.release_piece();
        }
        record
    }

    /// Releases what has been read, so that its credit returns.
    fn release_piece(&mut self) {
        (self.piece, self.offset, self.shared) = (Slice::default(), 0, None);
    }

    fn next_piece(&mut self) -> Result<(), TryError> {
        self.release_piece();
        match self.pop_piece()? {
            None => self.next = Next::End,
            Some(Piece::Event(event)) => self.next = Next::Event(event),
            Some(Piece::Data(piece, Form::Packed)) => self.piece = piece,
            Some(Piece::Data(chunk, Form::Chunk)) => {
                self.gathered.get_or_insert_default().push(&chunk)
            }
            Some(Piece::Data(chunk, Form::LastChunk)) => {
                let record = self.gathered.take().unwrap_or_default().finish(&chunk);
                (self.next, self.shared) = (Next::InLarge(0..record.len()), Some(record));
            }
            Some(Piece::Data(record, _)) => {
                (self.offset, self.next) = (record.len(), Next::InPiece(0..record.len()));
                self.piece = record;
            }
        }
        Ok(())
    }

    fn pop_piece(&self) -> Result<Option<Piece>, TryError> {
        let inbox = &*self.inbox;
        // Read first: once it is set, nothing more is delivered.
        let outcome = inbox.outcome.get();
        let Some(piece) = inbox.pieces.pop() else {
            return Ok(outcome
                .ok_or(TryError::WouldBlock)?
                .clone()
                .map(|()| None)?);
        };
        if inbox.queue_full.load(SeqCst)
            && inbox.pieces.len() <= MAX_PIECES / 2
            && inbox.queue_full.swap(false, SeqCst)
        {
            inbox.notifier.notify();
        }
        Ok(Some(piece))
    }
}

/// A clean end ends the stream. A broken channel yields its error once, and then ends it.
impl Stream for Reader {
    type Item = Result<Message, Error>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.error_returned {
            return Poll::Ready(None);
        }
        let next = self.poll_recv(context);
        self.error_returned = matches!(next, Poll::Ready(Err(_)));
        next.map(Result::transpose)
    }
}

/// The records' bytes, one after another. Events are passed over. Only a clean end reads as the end
/// of the file.
impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len();
        let mut put = |at: usize, part: &[u8]| buffer[at..][..part.len()].copy_from_slice(part);
        Ok(self.timeout.block_on(poll_fn(|context| {
            self.poll(context, |reader| reader.try_read(room, &mut put))
        }))?)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.inbox.abandon();
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
