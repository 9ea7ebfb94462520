//! States that are brought to the host, to train probes on or to save.

use std::ops::Range;
use std::sync::Arc;

use crate::probe::Pooling;

/// Which states to copy out of a pass, and how to pool them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tap {
    /// The blocks whose states are copied. The list is ascending, and not empty.
    pub blocks: Vec<usize>,
    pub span: TapSpan,
    /// How the span's states are pooled. With `None`, each token's state is copied.
    pub pooling: Option<Pooling>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TapSpan {
    /// The whole conversation, or without a response the prompt as rendered for generation.
    Whole,
    /// What a probe would read: see [`Marks::probed`].
    Probed { reach: Option<f64>, most: usize },
}

/// Where a question and its response lie among a sequence's tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Marks {
    /// The positions from the question's first token to the end of the prompt. The range is never
    /// empty.
    pub question: Range<usize>,
    /// The positions of the response's text, without an end-of-turn marker. It may be empty.
    pub response: Range<usize>,
}

impl Marks {
    /// Makes the marks. The sequence's first token is left out of the question unless it is the
    /// only one, because its state dwarfs all others.
    pub fn new(Range { start, end }: Range<usize>, response: Range<usize>) -> Self {
        Self { question: start.max(1).min(end - 1)..end, response }
    }

    /// The positions that a probe reads: the question and, with a `reach`, that share of the
    /// response. Only the last `most` of them are kept.
    pub fn probed(&self, reach: Option<f64>, most: usize) -> Range<usize> {
        let end = match reach {
            Some(share) if !self.response.is_empty() => {
                // The small subtraction makes a tenth of 30 tokens 3, whichever way the product
                // rounds.
                let tokens = (share * self.response.len() as f64 - 1e-9).ceil().max(1.0);
                self.response.start + tokens as usize
            }
            _ => self.question.end,
        };
        self.question.start.max(end.saturating_sub(most))..end
    }
}

/// The states that were copied for one request. The requests of a batch share one allocation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tapped {
    pub tokens: Vec<u32>,
    pub marks: Marks,
    /// The request's vectors, as indices into one layer of `values`.
    pub vectors: Vec<u32>,
    pub width: usize,
    pub pitch: usize,
    /// The whole batch's states, laid out as `[layer][vector][pitch]`.
    pub values: Arc<Vec<f32>>,
    pub layers: usize,
}

impl Tapped {
    /// Gives one vector for each token, or [`Pooling::vectors`] of them if they were pooled.
    /// `layer` is an index into the tap's blocks.
    pub fn vectors(&self, layer: usize) -> impl ExactSizeIterator<Item = &[f32]> {
        let values = &self.values[layer * (self.values.len() / self.layers)..];
        self.vectors.iter().map(move |&at| &values[at as usize * self.pitch..][..self.width])
    }
}
