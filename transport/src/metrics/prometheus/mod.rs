//! The figures as Prometheus scrapes them.
//!
//! `selection` bounds the series, `series` names them, `page` encodes them, `http` answers one
//! request, and `server` keeps the connections.

mod http;
mod page;
mod selection;
mod series;
mod server;

use std::net::{TcpListener, ToSocketAddrs};

pub use server::MetricsServer;

use self::page::Format;
use super::Metrics;
use crate::{Error, Node};

impl Metrics {
    /// The figures as a page of OpenMetrics text, for a program that has an HTTP server of its own.
    /// Needs the cargo feature `prometheus`.
    ///
    /// At most 256 channels, 64 links and 64 pools have series of their own, stalled ones first.
    /// The node's series count them all.
    ///
    /// ```
    /// let node = ringweir::Node::new(ringweir::Config::default())?;
    /// let page = node.metrics().to_openmetrics();
    /// assert!(page.contains("\nringweir_arena_segments 2048\n"));
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    pub fn to_openmetrics(&self) -> String {
        series::page(self).encode(Format::OpenMetrics)
    }
}

impl Node {
    /// Serves [`Metrics::to_openmetrics`] at `/metrics`, until the server is dropped. Needs the
    /// cargo feature `prometheus`.
    ///
    /// The server has one thread, which runs on the calling thread's CPUs: start it before
    /// [`Node::core`] pins that thread. It has no TLS and asks for no password, and the page shows
    /// channel names and peers' addresses.
    ///
    /// ```
    /// let node = ringweir::Node::new(ringweir::Config::default())?;
    /// let server = node.serve_metrics("127.0.0.1:0")?;
    /// println!("http://{}/metrics", server.local_address());
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the address cannot be resolved or bound, or the host refuses a thread.
    pub fn serve_metrics(&self, address: impl ToSocketAddrs) -> Result<MetricsServer, Error> {
        let node = self.clone();
        let render = move |format| series::page(&node.metrics()).encode(format);
        TcpListener::bind(address)
            .and_then(|listener| MetricsServer::start(listener, render))
            .map_err(|error| Error::host("serve metrics", error))
    }
}
