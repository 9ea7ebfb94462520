//! The plain data that describes a probe: its network, the tokens that it reads, and how its logit
//! becomes a risk.
//!
//! The engine runs probes and `gramlens-fit` trains them. Both need these types, and neither depends
//! on the other's code, so the types live here.
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it.

mod levels;
mod marks;
mod network;
mod risk;
mod score;
mod segments;

pub use levels::{Levels, pooled};
pub use marks::Marks;
pub use network::*;
pub use risk::{Calibration, Term};
pub use score::{Measure, Part, Score};
pub use segments::{Segment, Segments};
