//! A lying process that shares memory with a real core, and changes it while the core reads.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringweir::fuzzing::share_memory(bytes));
