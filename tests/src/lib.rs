//! What the black-box tests share. They use only Ringweir's public API, over real sockets.

mod pair;

pub use pair::{End, Pair, on_each_driver};
