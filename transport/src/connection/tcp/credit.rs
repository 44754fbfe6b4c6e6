//! Credit that a connection over RDMA writes beside its batches, and that its peer has written.

use ringweir_engine::SocketId;

use crate::connection::carrier::Env;
use crate::store::Key;

/// Gives the link's grants to the socket's next send. Returns whether there were any.
#[inline(never)]
pub(super) fn add_grants(env: &mut Env, link: Key, socket: SocketId) -> bool {
    let grants = env.protocol.grants_to_write(link);
    grants.map(|it| env.io.add_grants(socket, it)).is_some()
}

#[cfg(any(test, fuzzing, feature = "rdma"))]
impl super::TcpLinks {
    /// A grant of a connection that is lost is dropped, since the next one repeats it.
    pub(super) fn on_granted(
        &mut self,
        env: &mut Env,
        socket: SocketId,
        id: u32,
        grant: crate::wire::frame::Grant,
    ) {
        if let Some(&super::Owner::Session(link)) = self.owners.get(&socket)
            && self.session(link).is_up()
            && let Err(error) = env.protocol.on_written_grant(link, id, grant)
        {
            env.protocol.fail_link(link, error);
        }
    }
}
