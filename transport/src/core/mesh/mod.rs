//! A link between every two of some nodes, in one call at each.
//!
//! Each node dials those before it in the list, and its label says who it is. `plan` has the
//! addresses and the labels, and `forming` follows the links until all are up.

mod forming;
mod plan;

use std::fmt::Display;
use std::time::Duration;

pub(crate) use self::forming::Forming;
pub(crate) use self::plan::MeshPlan;
use super::Core;
use crate::{Error, LinkId};

/// One node's links to all the nodes of a mesh, by their indices.
///
/// The two lists have the same link for each peer. At the node's own index they have the two ends
/// of a link to itself, so that it can treat its own share like any other.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mesh<L = LinkId> {
    /// The links to send on.
    pub outgoing: Vec<L>,
    /// The links to receive on.
    pub incoming: Vec<L>,
}

impl<L> Mesh<L> {
    pub(crate) fn map<M>(self, mut convert: impl FnMut(L) -> M) -> Mesh<M> {
        Mesh {
            outgoing: self.outgoing.into_iter().map(&mut convert).collect(),
            incoming: self.incoming.into_iter().map(&mut convert).collect(),
        }
    }
}

impl Core {
    /// Links this core, which is `addresses[index]`, to the cores at all the other addresses. Each
    /// makes the same call with its own index, in any order.
    ///
    /// It blocks, and polls the core meanwhile. The mesh's links raise no `Connected` or `Accepted`,
    /// and all other events are kept for you.
    ///
    /// The core listens on its own address, unless it listens on that port or path already. If it
    /// does, take no events between that and this call, or the peers' links will be missed.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # let mut core = ringweir::Node::new(ringweir::Config::default())?.core(0)?;
    /// let mesh = core.mesh(&["a:7000", "b:7000", "c:7000"], 1, Duration::from_secs(60))?;
    /// let output = core.partition(mesh.outgoing.iter().map(|link| (*link, "rows")))?;
    /// let input = core.gate(mesh.incoming.iter().map(|link| (*link, "rows")))?;
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Unreachable`](crate::ErrorKind::Unreachable) after `timeout`, which names each node that
    /// is missing. At once if an address is not valid or comes twice, if this core's cannot be
    /// bound, or if there is no room for a link. No link or listener is left behind.
    pub fn mesh(
        &mut self,
        addresses: &[impl Display],
        index: usize,
        timeout: Duration,
    ) -> Result<Mesh, Error> {
        let mut forming = Forming::start(self, MeshPlan::new(addresses, index, timeout)?)?;
        let outcome = forming.wait(self);
        if let Err(error) = &outcome {
            forming.abandon(self, error);
        }
        for link in forming.discarded() {
            self.protocol.cx.events.remove_link(*link);
        }
        outcome
    }
}

impl Forming {
    fn wait(&mut self, core: &mut Core) -> Result<Mesh, Error> {
        loop {
            while let Some(place) = self.next_event(core) {
                let event = core.protocol.cx.events.take(place);
                self.on_event(core, event);
            }
            if let Some(mesh) = self.advance(core)? {
                return Ok(mesh);
            }
            let has_work = |core: &Core| self.next_event(core).is_some();
            core.poll_unless(self.next_deadline(), has_work)?;
        }
    }

    /// The place in the queue of the oldest event that is the mesh's.
    fn next_event(&self, core: &Core) -> Option<usize> {
        (core.protocol.cx.events.iter()).position(|event| self.wants(core, event))
    }
}
