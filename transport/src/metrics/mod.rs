//! A node's figures, as a snapshot that any thread can take.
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
pub(crate) mod registry;
mod snapshot;

pub use counters::Counters;
pub use snapshot::{ChannelMetrics, Histogram, LinkMetrics, Metrics, PoolKind, PoolMetrics};
