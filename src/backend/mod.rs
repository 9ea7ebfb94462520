//! The devices that a pass can run on.

mod cuda;
