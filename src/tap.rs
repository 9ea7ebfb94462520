//! States that are brought to the host, to train probes on or to save.

use std::ops::Range;
use std::sync::Arc;

use crate::probe::Pooling;

/// Which states to bring.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tap {
    /// Ascending, and not empty.
    pub blocks: Vec<usize>,
    pub span: TapSpan,
    /// Without it, each token's.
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
    /// From the question's first token to the end of the prompt. Never empty.
    pub question: Range<usize>,
    /// The response's text, without an end-of-turn marker. It may be empty.
    pub response: Range<usize>,
}

impl Marks {
    /// The first token's state dwarfs all others, so a question leaves it out if it has others.
    pub fn new(Range { start, end }: Range<usize>, response: Range<usize>) -> Self {
        Self { question: start.max(1).min(end - 1)..end, response }
    }

    /// The last `most` tokens of the question and, with a `reach`, that share of the response.
    pub fn probed(&self, reach: Option<f64>, most: usize) -> Range<usize> {
        let end = match reach {
            Some(share) if !self.response.is_empty() => {
                // So that a tenth of 30 tokens is 3, whichever way the product rounds.
                let tokens = (share * self.response.len() as f64 - 1e-9).ceil().max(1.0);
                self.response.start + tokens as usize
            }
            _ => self.question.end,
        };
        self.question.start.max(end.saturating_sub(most))..end
    }
}

/// One request's states. Those of a batch share their memory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tapped {
    pub tokens: Vec<u32>,
    pub marks: Marks,
    /// The request's vectors, as indices into one layer of `values`.
    pub vectors: Vec<u32>,
    pub width: usize,
    pub pitch: usize,
    /// `[layer][vector][pitch]`.
    pub values: Arc<Vec<f32>>,
    pub layers: usize,
}

impl Tapped {
    /// One for each token, or [`Pooling::vectors`] of them. `layer` is an index into the tap's
    /// blocks.
    pub fn vectors(&self, layer: usize) -> impl ExactSizeIterator<Item = &[f32]> {
        let values = &self.values[layer * (self.values.len() / self.layers)..];
        self.vectors.iter().map(move |&at| &values[at as usize * self.pitch..][..self.width])
    }
}
