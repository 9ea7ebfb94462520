//! What `gramlens eval` shows.

mod charts;
mod page;
mod tables;

pub use self::page::{html, riskiest};
pub use self::tables::for_terminal;
