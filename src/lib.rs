//! Hallucination statistics from inside a language model, in one fused pass on CUDA or the CPU.

mod backend;
mod checkpoint;
mod error;
mod limits;
mod scores;
mod sequence;
mod spec;

pub use error::Error;
pub use scores::{Scores, Warning};
pub use spec::{Device, Precision, Span, Spec, Statistic};
