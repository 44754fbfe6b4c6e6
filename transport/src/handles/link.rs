//! The handle on a link: its peer, its channels and its end.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::shared::{LinkState, LinkStatus};
use super::threads::{LinkGuard, Threads};
use super::wait::block_on;
use super::worker::Worker;
use super::{Duplex, Offer, Reader, Writer};
use crate::{CarrierKind, CoreIndex, Error, LinkId, PeerIdentity, PeerProcess};

/// A connection to a peer, which outlives a TCP reset. Clones are the same link.
///
/// Its writers and readers keep it open. It closes when the last of them and of its clones is
/// dropped.
///
/// Opening a channel is not `async`: it waits for one turn of the core's thread, and never for the
/// peer, who may open the other end before or after.
#[derive(Clone)]
pub struct Link(pub(super) Arc<LinkGuard>);

impl Link {
    pub(super) fn new(state: Arc<LinkState>, threads: Arc<Threads>) -> Link {
        Link(Arc::new(LinkGuard { state, threads }))
    }

    pub(super) fn state(&self) -> &Arc<LinkState> {
        &self.0.state
    }

    /// Its name in the metrics.
    pub fn id(&self) -> LinkId {
        self.0.state.id
    }

    /// What its dialler gave to [`Dial::label`](crate::Dial::label), at either end.
    pub fn label(&self) -> Option<&str> {
        self.0.state.label.as_deref()
    }

    /// What carries it.
    pub fn carrier(&self) -> CarrierKind {
        self.0.state.carrier
    }

    /// The far end of a link over TCP, as it was when the link came up.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.0.state.peer.get()?.address
    }

    /// The far end of a link within the node.
    pub fn peer_core(&self) -> Option<CoreIndex> {
        self.0.state.peer.get()?.core
    }

    /// The far end of a link over shared memory.
    pub fn peer_process(&self) -> Option<PeerProcess> {
        self.0.state.peer.get()?.process
    }

    /// Who the far end has proved to be, under TLS.
    pub fn peer_identity(&self) -> Option<&PeerIdentity> {
        self.0.state.peer.get()?.identity.as_ref()
    }

    /// Opens the sending end of the channel `name`.
    ///
    /// If it answers an offer from [`next_offer`](Self::next_offer) and that reader has left, the
    /// writer fails with [`Aborted`](crate::ErrorKind::Aborted). Otherwise it waits for a reader.
    ///
    /// # Errors
    /// If the link is over, the name is in use or too long, or the arena cannot promise a segment.
    pub fn writer(&self, name: &str) -> Result<Writer, Error> {
        self.open_writer(name.into(), false)
    }

    /// Opens the receiving end of the channel `name`.
    ///
    /// # Errors
    /// If the link is over, the name is in use or too long, or the arena cannot promise the
    /// channel's exclusive segments.
    pub fn reader(&self, name: &str) -> Result<Reader, Error> {
        Ok(self.open_reader(name.into())?.0)
    }

    /// Opens a channel each way, both called `name`, as one stream of bytes. The peer does the same.
    ///
    /// If the peer has opened and dropped its end already, this one reads what the peer wrote, and
    /// its writes fail with [`Aborted`](crate::ErrorKind::Aborted).
    ///
    /// # Errors
    /// As for [`writer`](Self::writer) and [`reader`](Self::reader).
    pub fn duplex(&self, name: &str) -> Result<Duplex, Error> {
        let name = Arc::<str>::from(name);
        // The reader goes first. So a peer that has seen this side's writer has seen its reader too.
        let (reader, peer_wrote) = self.open_reader(name.clone())?;
        Ok(Duplex::new(reader, self.open_writer(name, peer_wrote)?))
    }

    fn open_writer(&self, name: Arc<str>, peer_wrote: bool) -> Result<Writer, Error> {
        let (state, key) = (self.0.state.clone(), name.clone());
        let open = move |worker: &mut Worker| worker.writer(&state, key, peer_wrote);
        let (outbox, limits) = self.0.core().call(open)?;
        Ok(Writer::new(outbox, limits, name, Some(self.0.clone())))
    }

    fn open_reader(&self, name: Arc<str>) -> Result<(Reader, bool), Error> {
        let (state, key) = (self.0.state.clone(), name.clone());
        let (inbox, was_offered) = self
            .0
            .core()
            .call(move |worker| worker.reader(&state, key))?;
        Ok((Reader::new(inbox, name, self.0.clone()), was_offered))
    }

    /// The next channel that the peer has opened and this side has not, but for those of
    /// [streams](Self::accept_stream). `None` once the link has
    /// closed cleanly.
    ///
    /// # Errors
    /// If the link broke.
    pub async fn next_offer(&self) -> Result<Option<Offer>, Error> {
        self.0.state.status.until(LinkStatus::next_offer).await
    }

    /// [`next_offer`](Self::next_offer), for a hand-written future. Only the last task to poll is
    /// woken.
    pub fn poll_next_offer(&self, context: &mut Context<'_>) -> Poll<Result<Option<Offer>, Error>> {
        self.0.state.status.poll(context, LinkStatus::next_offer)
    }

    /// [`next_offer`](Self::next_offer), blocking the thread.
    pub fn next_offer_blocking(&self) -> Result<Option<Offer>, Error> {
        block_on(self.next_offer())
    }

    /// Turns a channel down: the peer's end fails with
    /// [`ErrorKind::Rejected`](crate::ErrorKind::Rejected).
    pub fn refuse(&self, offer: Offer) {
        let state = self.0.state.clone();
        self.0
            .core()
            .post(move |worker| worker.refuse(&state, &offer));
    }

    /// Closes the link once all that was sent has reached the peer. A channel that was not finished
    /// ends with an error, behind its records. Once polled, it goes on even if the future is dropped.
    ///
    /// # Errors
    /// If the link broke, or did not deliver everything within `ringweir.link.close-timeout`. Also
    /// if a channel broke with records unsent, and its writer has not returned that error.
    pub async fn close(&self) -> Result<(), Error> {
        let id = self.id();
        self.0.core().post(move |worker| worker.close(id));
        self.closed().await?;
        self.0.state.status.update(|status| status.losses.check())
    }

    /// [`close`](Self::close), blocking the thread.
    pub fn close_blocking(&self) -> Result<(), Error> {
        block_on(self.close())
    }

    /// Waits until the link is over, whichever side ends it.
    ///
    /// # Errors
    /// If the link broke, or did not close within `ringweir.link.close-timeout`.
    pub async fn closed(&self) -> Result<(), Error> {
        self.0
            .state
            .status
            .until(|status| status.outcome.clone())
            .await
    }

    /// [`closed`](Self::closed), blocking the thread.
    pub fn closed_blocking(&self) -> Result<(), Error> {
        block_on(self.closed())
    }

    /// Breaks the link at once, and tells the peer `reason`. What has not arrived is lost.
    pub fn abort(&self, reason: &str) {
        let (id, reason) = (self.id(), reason.to_owned());
        self.0.core().post(move |worker| worker.abort(id, &reason));
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link")
            .field("id", &self.id())
            .field("peer_address", &self.peer_address())
            .finish_non_exhaustive()
    }
}
