//! The HTML pages and the charts that `gramlens` writes for people.
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it.

mod chart;
mod draw;
mod page;

pub use chart::{Chart, Line};
pub use page::{Card, Cell, Page, Piece};
