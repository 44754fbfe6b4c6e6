//! Any bytes against the decoders of hellos, heads and frames.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringweir::fuzzing::decode(bytes));
