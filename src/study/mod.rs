//! The work of `eval`, `train` and the two studies that needs the engine or its records.
//!
//! These modules read records, run the model, and hand plain numbers to `gramlens_fit`. Nothing here
//! prints: a long job reports its progress to a function that the caller gives.

mod columns;
mod eigen_score;
pub(crate) mod evaluation;
pub(crate) mod geometry;
mod grouping;
pub(crate) mod inputs;
pub(crate) mod labels;
pub(crate) mod probes;
pub(crate) mod review;
mod semantic_entropy;
pub(crate) mod spool;
pub(crate) mod states;
pub(crate) mod training;
