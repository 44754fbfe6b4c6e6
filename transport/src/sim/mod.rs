//! Whole nodes on one thread, over a fake network and in virtual time.
//!
//! Only the I/O is fake: the cores, their protocol and their pools are the real ones. All chance
//! comes from one seed, so a run replays exactly.
//!
//! | file | job |
//! |---|---|
//! | `world` | the nodes, and the rule by which their cores take turns |
//! | `network` | the clock, the listeners, and the operations on each socket |
//! | `stream` | one direction of one connection: its delay, its buffer and its end |
//! | `fabric` | RDMA's queue pairs |
//! | `port` | one core's view of the network, as an `Io` |
//! | `stories` | each mechanism of flow control, shown at work |
//! | `random` | the randomised simulation |
//! | `findings` | a story for each fault that it has found |
//! | `hostile` | what the fuzz targets run |

// The fuzz targets use only a part.
#![cfg_attr(not(test), allow(dead_code, unused_imports))]

mod fabric;
#[cfg(test)]
mod findings;
pub mod hostile;
mod network;
mod port;
#[cfg(test)]
mod random;
mod rng;
#[cfg(test)]
mod stories;
mod stream;
#[cfg(test)]
mod tests;
mod world;

pub(crate) use self::fabric::Fault;
pub(crate) use self::network::{Mishap, Way};
pub(crate) use self::rng::Rng;
pub(crate) use self::stream::Path;
pub(crate) use self::world::{CoreId, Link, World};
