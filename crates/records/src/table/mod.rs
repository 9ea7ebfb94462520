//! Tables as records, and records as tables.

mod cells;
mod delimited;
mod dialect;
mod escape;
mod header;
mod parquet;
mod rows;
mod write;

pub(crate) use self::delimited::Delimited;
pub(crate) use self::dialect::Dialect;
pub(crate) use self::parquet::Parquet;
pub use self::write::TableFormat;
