//! Thousands of channels over one connection, in fixed memory: by TCP, shared memory or RDMA.
//!
//! A credit is a free buffer at the receiver, so a stalled consumer stops only its own channel.
//!
//! A [`Node`] owns the memory. Each of its [`Core`]s belongs to one thread and does its I/O in
//! [`Core::poll`]. A core writes channels through a [`Partition`] and reads them through a [`Gate`].
//!
//! ```
//! use ringweir::{Config, Event, Item, Node, Wait};
//!
//! let node = Node::new(Config::default())?;
//! let mut core = node.core(0)?;
//! let address = core.listen("127.0.0.1:0")?;
//! let link = core.connect(address)?;
//!
//! let orders = core.partition([(link, "orders")])?;
//! core.send(&orders, b"buy 100")?;
//!
//! let mut gate = core.empty_gate()?;
//! loop {
//!     core.poll(Wait::Adaptive)?;
//!     while let Some(event) = core.next_event() {
//!         if let Event::Offered { link, name, .. } = event {
//!             gate.join(&mut core, link, name)?;
//!         }
//!     }
//!     if let Some(Item::Record(record)) = gate.read(&mut core)? {
//!         assert_eq!(&record[..], b"buy 100");
//!         break;
//!     }
//! }
//! # Ok::<(), ringweir::Error>(())
//! ```
//!
//! If you would rather not own the loop, [`handles`] runs the cores and gives `Send` writers and
//! readers, blocking or `async`. [`Partition::set_skip_laggards`] shows a fan-out with a slow
//! subscriber.
//!
//! # Words
//!
//! | word | meaning |
//! |---|---|
//! | arena | a node's one mapping, made at the start. It never grows. [`Plan`] sizes it. |
//! | segment | one of the equal parts of the arena: 32 KiB by default |
//! | link | a connection between two cores, which outlives a TCP reset |
//! | channel | a named, ordered, one-way stream of records on a link. Either end of a link can send. |
//! | credit | the right to fill one free segment that the receiver has set aside for a channel |
//! | partition | a writer over some channels, with one pool of segments |
//! | gate | a reader over some channels, with one pool of segments |
//!
//! A dotted name such as `ringweir.limits.record-size` is the key of a setting in [`Config`].
//!
//! # Cargo features
//!
//! All are off by default.
//!
//! | feature | adds |
//! |---|---|
//! | `tls` | mutual TLS on every TCP link: `Tls` and `Config::tls` |
//! | `rdma` | links over RDMA, at addresses of the form `rdma://HOST:PORT` |
//! | `yaml` | Flink-style configuration files: `Config::from_yaml` |
//! | `prometheus` | OpenMetrics text and its server: `Node::serve_metrics` |
//! | `tokio` | `TokioCore`, which drives a core in a tokio task, and tokio's `AsyncRead` and `AsyncWrite` for the [`handles`] |
//!
//! # Stability
//!
//! A program written against this API keeps working in later releases. They may add items, and
//! variants and fields to what is marked `#[non_exhaustive]`. The text of errors and of `Debug` may
//! change: go by [`Error::kind`].
//!
//! The API names types and traits of `bytes` 1, `futures-core` and `futures-sink` 0.3, and with its
//! feature `tokio` 1. It needs Linux and Rust 1.95.

#![forbid(unsafe_code)]

mod config;
mod connection;
mod core;
mod driver_mode;
mod error;
mod event;
#[cfg(test)]
mod flink_answers;
pub mod handles;
mod ids;
mod io;
pub mod metrics;
mod node;
mod plan;
mod policy;
mod protocol;
#[cfg(any(test, fuzzing))]
mod sim;
mod store;
mod time;
#[cfg(feature = "tokio")]
mod tokio_core;
#[cfg(test)]
mod trace;
mod wire;

pub use ringweir_engine::Slot;

#[cfg(feature = "tls")]
pub use self::config::Tls;
pub use self::config::{
    Config, ConfigError, ConfigWarning, Cpu, DriverChoice, TotalMemory, ZeroCopy,
};
pub use self::connection::{Address, CarrierKind, Dial, PeerProcess};
pub use self::core::{
    Buffer, Chunk, Core, CoreWaker, Gate, Item, LargeRecord, Mesh, OwnedRecord, Partition, Record,
    Route, Unsent, Wait,
};
pub use self::driver_mode::DriverMode;
pub use self::error::{Error, ErrorKind, Refused};
pub use self::event::{ChannelEvent, Direction, Event, StallCause, UserEvent};
pub use self::ids::{CoreIndex, DialId, GateId, InChannel, LinkId, OutChannel, PartitionId};
pub use self::io::PeerIdentity;
pub use self::node::Node;
pub use self::plan::Plan;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use self::sim::hostile as fuzzing;
#[cfg(feature = "tokio")]
pub use self::tokio_core::TokioCore;
