//! States that are brought to the host, to train probes on or to save.

use std::sync::Arc;

pub(crate) use gramlens_probe::Marks;

use crate::probe::Pooling;

/// Which states to copy out of a pass, and how to pool them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tap {
    /// The blocks whose states are copied. The list is ascending, and not empty.
    pub blocks: Vec<usize>,
    pub span: TapSpan,
    /// How the span's states are pooled. With `None`, each token's state is copied.
    pub pooling: Option<Pooling>,
    /// Whether the response's log-probabilities come too, which takes the model's head. A request
    /// that has none does not fail for that.
    pub log_probs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "only the command brings states to the host")
)]
pub(crate) enum TapSpan {
    /// The whole conversation, or without a response the prompt as rendered for generation.
    Whole,
    /// What a probe would read: see [`Marks::probed`].
    Probed { reach: Option<f64>, most: usize },
    /// What a token probe would read: the response's text. A request without one is refused.
    Response,
}

/// The states that were copied for one request. The requests of a batch share one allocation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tapped {
    pub tokens: Vec<u32>,
    pub marks: Marks,
    /// These are the [bounds](crate::text::Marked::bounds) of the response's tokens.
    pub bounds: Option<Vec<usize>>,
    /// The request's vectors, as indices into one layer of `values`.
    pub vectors: Vec<u32>,
    pub width: usize,
    pub pitch: usize,
    /// The whole batch's states, laid out as `[layer][vector][pitch]`.
    pub values: Arc<Vec<f32>>,
    pub layers: usize,
    /// The log-probability and the entropy of each of the last tokens before [`response_end`]. The
    /// list is empty if the pass gave none.
    pub log_probs: Vec<[f32; 2]>,
}

/// Finds where the tokens that have log-probabilities end, in a sequence that ends at `end`. A
/// `tokens` request that marks no response has them throughout.
pub(crate) fn response_end(marks: &Marks, end: usize) -> usize {
    if marks.response.is_empty() { end } else { marks.response.end }
}

impl Tapped {
    /// Gives one vector for each token, or [`Pooling::vectors`] of them if they were pooled.
    /// `layer` is an index into the tap's blocks.
    #[cfg_attr(
        not(feature = "cli"),
        allow(dead_code, reason = "only the command brings states to the host")
    )]
    pub fn vectors(&self, layer: usize) -> impl ExactSizeIterator<Item = &[f32]> {
        let values = &self.values[layer * (self.values.len() / self.layers)..];
        self.vectors.iter().map(move |&at| &values[at as usize * self.pitch..][..self.width])
    }
}
