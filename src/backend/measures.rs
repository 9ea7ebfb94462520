//! The numbers that a pass leaves, and the operations that are the same for every span.

use bytemuck::{Pod, Zeroable};

use super::Memory;
use crate::error::Result;

/// The share of a Gram matrix's diagonal that is added to that diagonal before Cholesky.
pub(crate) const JITTER: f64 = 1e-12;

/// The statistics of one span at one layer. A pass keeps them as `[layer][span]`.
///
/// Nothing clears them: each wanted field is written once, and no other field is read. A value
/// that does not exist is NaN.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Measures {
    pub hidden: f64,
    pub entropy: f64,
    pub attention: f64,
    /// The least Cholesky pivot, as a share of its diagonal entry, which is written with `hidden`.
    /// It is 1 where `hidden` is NaN.
    pub pivot: f64,
}

/// What comes back for one request at one layer, as `[request][layer]`. The arrays are in the
/// order of [`Statistic::GEOMETRIC`](crate::Statistic::GEOMETRIC), with NaN for what is missing or
/// unwanted.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Outcome {
    /// The raw statistics of the original sequence.
    pub values: [f64; 3],
    /// The original's statistics in standard deviations from the mean of its variants. An entry is
    /// NaN without variants, or if any sequence's value is missing. Otherwise it is infinite if the
    /// variants all give one value.
    pub normalized: [f64; 3],
    /// The least [`Measures::pivot`] of the request's sequences, or 1 if `hidden_score` is not
    /// wanted.
    pub pivot: f64,
}

/// The residual stream after a block: row i is `values[i * pitch..][..pitch]`. The pitch is the
/// plan's width rounded up to [`ALIGN`](super::ALIGN), and the padding is zero.
pub(crate) struct States<'a, B: Memory> {
    pub values: &'a B::Array<f32>,
    pub pitch: usize,
}

pub(crate) trait Measuring: Memory {
    /// Writes each span's `attention` at `layer`, from `log_diagonal[row][head]`.
    fn attention_score(
        &self,
        batch: &Self::Batch,
        layer: usize,
        log_diagonal: &Self::Array<f32>,
        measures: &mut Self::Array<Measures>,
    ) -> Result<()>;

    /// Compares each request's original with its variants, at every layer.
    fn normalize(
        &self,
        batch: &Self::Batch,
        measures: &Self::Array<Measures>,
        outcomes: &mut Self::Array<Outcome>,
    ) -> Result<()>;
}
