//! Two network namespaces, joined only by a relay that limits, delays and drops their packets.
//!
//! The relay does between two TUN devices what `netem` would, which not every kernel has. It works
//! on IP packets, so TCP sees the round trip and the loss, as it would not through a proxy.

mod host;
mod queue;
mod relay;

pub use host::Host;
pub use queue::{Bottleneck, Shape};
pub use relay::Tunnel;
