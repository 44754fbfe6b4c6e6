//! The threads that run a node's cores, and the making of links.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Link;
use super::bell::Door;
use super::crossing::{LinkState, NodeNews};
use super::host::Host;
use super::wait::{block_on, parking};
use super::watch::Watch;
use crate::{Config, CoreIndex, Dial, Error, ErrorKind, Node};

/// How long the links get to close once no handle is left. A peer needs one round trip to learn
/// that what it sent has arrived.
const PARTING: Duration = Duration::from_secs(1);

/// A node whose cores run on threads of their own. Clones are the same node.
///
/// The threads run until [`shutdown`](Self::shutdown), or until this and every link, writer and
/// reader is dropped. The last drop gives the links up to a second to close, and joins the threads.
#[derive(Clone)]
pub struct Cores {
    threads: Arc<Threads>,
    /// The core that listens and connects.
    door: Arc<Door>,
}

/// Every handle keeps this alive, and no core's thread does.
pub(super) struct Threads {
    node: Node,
    news: Arc<Watch<NodeNews>>,
    doors: Vec<Arc<Door>>,
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    fn spawn(&mut self, index: usize) -> Result<(), Error> {
        let (node, news) = (self.node.clone(), self.news.clone());
        let (report, started) = mpsc::sync_channel(1);
        let run = move || match Host::new(&node, index, news) {
            Ok(host) => {
                drop(report.send(Ok(host.door())));
                host.run();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let failed = |cause: &dyn fmt::Display| Error::host("start a core's thread", cause);
        let thread = thread::Builder::new().name(format!("ringweir-{index}"));
        self.running
            .push(thread.spawn(run).map_err(|error| failed(&error))?);
        self.doors
            .push(parking(|| started.recv()).map_err(|_| failed(&"it panicked"))??);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for door in &self.doors {
            door.post(|host| host.stop(Some(PARTING)));
        }
        // Waking a task can drop it, and its handles, on a core's own thread.
        let current = thread::current().id();
        if self
            .running
            .iter()
            .all(|core| core.thread().id() != current)
        {
            // A panic has been reported to every handle already.
            self.running.drain(..).for_each(|core| drop(core.join()));
        }
    }
}

impl Cores {
    /// Makes a node, and starts a thread for each of its cores.
    ///
    /// # Errors
    /// As for [`Node::new`] and [`Node::core`].
    pub fn start(config: Config) -> Result<Cores, Error> {
        let mut threads = Threads {
            node: Node::new(config)?,
            news: Arc::default(),
            doors: Vec::new(),
            running: Vec::new(),
        };
        (0..threads.node.core_count()).try_for_each(|index| threads.spawn(index))?;
        Ok(Cores {
            door: threads.doors[0].clone(),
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
        let (index, cores) = (core.into(), self.threads.doors.len());
        let door = self.threads.doors.get(index.0).ok_or_else(|| {
            Error::usage(format!(
                "there is no core {index}: the node has {cores}. Set ringweir.cores for more"
            ))
        })?;
        Ok(Cores {
            threads: self.threads.clone(),
            door: door.clone(),
        })
    }

    /// Listens until the threads stop, and gives the address that was bound. Take the links from
    /// [`accept`](Self::accept). Looking up a host's name blocks.
    ///
    /// # Errors
    /// If the address cannot be resolved or bound.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<SocketAddr, Error> {
        let addresses: Vec<_> = address
            .to_socket_addrs()
            .map_err(|error| Error::host("resolve the address to listen on", error))?
            .collect();
        self.door.ask(move |host| host.listen(&addresses))
    }

    /// The next link that a peer made to any of the cores, over TCP or from within the node.
    ///
    /// # Errors
    /// If a core has stopped. A peer that fails its handshake is no error here.
    pub async fn accept(&self) -> Result<Link, Error> {
        let next = self.threads.news.until(|news| match &news.stopped {
            Some(error) => Some(Err(error.clone())),
            None => news.accepted.pop_front().map(Ok),
        });
        Ok(Link::new(next.await?, self.threads.clone()))
    }

    /// [`accept`](Self::accept), blocking the thread.
    pub fn accept_blocking(&self) -> Result<Link, Error> {
        block_on(self.accept())
    }

    /// Makes a link to a [`SocketAddr`], or to a host's name by way of [`Dial::resolve`]. The peer
    /// is dialled again, with backoff, until `ringweir.link.connect-timeout`.
    ///
    /// # Errors
    /// If the peer cannot be reached or turns the link down, or there is no room for another link.
    pub async fn connect(&self, peer: impl Into<Dial>) -> Result<Link, Error> {
        let peer = peer.into();
        let state = self.door.ask(|host| host.link(|core| core.connect(peer)))?;
        self.established(state).await
    }

    /// [`connect`](Self::connect), blocking the thread.
    pub fn connect_blocking(&self, peer: impl Into<Dial>) -> Result<Link, Error> {
        block_on(self.connect(peer))
    }

    /// Makes a link to a core of this node, with no socket and no copy. Its other end comes from
    /// [`accept`](Self::accept).
    ///
    /// # Errors
    /// If there is no such core, or no room for another link.
    pub fn connect_local(&self, core: impl Into<CoreIndex>) -> Result<Link, Error> {
        let far = core.into();
        let state = (self.door).ask(move |host| host.link(|core| core.connect_local(far)))?;
        block_on(self.established(state))
    }

    async fn established(&self, state: Arc<LinkState>) -> Result<Link, Error> {
        // Made first, so that dropping the future closes the link.
        let link = Link::new(state.clone(), self.threads.clone());
        let up = state.news.until(|news| match &news.outcome {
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
        let Threads { doors, news, .. } = &*self.threads;
        for door in doors {
            door.post(|host| host.stop(None));
        }
        news.until(|news| {
            (news.stopped_cores == doors.len()).then(|| news.loss.clone().map_or(Ok(()), Err))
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
            .field("on", &self.door.index.0)
            .finish()
    }
}
