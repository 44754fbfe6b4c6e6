//! A mesh, through the handles.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use super::threads::CoreHandle;
use super::wait::block_on;
use super::worker::MeshOutcome;
use super::{Cores, Link};
use crate::core::MeshPlan;
use crate::{Error, Mesh};

/// Ends the mesh if its future is dropped.
struct Waiting<'a> {
    core: &'a CoreHandle,
    outcome: MeshOutcome,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let outcome = self.outcome.clone();
        self.core.post(move |worker| worker.leave_mesh(&outcome));
    }
}

impl Cores {
    /// Links this node, which is `addresses[index]`, to the nodes at all the other addresses. Each
    /// makes the same call, or [`Core::mesh`](crate::Core::mesh), with its own index, in any order.
    ///
    /// It listens on its own address, unless the core listens on that port or path already. Looking
    /// up that address blocks. The mesh's links do not come from [`accept`](Self::accept).
    ///
    /// # Errors
    /// As for [`Core::mesh`](crate::Core::mesh), or if the core is forming another mesh.
    pub async fn mesh(
        &self,
        addresses: &[impl Display],
        index: usize,
        timeout: Duration,
    ) -> Result<Mesh<Link>, Error> {
        let plan = MeshPlan::new(addresses, index, timeout)?;
        let waiting = Waiting {
            outcome: self.core.call(|worker| worker.start_mesh(plan))?,
            core: &self.core,
        };
        let mesh = waiting.outcome.until(Option::take).await?;
        // A link is in both lists as clones of one handle, since its last handle closes it.
        let mut links = HashMap::new();
        Ok(mesh.map(|state| {
            let entry = links.entry(state.id);
            (entry.or_insert_with(|| Link::new(state, self.threads.clone()))).clone()
        }))
    }

    /// [`mesh`](Self::mesh), blocking the thread.
    pub fn mesh_blocking(
        &self,
        addresses: &[impl Display],
        index: usize,
        timeout: Duration,
    ) -> Result<Mesh<Link>, Error> {
        block_on(self.mesh(addresses, index, timeout))
    }
}
