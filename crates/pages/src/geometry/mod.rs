//! What `gramlens study geometry` shows.

mod charts;
mod page;
mod tables;

use gramlens_fit::geometry::ALL;
use gramlens_fit::geometry::figures::Figures;

pub use self::page::html;
pub use self::tables::{for_terminal, results, summary};

/// Draws the study's main chart as an SVG file: the AUROC by layer, before and after normalization.
pub fn svg(figures: &Figures) -> String {
    charts::normalization(figures, ALL).svg()
}
