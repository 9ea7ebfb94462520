//! A planted fault of each kind that the simulator claims to find, and controls that have none.

mod controls;
mod costs;
mod coverage;
mod host;
mod kernels;
mod observer;
mod streams;
mod traffic;
