//! A lying peer against a real core with live channels.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringweir::fuzzing::converse(bytes));
