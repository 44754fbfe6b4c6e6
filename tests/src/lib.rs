//! What the black-box tests share. They use only Ringweir's public API, over real sockets.

mod authority;
mod end;
mod facing;
pub mod mock;
mod pair;
pub mod process;
mod proxy;
mod rig;
mod traffic;

pub use authority::{Authority, Credentials};
pub use end::{End, Seen};
pub use facing::Facing;
pub use pair::{PATIENCE, Pair, SEGMENT, fixed_window, on_each_driver, on_each_link, settle};
pub use proxy::{Proxy, Tally, Way};
pub use rig::{Rig, assert_error};
pub use traffic::{Consumer, Producer, Traffic};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/concepts.md")]
struct Concepts;
