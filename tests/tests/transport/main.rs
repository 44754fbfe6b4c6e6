//! Ringweir as its users see it.

mod records;
