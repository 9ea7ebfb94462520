//! The CUDA backend.

mod runtime;
mod wrappers;
