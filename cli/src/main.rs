//! The `ringweir` command.

fn main() {}
