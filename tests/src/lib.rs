//! What the black-box tests share. They use only Ringweir's public API, over real sockets.

mod pair;
mod proxy;

pub use pair::{End, Pair, on_each_driver};
pub use proxy::{Proxy, Tally, Way};
