//! What `gramlens study probes` shows.

mod page;
mod tables;

pub use self::page::html;
pub use self::tables::{csv, for_terminal};
