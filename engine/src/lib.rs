#![doc = include_str!("../README.md")]

pub mod host;
mod mailbox;
mod memory;
mod process;
mod reactor;
mod sync;
mod timers;
mod waker;

pub use mailbox::Mailbox;
pub use memory::{
    Appender, Arena, ArenaError, Follower, Insufficient, Need, PoolCounts, PoolId, Pools, Segment,
    Shortage, Slice, Slot,
};
pub use process::Process;
pub use reactor::{
    Completion, Driver, DriverError, IoCounts, Mode, Reactor, ReactorOptions, SocketId, Watcher,
    ZeroCopy,
};
pub use timers::Timers;
pub use waker::Waker;
