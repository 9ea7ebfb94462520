//! Hallucination statistics from inside a language model, in one fused pass on CUDA or the CPU.
//!
//! Load an [`Engine`], and give it [`Request`]s and a [`Spec`]. It returns [`Scores`]. If you
//! run the model yourself, an [`Observer`] gives the same scores from your activations.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod backend;
mod block;
mod checkpoint;
mod choices;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod decoder;
mod engine;
mod error;
mod generation;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "candle")]
mod interop;
mod limits;
mod observer;
#[cfg(feature = "cli")]
mod pipeline;
mod plan;
mod probe;
#[cfg(feature = "python")]
mod python;
mod readout;
mod recorder;
mod request;
mod scores;
#[cfg(any(test, feature = "cli"))]
mod selftest;
mod sequence;
#[cfg(feature = "cli")]
mod serve;
mod spec;
mod statistic;
#[cfg(feature = "cli")]
mod study;
mod tap;
#[cfg(feature = "cli")]
mod terminal;
mod text;
mod warning;

#[cfg(test)]
#[allow(dead_code)]
#[path = "../tests/gpu-sim/harness.rs"]
mod simulator;

pub use checkpoint::Element;
pub use engine::{Engine, EngineBuilder, Event, Scheduler, Ticket};
pub use error::Error;
pub use generation::{Answer, AnsweredBy, FinishReason, Generation};
pub use observer::{Attention, Observed, Observer, ObserverBuilder, Scalar, Segment, View};
pub use probe::Probe;
pub use request::Request;
pub use scores::{LogProb, Number, Scores, SpanRisk, Token};
pub use spec::{Device, Precision, Span, Spec};
pub use statistic::{Perturb, Statistic};
pub use warning::Warning;
