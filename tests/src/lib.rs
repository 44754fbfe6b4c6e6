//! What the black-box tests share. They use only Ringweir's public API, over real sockets.

mod authority;
mod end;
mod pair;
mod proxy;

pub use authority::{Authority, Credentials};
pub use end::{End, Seen};
pub use pair::{PATIENCE, Pair, SEGMENT, fixed_window, on_each_driver, on_each_link, settle};
pub use proxy::{Proxy, Tally, Way};
