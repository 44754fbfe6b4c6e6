//! Making and ending links, and turning down what a peer declares on them.

use std::net::SocketAddr;

use super::Core;
use crate::connection::Connections;
use crate::connection::UNRESOLVED;
use crate::protocol::Peer;
use crate::protocol::Protocol;
use crate::wire::frame::Ending;
use crate::{
    CarrierKind, CoreIndex, Dial, Direction, Error, ErrorKind, LinkId, PeerIdentity, PeerProcess,
};

impl Core {
    /// Starts a link to a [`SocketAddr`], or to a host's name by way of [`Dial::parse`]. Channels
    /// can be declared and written at once.
    ///
    /// The peer is dialled again, with backoff, until `ringweir.link.connect-timeout`.
    /// [`Event::Connected`](crate::Event::Connected) or [`Event::Closed`](crate::Event::Closed)
    /// says how that went.
    ///
    /// # Errors
    /// If the host refuses a socket, or the core or the arena has no room for another link.
    pub fn connect(&mut self, peer: impl Into<Dial>) -> Result<LinkId, Error> {
        self.refresh();
        dial(&mut self.connections, &mut self.protocol, peer.into())
    }

    /// Starts a link to a core of this node, or to this core itself. It hands segments over with no
    /// socket and no copy, under the same credit.
    ///
    /// # Errors
    /// If there is no such core, or no room for another link.
    pub fn connect_local(&mut self, core: impl Into<CoreIndex>) -> Result<LinkId, Error> {
        self.refresh();
        let link = self
            .connections
            .connect_local(&mut self.protocol, core.into())?;
        Ok(self.protocol().cx.link_id(link))
    }

    /// Closes a link once all that both ends have queued is delivered.
    ///
    /// A channel that was not finished ends with an error, behind its records.
    /// [`Event::Closed`](crate::Event::Closed) says whether everything arrived. A link that is
    /// over already is left alone. The close waits, up to `ringweir.link.close-timeout`, for the
    /// peer to take or refuse each channel that it was offered.
    ///
    /// # Errors
    /// If the link is another core's.
    pub fn close(&mut self, link: LinkId) -> Result<(), Error> {
        self.protocol.cx.check_core(link.core)?;
        self.dropped.drain_partitions(&mut self.protocol);
        let protocol = self.refresh();
        if protocol.cx.links.peer(link.key).is_some() {
            protocol.close_link(link.key);
        }
        Ok(())
    }

    /// Breaks a link at once, and tells the peer `reason`. What was queued is lost.
    ///
    /// # Errors
    /// If the link is another core's.
    pub fn abort_link(&mut self, link: LinkId, reason: &str) -> Result<(), Error> {
        let protocol = self.refresh();
        protocol.cx.check_core(link.core)?;
        protocol.fail_link(link.key, Error::new(ErrorKind::Aborted, reason));
        Ok(())
    }

    /// Turns down the channel of an [`Event::Offered`](crate::Event::Offered). Does nothing if it is
    /// no longer on offer.
    ///
    /// # Errors
    /// If the link is another core's.
    pub fn refuse_offer(&mut self, link: LinkId, name: &str) -> Result<(), Error> {
        self.refuse(link, Direction::In, name)
    }

    /// Turns down the channel of an [`Event::Requested`](crate::Event::Requested). Does nothing if
    /// it is no longer asked for.
    ///
    /// # Errors
    /// If the link is another core's.
    pub fn refuse_request(&mut self, link: LinkId, name: &str) -> Result<(), Error> {
        self.refuse(link, Direction::Out, name)
    }

    fn refuse(&mut self, link: LinkId, end: Direction, name: &str) -> Result<(), Error> {
        let protocol = self.protocol();
        protocol.cx.check_core(link.core)?;
        if protocol.cx.links.peer(link.key).is_some() {
            protocol
                .cx
                .links
                .decline(link.key, end, name, Ending::Refused);
        }
        Ok(())
    }

    /// What the dialler of a live link gave to [`Dial::label`], at either end.
    pub fn link_label(&self, link: LinkId) -> Option<&str> {
        self.protocol.cx.links.label(link.key)
    }

    /// What carries a live link.
    pub fn link_carrier(&self, link: LinkId) -> Option<CarrierKind> {
        self.protocol.cx.links.carrier(link.key)
    }

    /// The far end of a live link that goes over TCP. A link made with [`Dial::parse`] has none
    /// until it connects.
    pub fn peer_address(&self, link: LinkId) -> Option<SocketAddr> {
        match self.protocol.cx.links.peer(link.key)? {
            Peer::Remote(address) if address != UNRESOLVED => Some(address),
            _ => None,
        }
    }

    /// The far end of a live link within the node.
    pub fn peer_core(&self, link: LinkId) -> Option<CoreIndex> {
        if let Peer::Local(core) = self.protocol.cx.links.peer(link.key)? {
            Some(core)
        } else {
            None
        }
    }

    /// The far end of a link over shared memory, while that is up.
    pub fn peer_process(&self, link: LinkId) -> Option<PeerProcess> {
        self.connections.peer_process(link.key)
    }

    /// Who the far end of a live link has proved to be, under TLS. It stays the same when the link
    /// resumes.
    pub fn peer_identity(&self, link: LinkId) -> Option<&PeerIdentity> {
        self.connections.peer_identity(link.key)
    }
}

pub(super) fn dial(
    connections: &mut Connections,
    protocol: &mut Protocol,
    peer: Dial,
) -> Result<LinkId, Error> {
    let label = peer.label;
    let link = connections.dial(protocol, peer)?;
    protocol.on_dialled(link, label);
    Ok(protocol.cx.link_id(link))
}
