//! TCP sockets with the options that every backend gets.

use std::io;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use crate::trial::{TIMEOUT, Trial};

pub const CUBIC: &str = "cubic";

/// Only root may choose an algorithm outside `net.ipv4.tcp_allowed_congestion_control`.
pub fn may_use_cubic() -> bool {
    Socket::new(Domain::IPV4, Type::STREAM, None)
        .and_then(|socket| socket.set_tcp_congestion(CUBIC.as_bytes()))
        .is_ok()
}

/// Opens the trial's connections, in order.
pub fn connect(trial: &Trial, server: SocketAddr) -> Result<Vec<TcpStream>> {
    let connect_one = |_| {
        let socket = with_options(trial, server)?;
        socket.connect_timeout(&server.into(), TIMEOUT)?;
        Ok(socket.into())
    };
    (0..trial.links())
        .map(connect_one)
        .collect::<io::Result<_>>()
        .with_context(|| format!("cannot connect to {server}"))
}

/// Listens on a free port, announces it, and accepts the trial's connections, in order.
pub fn accept(
    trial: &Trial,
    ip: IpAddr,
    announce: impl FnOnce(u16) -> Result<()>,
) -> Result<Vec<TcpStream>> {
    let address = SocketAddr::new(ip, 0);
    let listener = with_options(trial, address)?;
    listener.bind(&address.into())?;
    listener.listen(i32::MAX)?;
    listener.set_read_timeout(Some(TIMEOUT))?;
    let bound = listener.local_addr()?.as_socket();
    announce(bound.context("the listener has no port")?.port())?;
    // `accept` must retry `EINTR`, which closing a ring causes. The standard library's does.
    let listener = TcpListener::from(listener);
    let accept_one = |_| Ok(listener.accept()?.0);
    (0..trial.links())
        .map(accept_one)
        .collect::<io::Result<_>>()
        .context("the client did not connect")
}

/// The options are set before the handshake, and an accepted socket inherits them.
fn with_options(trial: &Trial, address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    if trial.cubic {
        socket.set_tcp_congestion(CUBIC.as_bytes())?;
    }
    Ok(socket)
}

/// Turns `EAGAIN` and `EINTR` into `None`.
pub fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => Ok(None),
        Err(error) => Err(error),
    }
}
