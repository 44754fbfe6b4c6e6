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
    /// The core listens on its own address, unless it listens on that port or path already. A peer
    /// that dialled before the call is found, but its link has raised an `Accepted` by then.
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
        for link in self.links_before_mesh() {
            forming.adopt(self, link);
        }
        let outcome = forming.wait(self);
        match &outcome {
            Ok(mesh) => self.meshed.extend(&mesh.outgoing),
            Err(error) => forming.abandon(self, error),
        }
        forming.settle_events(self);
        outcome
    }

    /// The accepted links that no mesh has had, oldest first. A peer may have dialled before the
    /// call, and the user may have taken that link's `Accepted`.
    fn links_before_mesh(&mut self) -> Vec<LinkId> {
        let cx = &self.protocol.cx;
        self.meshed.retain(|link| cx.links.get(link.key).is_some());
        let mut links = Vec::from_iter(cx.links.accepted().map(|key| cx.link_id(key)));
        links.retain(|link| !self.meshed.contains(link));
        links.sort_by_key(|link| link.key.stamp);
        links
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
