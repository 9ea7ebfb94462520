//! States that are brought to the host, to train probes on or to save.

use std::sync::Arc;

pub(crate) use gramlens_probe::Marks;

use crate::probe::{Pooling, ProbeSpan};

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
    /// What a probe would read: see [`ProbeSpan::positions`].
    Probed { span: ProbeSpan, reach: Option<f64>, most: usize },
    /// What a token probe would read: the response's text. A request without one is refused.
    Response,
}

/// This is why a response has nothing for [`TapSpan::Response`].
pub(crate) const NO_ANSWER: &str = "the response is empty, or is only reasoning";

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

/// These are the states of one response's tokens, with what is known of each.
#[cfg(feature = "cli")]
pub(crate) struct ResponseStates {
    pub tokens: Vec<u32>,
    /// These are the tokens' [bounds](crate::text::Marked::bounds).
    pub bounds: Option<Vec<usize>>,
    /// This is empty if they are not known.
    pub log_probs: Vec<f32>,
    /// These are laid out as `[layer][token][width]`.
    pub states: Vec<f32>,
}

#[cfg(feature = "cli")]
impl ResponseStates {
    /// Takes the log-probabilities of so many tokens from [`Tapped::log_probs`].
    pub fn last_log_probs(all: &[[f32; 2]], count: usize) -> Vec<f32> {
        let own = all.len().checked_sub(count).map_or(&[][..], |first| &all[first..]);
        own.iter().map(|[log_prob, _]| *log_prob).collect()
    }
}

#[cfg(feature = "cli")]
impl Tapped {
    /// This is for a tap of [`TapSpan::Response`] without pooling.
    pub fn into_response(self) -> ResponseStates {
        let tokens = self.tokens[self.marks.response.clone()].to_vec();
        ResponseStates {
            states: (0..self.layers)
                .flat_map(|layer| self.vectors(layer))
                .flatten()
                .copied()
                .collect(),
            log_probs: ResponseStates::last_log_probs(&self.log_probs, tokens.len()),
            bounds: self.bounds,
            tokens,
        }
    }
}
