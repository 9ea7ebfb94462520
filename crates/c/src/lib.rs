//! libgramlens, the C interface of gramlens. The comments of its public items become the header's.
//!
//! Every function has one contract, which the header states. A handle can be any value, because it
//! is only looked up. Any other pointer is null, or is valid for what its type and its count say.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]
#![allow(non_camel_case_types, reason = "these are the names in C")]
#![allow(clippy::missing_safety_doc, reason = "the contract above holds for every function")]

mod arguments;
mod engine;
mod error;
mod handles;
mod observer;
mod options;
mod result;
mod scheduler;
mod tensor;

use std::ffi::{c_char, c_void};

/// The version of this interface. Within one version, functions and constants are only added.
pub const GRAMLENS_ABI_VERSION: u32 = 1;

/// Gives the library's GRAMLENS_ABI_VERSION, to compare with the header's.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_abi_version() -> u32 {
    GRAMLENS_ABI_VERSION
}

/// Gives the release of gramlens, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Frees a handle of any kind, in any order. It returns false if that is no live handle, as NULL
/// is not.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_free(handle: *mut c_void) -> bool {
    std::panic::catch_unwind(|| handles::remove(handle.addr())).unwrap_or(true)
}
