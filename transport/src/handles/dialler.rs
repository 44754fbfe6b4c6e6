//! The handle on a dial that is kept up.

use std::fmt;
use std::sync::Arc;

use super::Link;
use super::shared::LinkState;
use super::threads::{CoreHandle, Threads};
use super::wait::block_on;
use super::watch::Watch;
use crate::{DialId, Error};

/// Shared by a dialler and its worker.
#[derive(Default)]
pub(super) struct DialStatus {
    /// A link that is up, and that the user has not taken.
    pub(super) link: Option<Arc<LinkState>>,
    pub(super) last_error: Option<Error>,
    /// Why the core dials no more.
    pub(super) stopped: Option<Error>,
}

/// A dial from [`Cores::keep_connected`](super::Cores::keep_connected): however its link ends, the
/// core makes another, with backoff. Dropping it stops that, and leaves a link that was taken open.
///
/// ```no_run
/// # use ringweir::{Config, Dial, Error, handles::{Cores, Link}};
/// fn subscribe(link: Link) -> Result<(), Error> {
///     let mut ticks = link.reader("ticks")?;
///     while let Some(tick) = ticks.recv_blocking()? {
///         println!("{tick:?}");
///     }
///     Ok(())
/// }
///
/// let feed = Cores::start(Config::default())?.keep_connected(Dial::parse("feed:7000")?)?;
/// loop {
///     let end = subscribe(feed.next_link_blocking()?);
///     eprintln!("ticks are missed from here on: {end:?}");
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct Dialler {
    pub(super) id: DialId,
    pub(super) status: Arc<Watch<DialStatus>>,
    pub(super) core: CoreHandle,
    pub(super) threads: Arc<Threads>,
}

impl Dialler {
    /// The next link that is up. It has no channels, so open them again. It comes only once the one
    /// before it is over, so drop that if you are done with it.
    ///
    /// # Errors
    /// Only if the core has stopped. For a peer that cannot be reached, it waits: see
    /// [`last_error`](Self::last_error).
    pub async fn next_link(&self) -> Result<Link, Error> {
        let next = self.status.until(|status| match &status.stopped {
            Some(error) => Some(Err(error.clone())),
            None => status.link.take().map(Ok),
        });
        Ok(Link::new(next.await?, self.threads.clone()))
    }

    /// [`next_link`](Self::next_link), blocking the thread.
    pub fn next_link_blocking(&self) -> Result<Link, Error> {
        block_on(self.next_link())
    }

    /// Why the last link broke or could not be made, unless another has come up since.
    pub fn last_error(&self) -> Option<Error> {
        let look = self.status.until(|it| Some(Ok(it.last_error.clone())));
        block_on(look).unwrap_or_else(Some)
    }
}

impl Drop for Dialler {
    fn drop(&mut self) {
        let id = self.id;
        self.core.post(move |worker| worker.stop_dialling(id));
    }
}

impl fmt::Debug for Dialler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Dialler").field(&self.id).finish()
    }
}
