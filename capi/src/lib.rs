//! Ringweir's own-the-loop API, for C.
//!
//! Every public item has the name that C sees, and its comment goes into `include/ringweir.h`.
//!
//! # Safety
//!
//! All `unsafe` functions have the same contract, which the header states once: a pointer is null,
//! or valid for the length that comes with it, or up to its NUL.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

// The header lists the functions in this order.
mod status;

mod config;
mod node;

mod core;
mod event;
mod link;
mod link_info;

mod partition;
mod write;

mod gate;
mod read;

mod handle;
mod pointer;
mod registry;

/// The library's version, such as "0.1.0". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
