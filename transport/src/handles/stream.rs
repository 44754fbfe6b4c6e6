//! Streams on demand: a channel each way, under a name that the library picks.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use super::shared::{End, Inbox, Limits, Outbox};
use super::wait::block_on;
use super::watch::Watch;
use super::{Duplex, Link, Reader, Writer};
use crate::{Error, ErrorKind};

/// What the name of a stream's channels starts with.
pub(super) const PREFIX: &str = "ringweir.stream.";

/// A stream on its way from the core's thread to the user. Dropping it breaks its channels.
pub(super) struct Ends {
    pub(super) name: Arc<str>,
    pub(super) inbox: Option<Arc<Inbox>>,
    pub(super) outbox: Option<(Arc<Outbox>, Limits)>,
}

impl Drop for Ends {
    fn drop(&mut self) {
        if let Some(inbox) = &self.inbox
            && inbox.notifier.core.process.is_current()
        {
            inbox.abandon();
            if let Some((outbox, _)) = &self.outbox {
                outbox.end(End::Dropped);
            }
        }
    }
}

/// A link's streams that the core has accepted and the user has not taken.
#[derive(Default)]
pub(super) struct Accepted {
    pub(super) ready: VecDeque<Ends>,
    /// The core has been asked for more, and has brought none yet.
    pub(super) asked: bool,
    pub(super) outcome: Option<Result<(), Error>>,
}

/// `Some(None)` if the link ended first.
type Reply = Watch<Option<Option<Result<Ends, Error>>>>;

/// A call that waits to open a stream. Each has a watch of its own, so that a reply wakes only one.
pub(super) struct Opening(Weak<Reply>);

impl Opening {
    pub(super) fn is_wanted(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub(super) fn reply(mut self, result: Result<Ends, Error>) {
        self.set(Some(result));
    }

    fn set(&mut self, reply: Option<Result<Ends, Error>>) {
        if let Some(watch) = std::mem::take(&mut self.0).upgrade() {
            watch.update(|slot| *slot = Some(reply));
        }
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        self.set(None);
    }
}

impl Link {
    /// Opens a two-way stream, which the peer takes with [`accept_stream`](Self::accept_stream). It
    /// can be written at once, with no round trip.
    ///
    /// It waits, in order of the calls, while the arena or `ringweir.limits.channels-per-link` has
    /// no room for a stream, or while the peer has too many to accept. If the future is dropped,
    /// the peer sees no stream, or one that breaks before its first byte.
    ///
    /// ```
    /// # let cores = ringweir::handles::Cores::start(ringweir::Config::default())?;
    /// # let (client, server) = (cores.connect_local(0)?, cores.accept_blocking()?);
    /// use std::io::{Write, read_to_string};
    ///
    /// client.open_stream_blocking()?.write_all(b"hello")?;
    /// let stream = server.accept_stream_blocking()?.expect("the link is open");
    /// assert_eq!(read_to_string(stream)?, "hello");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the link is over or closing, or the settings leave no room for even one stream.
    pub async fn open_stream(&self) -> Result<Duplex, Error> {
        let (state, reply) = (self.state(), Arc::<Reply>::default());
        let (id, opening) = (state.id, Opening(Arc::downgrade(&reply)));
        (self.0.core()).post(move |worker| worker.open_stream(id, opening));
        match reply.until(|reply| reply.take().map(Ok)).await? {
            Some(ends) => Ok(self.duplex_of(ends?)),
            None => {
                let outcome = state
                    .status
                    .until(|status| Some(Ok(status.outcome.clone())));
                outcome.await?.transpose()?;
                let message = "cannot open a stream: the link is closed or closing. Connect again";
                Err(Error::new(ErrorKind::LinkClosed, message))
            }
        }
    }

    /// [`open_stream`](Self::open_stream), blocking the thread.
    pub fn open_stream_blocking(&self) -> Result<Duplex, Error> {
        block_on(self.open_stream())
    }

    /// The next stream that the peer has opened, or `None` once the link has closed cleanly. It
    /// also waits while this side has no room for a stream. Dropping the future loses none.
    ///
    /// If the peer has dropped the stream already, it reads what the peer wrote, and its writes
    /// fail with [`Aborted`](ErrorKind::Aborted).
    ///
    /// # Errors
    /// If the link broke.
    pub async fn accept_stream(&self) -> Result<Option<Duplex>, Error> {
        let next = self.state().streams.until(|it| self.next_stream(it));
        Ok(next.await?.map(|ends| self.duplex_of(ends)))
    }

    /// [`accept_stream`](Self::accept_stream), blocking the thread.
    pub fn accept_stream_blocking(&self) -> Result<Option<Duplex>, Error> {
        block_on(self.accept_stream())
    }

    /// [`accept_stream`](Self::accept_stream), for a hand-written future. Only the last task to
    /// poll is woken.
    pub fn poll_accept_stream(
        &self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Duplex>, Error>> {
        let next = self
            .state()
            .streams
            .poll(context, |it| self.next_stream(it));
        next.map_ok(|next| next.map(|ends| self.duplex_of(ends)))
    }

    fn next_stream(&self, accepted: &mut Accepted) -> Option<Result<Option<Ends>, Error>> {
        if let Some(ends) = accepted.ready.pop_front() {
            return Some(Ok(Some(ends)));
        }
        if !std::mem::replace(&mut accepted.asked, true) {
            let id = self.id();
            self.0.core().post(move |worker| worker.accept_streams(id));
        }
        Some(accepted.outcome.clone()?.map(|()| None))
    }

    fn duplex_of(&self, mut ends: Ends) -> Duplex {
        let both = ends.inbox.take().zip(ends.outbox.take());
        let (inbox, (outbox, limits)) = both.expect("only a whole stream is handed over");
        Duplex::new(
            Reader::new(inbox, ends.name.clone(), self.0.clone()),
            Writer::new(outbox, limits, ends.name.clone(), Some(self.0.clone())),
        )
    }
}
