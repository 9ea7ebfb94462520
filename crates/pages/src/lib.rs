//! The HTML pages, charts and tables in which `gramlens` shows its figures.
//!
//! [`evaluation`], [`geometry`] and [`probes`] each turn one command's figures into text, and
//! [`review`] lists answers for a reader to mark. They open no file and print nothing.
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it.

mod chart;
mod draw;
pub mod evaluation;
pub mod geometry;
mod page;
mod printable;
pub mod probes;
pub mod review;
mod table;

pub use page::{Card, Piece};
pub use printable::printable;
