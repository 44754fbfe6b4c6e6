//! Ringweir as its users see it.

mod records;
mod tls;
