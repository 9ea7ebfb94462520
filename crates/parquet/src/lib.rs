//! Reads the values in a Parquet file as JSON, and writes JSON values to one.
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it. It stands
//! apart from the records so that the generic code of the `parquet` crate need not be optimised.

mod json;
mod kind;
mod read;
mod write;

pub use kind::Kind;
pub use read::Reader;
pub use write::Writer;
