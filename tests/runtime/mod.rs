//! How the CUDA runtime treats the process that it is in, and what it checks for itself.

mod arguments;
mod context;
mod libraries;
