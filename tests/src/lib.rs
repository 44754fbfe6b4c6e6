//! What the black-box tests share. They use only Ringweir's public API, over real sockets.

mod authority;
mod end;
pub mod mock;
mod mock_pair;
mod pair;
mod pollable;
pub mod process;
mod proxy;
mod traffic;

pub use authority::{Authority, Credentials};
pub use end::{End, Seen};
pub use mock_pair::MockPair;
pub use pair::{
    Pair, SEGMENT, TEST_TIMEOUT, fixed_window, ipc_address, is_carrier_chosen, listen_address,
    on_each_driver, on_each_link, settle,
};
pub use pollable::{Pollable, assert_error};
pub use proxy::{Proxy, ProxyStats, Way};
pub use traffic::{Consumer, Producer, Traffic};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/concepts.md")]
struct Concepts;

#[cfg(doctest)]
#[doc = include_str!("../../docs/links.md")]
struct Links;

#[cfg(doctest)]
#[doc = include_str!("../../docs/jobs/fan-out.md")]
struct FanOut;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rdma.md")]
struct Rdma;

#[cfg(doctest)]
#[doc = include_str!("../../docs/handles.md")]
struct Handles;

#[cfg(doctest)]
#[doc = include_str!("../../docs/jobs/rpc.md")]
struct Rpc;

#[cfg(doctest)]
#[doc = include_str!("../../docs/shared-memory.md")]
struct SharedMemory;
