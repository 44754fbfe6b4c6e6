//! The memory and the I/O under Ringweir.
