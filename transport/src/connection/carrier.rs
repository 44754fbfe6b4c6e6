//! The seam between the protocol and whatever moves a link's batches.
//!
//! A carrier adds a link to the protocol, says when it is up or down, takes its batches and
//! delivers the peer's. Credit, acknowledgements and every other rule stay in the protocol.

use crate::io::Io;
use crate::protocol::Protocol;
use crate::store::Key;

/// What a carrier borrows from its core for one call.
pub(super) struct Env<'a> {
    pub(super) io: &'a mut dyn Io,
    pub(super) protocol: &'a mut Protocol,
}

impl<'a> Env<'a> {
    #[inline(always)]
    pub(super) fn new(io: &'a mut dyn Io, protocol: &'a mut Protocol) -> Env<'a> {
        Env { io, protocol }
    }
}

/// One core's links of one kind. Each call does nothing if `link` is another carrier's.
pub(super) trait Carrier {
    /// Starts what the link has to send.
    fn transmit(&mut self, env: &mut Env, link: Key);

    /// The peer has missed the heartbeat timeout. Only links that have a heartbeat get this.
    fn on_silence(&mut self, _env: &mut Env, _link: Key) {}

    /// The link is over. Delivers `fail_frame` if there is one and the peer can be reached, and
    /// releases all that the link holds.
    fn hang_up(&mut self, env: &mut Env, link: Key, fail_frame: Option<&[u8]>);
}
