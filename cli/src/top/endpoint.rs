//! Fetches a node's page of metrics, within a bounded time and size.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::time::{Duration, Instant};

use super::sample::Sample;
use crate::transfer::host_and_port;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Several times the largest page that a node makes.
const MAX_PAGE_BYTES: usize = 32 << 20;

/// A `host:port`.
#[derive(Clone)]
pub(super) struct Endpoint(String);

impl FromStr for Endpoint {
    type Err = &'static str;

    /// Also takes the URL that a node prints.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = text.trim().trim_start_matches("http://");
        let address = address.trim_end_matches('/').trim_end_matches("/metrics");
        host_and_port(address).map(Self)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Endpoint {
    pub(super) fn read(&self) -> io::Result<Sample> {
        let mut socket = self.connect()?;
        let at = Instant::now();
        // Version 1.0 has the body come whole, and end with the connection.
        let request = format!("GET /metrics HTTP/1.0\r\nHost: {self}\r\n\r\n");
        socket.write_all(request.as_bytes())?;
        let response = read_before(&mut socket, at + TIMEOUT)?;
        Sample::parse(&String::from_utf8_lossy(body(&response)?), at).map_err(io::Error::other)
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut connected = Err(io::Error::other("the host has no address"));
        for address in self.0.to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
        }
        connected
    }
}

fn read_before(socket: &mut TcpStream, deadline: Instant) -> io::Result<Vec<u8>> {
    let (mut response, mut piece) = (Vec::new(), [0; 16 << 10]);
    while response.len() <= MAX_PAGE_BYTES {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::Error::other(format!("no whole answer in {TIMEOUT:?}")));
        }
        socket.set_read_timeout(Some(left))?;
        match socket.read(&mut piece) {
            Ok(0) => return Ok(response),
            Ok(len) => response.extend_from_slice(&piece[..len]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other(format!(
        "the answer is over {} MiB",
        MAX_PAGE_BYTES >> 20
    )))
}

fn body(response: &[u8]) -> io::Result<&[u8]> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    match (head.parse(response), head.code) {
        (Ok(httparse::Status::Complete(len)), Some(200)) => Ok(&response[len..]),
        (Ok(httparse::Status::Complete(_)), Some(code)) => Err(io::Error::other(format!(
            "the answer has HTTP status {code}"
        ))),
        _ => Err(io::Error::other("the answer is not HTTP")),
    }
}
