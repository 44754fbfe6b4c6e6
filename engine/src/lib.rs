#![doc = include_str!("../README.md")]

pub mod host;
mod mailbox;
mod memory;
mod process;
mod reactor;
mod shared;
mod sync;
mod timers;
pub mod verbs;
mod waker;

pub use mailbox::Mailbox;
pub use memory::{
    Appender, Arena, ArenaError, Follower, Heap, Insufficient, Loan, Need, PeerHeap, PoolCounts,
    PoolId, Pools, Segment, Shortage, Slice, Slot,
};
pub use process::Process;
pub use reactor::{
    Completion, Driver, DriverError, IoCounts, Mode, Reactor, ReactorOptions, SocketId, Watcher,
    ZeroCopy,
};
pub use shared::{Credentials, Damage, Message, OwnRing, Rings, UnixConnection, UnixListener};
pub use timers::Timers;
pub use waker::Waker;
