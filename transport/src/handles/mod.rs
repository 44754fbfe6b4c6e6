//! Lets the node run its cores, and returns handles that any thread or async runtime can use.
//!
//! [`Cores`] starts the threads and makes [`Link`]s. On a link, each side opens its end of a channel
//! by name: a [`Writer`] or a [`Reader`].
//!
//! ```
//! use ringweir::Config;
//! use ringweir::handles::{Cores, Message};
//!
//! let server = Cores::start(Config::default())?;
//! let address = server.listen("127.0.0.1:0")?;
//! let consumer = std::thread::spawn(move || {
//!     let mut orders = server.accept_blocking()?.reader("orders")?;
//!     while let Some(message) = orders.recv_blocking()? {
//!         assert_eq!(message, Message::Record("buy 100".into()));
//!     }
//!     Ok::<(), ringweir::Error>(())
//! });
//!
//! let client = Cores::start(Config::default())?;
//! let mut orders = client.connect_blocking(address)?.writer("orders")?;
//! orders.send_blocking(b"buy 100")?;
//! orders.finish_blocking()?;
//! # consumer.join().unwrap()?;
//! # Ok::<(), ringweir::Error>(())
//! ```
//!
//! A method that may wait for the peer is `async`, and has a twin that ends in `_blocking`. Most
//! that move records have a third form, which starts with `try_` and never waits, and a `poll_` form.
//! [`block_on_timeout`] limits the wait of any of them. Every future may
//! be dropped at any time: a record is then either sent whole or not at all, and none is lost on
//! its way to a reader.

mod batch;
mod cores;
mod dialler;
mod duplex;
mod event_loop;
mod fork;
mod gather;
mod inline;
mod link;
mod losses;
mod mesh;
mod notifier;
mod offer;
mod publisher;
mod queue;
mod reader;
mod shared;
mod stream;
mod threads;
#[cfg(feature = "tokio")]
mod tokio_io;
mod wait;
mod watch;
mod worker;
mod writer;

pub use self::batch::Batch;
pub use self::cores::Cores;
pub use self::dialler::Dialler;
pub use self::duplex::Duplex;
pub use self::event_loop::EventLoop;
pub use self::link::Link;
pub use self::offer::Offer;
pub use self::publisher::{Publisher, Subscribers};
pub use self::reader::{Message, Reader};
pub use self::wait::{TryError, block_on_timeout};
pub use self::writer::Writer;
