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
use crate::Error;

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

impl MetricsServer {
    /// Serves what `metrics` returns at each scrape.
    pub(crate) fn bind(
        address: impl ToSocketAddrs,
        metrics: impl Fn() -> Metrics + Send + 'static,
    ) -> Result<MetricsServer, Error> {
        let render = move |format| series::page(&metrics()).encode(format);
        TcpListener::bind(address)
            .and_then(|listener| MetricsServer::start(listener, render))
            .map_err(|error| Error::host("serve metrics", error))
    }
}
