//! The handle on a node whose cores run on their own threads. It makes links.

use std::fmt;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Context, Poll};

use super::shared::{LinkState, NodeStatus};
use super::threads::{CoreHandle, Threads};
use super::wait::block_on;
use super::{Dialler, EventLoop, Link, Publisher};
use crate::{Address, Config, CoreIndex, Dial, Error, ErrorKind, Node};

/// A node whose cores run on threads of their own. Clones are the same node.
///
/// The threads run until [`shutdown`](Self::shutdown), or until this and every link, writer and
/// reader is dropped. The last drop gives the links up to a second to close, and joins the threads.
#[derive(Clone)]
pub struct Cores {
    pub(super) threads: Arc<Threads>,
    /// The core that listens and connects.
    pub(super) core: CoreHandle,
}

impl Cores {
    /// Makes a node, and starts a thread for each of its cores.
    ///
    /// # Errors
    /// As for [`Node::new`] and [`Node::core`].
    pub fn start(config: Config) -> Result<Cores, Error> {
        Cores::new(config, false)
    }

    /// Like [`start`](Self::start), but the calling thread runs core 0, and is pinned if the
    /// configuration names a CPU for that core.
    ///
    /// A record that this thread sends or receives then needs no switch between threads. In return
    /// the core runs only while the thread polls the [`EventLoop`], or waits in a `_blocking` method.
    /// The handles work from other threads as usual.
    ///
    /// ```
    /// use ringweir::Config;
    /// use ringweir::handles::{Cores, Message};
    ///
    /// let (cores, _event_loop) = Cores::start_inline(Config::default())?;
    /// let (link, peer) = (cores.connect_local(0)?, cores.accept_blocking()?);
    /// let (mut writer, mut reader) = (link.writer("ticks")?, peer.reader("ticks")?);
    /// writer.send_blocking(b"tick")?;
    /// assert_eq!(reader.recv_blocking()?, Some(Message::Record("tick".into())));
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`start`](Self::start), or if this thread runs a core in this way already.
    pub fn start_inline(config: Config) -> Result<(Cores, EventLoop), Error> {
        let cores = Cores::new(config, true)?;
        let event_loop = EventLoop::new(cores.core.state.clone());
        Ok((cores, event_loop))
    }

    fn new(config: Config, inline: bool) -> Result<Cores, Error> {
        let threads = Threads::start(Node::new(config)?, inline)?;
        Ok(Cores {
            core: threads.cores[0].clone(),
            threads: Arc::new(threads),
        })
    }

    /// The node, for its metrics.
    pub fn node(&self) -> &Node {
        &self.threads.node
    }

    /// A clone that listens and connects on `core`. Without this, core 0 does.
    ///
    /// # Errors
    /// If there is no such core.
    pub fn on(&self, core: impl Into<CoreIndex>) -> Result<Cores, Error> {
        let (index, cores) = (core.into(), self.threads.cores.len());
        let core = self.threads.cores.get(index.0).ok_or_else(|| {
            Error::usage(format!(
                "there is no core {index}: the node has {cores}. Set ringweir.cores for more"
            ))
        })?;
        Ok(Cores {
            threads: self.threads.clone(),
            core: core.clone(),
        })
    }

    /// Listens, and returns the address that was bound. Take the links from
    /// [`accept`](Self::accept). Looking up a host's name blocks.
    ///
    /// # Errors
    /// If the address cannot be resolved or bound.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<SocketAddr, Error> {
        let addresses = Address::of_host(address, Address::Tcp)?;
        let bound = self
            .core
            .call(move |worker| worker.running_core()?.listen_on_any(&addresses))?;
        Ok(bound.into_socket_address())
    }

    /// Like [`listen`](Self::listen), for any carrier: `address` is `HOST:PORT`, `ipc://PATH` or
    /// `rdma://HOST:PORT`.
    ///
    /// # Errors
    /// If the address has none of those forms, or cannot be resolved or bound.
    pub fn listen_on(&self, address: &str) -> Result<Address, Error> {
        let addresses = Address::resolve(address)?;
        self.core
            .call(move |worker| worker.running_core()?.listen_on_any(&addresses))
    }

    /// Like [`listen`](Self::listen), on a socket that you made or inherited.
    ///
    /// # Errors
    /// As for [`Core::listen_with`](crate::Core::listen_with).
    pub fn listen_with(&self, listener: TcpListener) -> Result<SocketAddr, Error> {
        self.core
            .call(|worker| worker.running_core()?.listen_with(listener))
    }

    /// Closes the listener that returned `address`, as
    /// [`Core::stop_listening`](crate::Core::stop_listening) does. Its links go on.
    ///
    /// # Errors
    /// If this handle's core does not listen there.
    pub fn stop_listening(&self, address: impl Into<Address>) -> Result<(), Error> {
        let address = address.into();
        self.core
            .call(|worker| worker.running_core()?.stop_listening(address))
    }

    /// The next link that a peer made to any of the cores, over TCP or from within the node.
    ///
    /// # Errors
    /// If a core has stopped. A peer that fails its handshake is no error here.
    pub async fn accept(&self) -> Result<Link, Error> {
        let next = self.threads.status.until(NodeStatus::next_link).await?;
        Ok(Link::new(next, self.threads.clone()))
    }

    /// [`accept`](Self::accept), for a hand-written future. Only the last task to poll is woken.
    pub fn poll_accept(&self, context: &mut Context<'_>) -> Poll<Result<Link, Error>> {
        let next = self.threads.status.poll(context, NodeStatus::next_link);
        next.map_ok(|next| Link::new(next, self.threads.clone()))
    }

    /// [`accept`](Self::accept), blocking the thread.
    pub fn accept_blocking(&self) -> Result<Link, Error> {
        block_on(self.accept())
    }

    /// Makes a link to a [`SocketAddr`], or to a host's name by way of [`Dial::parse`]. The peer
    /// is dialled again, with backoff, until `ringweir.link.connect-timeout`.
    ///
    /// # Errors
    /// If the peer cannot be reached or turns the link down, or there is no room for another link.
    pub async fn connect(&self, peer: impl Into<Dial>) -> Result<Link, Error> {
        let peer = peer.into();
        let state = self
            .core
            .call(|worker| worker.link(|core| core.connect(peer)))?;
        self.established(state).await
    }

    /// [`connect`](Self::connect), blocking the thread.
    pub fn connect_blocking(&self, peer: impl Into<Dial>) -> Result<Link, Error> {
        block_on(self.connect(peer))
    }

    /// Keeps a link to `peer` up for as long as the [`Dialler`] lives. It does not wait.
    ///
    /// # Errors
    /// If the host refuses a socket, or there is no room for another link.
    pub fn keep_connected(&self, peer: impl Into<Dial>) -> Result<Dialler, Error> {
        let peer = peer.into();
        let (id, status) = self.core.call(|worker| worker.keep_connected(peer))?;
        Ok(Dialler {
            id,
            status,
            core: self.core.clone(),
            threads: self.threads.clone(),
        })
    }

    /// Makes a link to a core of this node, with no socket and no copy. Its other end comes from
    /// [`accept`](Self::accept).
    ///
    /// # Errors
    /// If there is no such core, or no room for another link.
    pub fn connect_local(&self, core: impl Into<CoreIndex>) -> Result<Link, Error> {
        let far = core.into();
        let state = (self.core).call(move |worker| worker.link(|core| core.connect_local(far)))?;
        block_on(self.established(state))
    }

    /// Makes a writer for many subscribers, whose links must be on the core that listens and connects.
    ///
    /// # Errors
    /// If the arena cannot promise it one segment.
    pub fn publisher(&self) -> Result<Publisher, Error> {
        Publisher::open(self.core.clone(), self.threads.clone())
    }

    async fn established(&self, state: Arc<LinkState>) -> Result<Link, Error> {
        // Made first, so that dropping the future closes the link.
        let link = Link::new(state.clone(), self.threads.clone());
        let up = state.status.until(|status| match &status.outcome {
            _ if state.peer.get().is_some() => Some(Ok(())),
            Some(Ok(())) => Some(Err(Error::new(
                ErrorKind::LinkClosed,
                "the link was closed before it was up",
            ))),
            outcome => outcome.clone(),
        });
        up.await.map(|()| link)
    }

    /// [`close`](Link::close)s every link, and then stops the threads. Readers keep what has
    /// arrived. Once polled, it goes on even if the future is dropped.
    ///
    /// # Errors
    /// If a core had failed, or a link did not deliver all that was sent on it.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let Threads { cores, status, .. } = &*self.threads;
        for core in cores {
            core.post(|worker| worker.stop(None));
        }
        status
            .until(|status| {
                (status.stopped_cores == cores.len())
                    .then(|| status.loss.clone().map_or(Ok(()), Err))
            })
            .await
    }

    /// [`shutdown`](Self::shutdown), blocking the thread.
    pub fn shutdown_blocking(&self) -> Result<(), Error> {
        block_on(self.shutdown())
    }
}

impl fmt::Debug for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cores")
            .field("node", self.node())
            .field("on", &self.core.state.index.0)
            .finish()
    }
}
