//! A node's figures, as a snapshot that any thread can take.
//!
//! With the cargo feature `prometheus`, `Node::serve_metrics` serves them over HTTP.
//!
//! ```
//! # fn main() -> Result<(), ringweir::Error> {
//! let node = ringweir::Node::new(ringweir::Config::default())?;
//! let metrics = node.metrics();
//! assert_eq!(metrics.segments_free, metrics.segments);
//! # Ok(()) }
//! ```

pub(crate) mod cells;
pub(crate) mod counters;
mod histogram;
#[cfg(feature = "prometheus")]
mod prometheus;
pub(crate) mod registry;
mod snapshot;
mod traffic;

pub use cells::PoolKind;
pub use counters::Counters;
pub use histogram::Histogram;
#[cfg(feature = "prometheus")]
pub use prometheus::MetricsServer;
pub use snapshot::{ChannelMetrics, LinkMetrics, Metrics, PoolMetrics};
pub use traffic::Traffic;
