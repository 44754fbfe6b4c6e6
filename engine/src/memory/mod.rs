//! The arena, the views of its segments, and the pools that share it out.
//!
//! A segment is in exactly one place at a time:
//!
//! ```text
//!                reserve               take               last drop
//!  free list ───────────▶ core's cache ─────▶ referenced ───────────▶ return list
//!      ▲                    │      ▲                                       │
//!      └────── excess ──────┘      └──────────── next_returned ────────────┘
//! ```

mod appender;
mod arena;
mod free_list;
mod header;
mod heap;
mod index_queue;
mod ledger;
mod local_cache;
#[cfg(all(test, loom))]
mod loom;
mod mapping;
mod pool;
mod pools;
mod proxy;
mod return_list;
mod return_queue;
mod segment;
mod signals;
mod slice;
mod slot;
mod stripes;
mod threshold;
mod waiters;
mod weights;

pub use appender::{Appender, Follower};
pub use arena::{Arena, ArenaError};
pub use heap::{Heap, Loan, PeerHeap};
pub use ledger::Insufficient;
pub use pool::{PoolCounts, PoolId, Shortage};
pub use pools::Pools;
pub use segment::Segment;
pub(crate) use segment::prefetch;
pub use slice::Slice;
pub use slot::Slot;
pub use threshold::Need;
