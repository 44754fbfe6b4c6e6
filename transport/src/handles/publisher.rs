//! One writer for any number of subscribers, none of which can make it wait.

use std::sync::{Arc, Mutex, Weak};
use std::{fmt, io};

use super::shared::Outbox;
use super::threads::{CoreHandle, Threads};
use super::wait::block_on;
use super::{Link, TryError, Writer, fork};
use crate::{ChannelEvent, Error, Slot};

/// Sends each record to all of its [`Subscribers`], and waits for none of them. One that is too slow
/// misses whole records, and reads [`ChannelEvent::Skipped`] in their place, as
/// [`Partition::set_skip_laggards`](crate::Partition::set_skip_laggards) describes.
///
/// A subscriber is a plain [`Reader`](super::Reader). With none, what is sent goes nowhere.
///
/// ```
/// use ringweir::Config;
/// use ringweir::handles::{Cores, Message};
///
/// let cores = Cores::start(Config::default())?;
/// let mut ticks = cores.publisher()?;
/// let mut subscriber = cores.connect_local(0)?.reader("ticks")?;
/// ticks.subscribers().add(&cores.accept_blocking()?, "ticks")?;
///
/// ticks.send_blocking(b"ACME 99.5")?;
/// assert_eq!(subscriber.recv_blocking()?, Some(Message::Record("ACME 99.5".into())));
/// # Ok::<(), ringweir::Error>(())
/// ```
#[must_use = "dropping a publisher breaks its channels"]
pub struct Publisher {
    /// First, so that the channels end before their links close.
    writer: Writer,
    subscribers: Subscribers,
}

/// The channels of a [`Publisher`]. Clones are the same set, so one task can accept subscribers while
/// another publishes. A subscriber leaves the set when its channel or its link ends.
#[derive(Clone)]
pub struct Subscribers(Arc<Shared>);

struct Shared {
    /// Each subscriber's link, which this keeps open, and a token that lives as long as its channel.
    links: Mutex<Vec<(Link, Weak<()>)>>,
    outbox: Arc<Outbox>,
    index: usize,
    core: CoreHandle,
    _threads: Arc<Threads>,
}

impl Publisher {
    pub(super) fn open(core: CoreHandle, threads: Arc<Threads>) -> Result<Publisher, Error> {
        let (index, outbox, limits) = core.call(|worker| worker.publisher())?;
        Ok(Publisher {
            writer: Writer::new(outbox.clone(), limits, "publisher".into(), None),
            subscribers: Subscribers(Arc::new(Shared {
                links: Mutex::default(),
                outbox,
                index,
                core,
                _threads: threads,
            })),
        })
    }

    /// Those who get what is sent.
    pub fn subscribers(&self) -> &Subscribers {
        &self.subscribers
    }

    /// Sends `record`. It waits only if it has outrun the core's thread, and never for a subscriber.
    ///
    /// # Errors
    /// If the record is larger than a segment, the publisher was finished, or its core has stopped.
    #[inline]
    pub async fn send(&mut self, record: &[u8]) -> Result<(), Error> {
        self.check_len(record.len())?;
        self.writer.send(record).await
    }

    /// [`send`](Self::send), blocking the thread.
    #[inline]
    pub fn send_blocking(&mut self, record: &[u8]) -> Result<(), Error> {
        self.check_len(record.len())?;
        self.writer.send_blocking(record)
    }

    /// [`send`](Self::send), without waiting.
    #[inline]
    pub fn try_send(&mut self, record: &[u8]) -> Result<(), TryError> {
        self.check_len(record.len())?;
        self.writer.try_send(record)
    }

    /// Sends the record that `fill` writes in place, as [`Writer::send_with`] does.
    ///
    /// # Errors
    /// As for [`send`](Self::send), or if `fill` fails.
    #[inline]
    pub async fn send_with(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Slot<'_>) -> io::Result<()>,
    ) -> Result<(), Error> {
        self.check_len(len)?;
        self.writer.send_with(len, fill).await
    }

    /// [`send_with`](Self::send_with), blocking the thread.
    #[inline]
    pub fn send_with_blocking(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Slot<'_>) -> io::Result<()>,
    ) -> Result<(), Error> {
        self.check_len(len)?;
        self.writer.send_with_blocking(len, fill)
    }

    /// Sends an event, which keeps its place among the records, and is skipped with them.
    ///
    /// # Errors
    /// If the publisher was finished, or its core has stopped.
    pub async fn emit(&mut self, event: ChannelEvent) -> Result<(), Error> {
        self.writer.emit(event).await
    }

    /// [`emit`](Self::emit), blocking the thread.
    pub fn emit_blocking(&mut self, event: ChannelEvent) -> Result<(), Error> {
        block_on(self.emit(event))
    }

    /// Ends every channel cleanly. This does wait for the subscribers, until what each has queued has
    /// reached its node. Once polled, it goes on even if the future is dropped.
    ///
    /// # Errors
    /// If a channel breaks meanwhile. The others are finished all the same.
    pub async fn finish(&mut self) -> Result<(), Error> {
        self.writer.finish().await
    }

    /// [`finish`](Self::finish), blocking the thread.
    pub fn finish_blocking(&mut self) -> Result<(), Error> {
        block_on(self.finish())
    }

    #[inline]
    fn check_len(&self, len: usize) -> Result<(), Error> {
        let limit = self.writer.segment_bytes();
        (len <= limit).then_some(()).ok_or_else(|| {
            Error::usage(format!(
                "cannot publish a record of {len} bytes: a segment has {limit}. Split it, or raise \
                 taskmanager.memory.segment-size"
            ))
        })
    }
}

impl Subscribers {
    /// Opens the sending end of the channel `name` on `link`. It gets what is sent from now on.
    ///
    /// # Errors
    /// If the publisher has ended, or the link is on another core. If this answers an offer whose
    /// reader has left. Otherwise as for [`Link::writer`].
    pub fn add(&self, link: &Link, name: &str) -> Result<(), Error> {
        let Shared {
            core,
            outbox,
            index,
            ..
        } = &*self.0;
        let (state, outbox, index) = (link.state().clone(), outbox.clone(), *index);
        if !Arc::ptr_eq(&state.core, &core.state) {
            return Err(Error::usage(format!(
                "the link is on another core or node than the publisher. Make one for it with \
                 `cores.on({})?.publisher()`",
                state.core.index
            )));
        }
        let name = name.into();
        let token = core.call(move |worker| worker.subscribe(index, &outbox, &state, name))?;
        let mut links = self.0.links.lock().unwrap();
        // Only when the list would grow, so that this costs a constant for each subscriber.
        if links.len() == links.capacity() {
            let live = forget_ended(&mut links);
            links.reserve(live);
        }
        links.push((link.clone(), token));
        Ok(())
    }

    /// How many channels have not ended.
    pub fn count(&self) -> usize {
        // In a forked child, the lock may be held for good.
        fork::check(self.0.core.state.process)
            .map_or(0, |()| forget_ended(&mut self.0.links.lock().unwrap()))
    }
}

/// Returns how many are left.
fn forget_ended(links: &mut Vec<(Link, Weak<()>)>) -> usize {
    links.retain(|(_, token)| token.strong_count() > 0);
    links.len()
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publisher").field(&self.subscribers).finish()
    }
}

impl fmt::Debug for Subscribers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscribers").field(&self.count()).finish()
    }
}
