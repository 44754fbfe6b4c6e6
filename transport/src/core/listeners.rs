//! Starting and stopping a core's listeners.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use super::Core;
use crate::{Address, Error};

impl Core {
    /// Accepts links for all of the node's cores, and returns the address that was bound.
    ///
    /// A peer that asks for another core is handed to it. Each link starts with
    /// [`Event::Accepted`](crate::Event::Accepted) on the core that gets it.
    ///
    /// # Errors
    /// If the address cannot be resolved or bound.
    pub fn listen(&mut self, address: impl ToSocketAddrs) -> Result<SocketAddr, Error> {
        let bound = self.listen_on_any(&Address::of_host(address, Address::Tcp)?)?;
        Ok(bound.into_socket_address())
    }

    /// Like [`listen`](Self::listen), for any carrier: `address` is `HOST:PORT`, `ipc://PATH` or
    /// `rdma://HOST:PORT`.
    ///
    /// # Errors
    /// If the address has none of those forms, or cannot be resolved or bound.
    pub fn listen_on(&mut self, address: &str) -> Result<Address, Error> {
        self.listen_on_any(&Address::resolve(address)?)
    }

    pub(crate) fn listen_on_any(&mut self, addresses: &[Address]) -> Result<Address, Error> {
        let mut failure = Error::usage("cannot listen: the host has no address");
        for address in addresses {
            match self.connections.listen(&mut self.protocol, address) {
                Ok(bound) => {
                    self.listeners.push(bound.clone());
                    return Ok(bound);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Like [`listen`](Self::listen), on a socket that you made or inherited, as from systemd.
    ///
    /// Its connections get the node's `ringweir.socket.*` options. The socket is made non-blocking,
    /// and is closed but never shut down, so another process may go on with a copy of it.
    ///
    /// # Errors
    /// If it is no TCP socket that listens, or this core listens on its address already.
    pub fn listen_with(&mut self, listener: TcpListener) -> Result<SocketAddr, Error> {
        self.protocol.cx.check_process()?;
        let bound = self.connections.io.listen_with(listener);
        let bound = bound.map_err(|error| Error::host("listen on the given socket", error))?;
        self.listeners.push(bound.into());
        Ok(bound)
    }

    /// Closes the listener that returned `address`, which is then free.
    ///
    /// Its links go on, but cannot resume after a reset unless a core of this node listens there
    /// again. A connection that was accepted just before may still become a link.
    ///
    /// # Errors
    /// If this core does not listen there.
    pub fn stop_listening(&mut self, address: impl Into<Address>) -> Result<(), Error> {
        self.protocol.cx.check_process()?;
        let address = address.into();
        let place = self.listeners.iter().position(|bound| *bound == address);
        let place = place.ok_or_else(|| {
            Error::usage(format!(
                "core {} does not listen on {address}. Give the address that `listen` returned",
                self.index()
            ))
        })?;
        self.connections
            .stop_listening(&self.listeners.remove(place));
        Ok(())
    }
}
