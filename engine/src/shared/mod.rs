//! What two processes share: memory that only its owner can write, and the socket where they meet.
//!
//! | file | job |
//! |---|---|
//! | `region` | a sealed `memfd`, mapped by its owner or by a peer |
//! | `ring` | messages in both directions |
//! | `sleep` | how a core that sleeps is sure to be woken |
//! | `socket` | the Unix socket, which passes descriptors and names the peer |
//!
//! Payloads that a peer reads in place are in `memory/heap.rs`.

mod region;
mod ring;
mod sleep;
mod socket;

pub(crate) use region::Region;
pub use ring::{Damage, Message, OwnRing, Rings};
pub use socket::{Credentials, UnixConnection, UnixListener};
