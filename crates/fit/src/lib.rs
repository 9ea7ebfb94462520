//! Fitting and metrics: everything that `gramlens` computes from labels, scores and states.
//!
//! Nothing here runs a language model, reads a record or prints. The caller hands over numbers and
//! gets numbers back, and the same input and seed give the same bytes.
//!
//! - [`auroc`], [`curve`], [`metrics`] and [`guarantee`] measure how well one score tells wrong
//!   answers from right ones. [`layer_choice`] makes one score from a score for each layer.
//! - [`detectors`] lists the scores that a result may have, and [`routing`] measures a router.
//!   [`findings`] holds the outcome of either.
//! - [`train`] fits probes, token probes and combined risks, and [`baselines`] the methods they are compared with.
//! - [`geometry`] and [`probes`] are the experiments of the two studies.
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it.

#![warn(clippy::undocumented_unsafe_blocks)]

pub mod auroc;
pub mod baselines;
pub mod curve;
pub mod detectors;
pub mod findings;
pub mod geometry;
pub mod guarantee;
pub mod layer_choice;
pub mod metrics;
pub mod probes;
pub mod routing;
pub mod train;
