//! A request as tokens: what the text side hands to the pass.

use std::ops::Range;

use serde_json::{Map, Value};

use crate::probe::Segments;
use crate::tap::Marks;
use crate::warning::Warning;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub tokens: Vec<u32>,
    /// The positions of the tokens that are read. The range is never empty.
    pub span: Range<usize>,
}

impl Sequence {
    /// Gives a warning if an original and its variants differ in length.
    pub fn warn_of_lengths(group: &[Self]) -> Option<Warning> {
        let lengths = || group.iter().map(|sequence| sequence.tokens.len());
        let (least, most) = (lengths().min()?, lengths().max()?);
        let message = format!(
            "the request and its variants have {least} to {most} tokens, so length dominates the \
             normalized scores"
        );
        (least < most).then(|| Warning::new("variant_lengths_differ", message))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Encoded {
    /// The sequences that the statistics are taken of: the original, then its variants. That is one
    /// *group*, and there is one for each of `numbers`.
    pub sequences: Vec<Sequence>,
    /// The warnings that are known before the pass.
    pub warnings: Vec<Warning>,
    /// The response's numbers, if [`Perturb::Numbers`](crate::Perturb::Numbers) was asked for.
    pub numbers: Option<Vec<NumberPlace>>,
    /// Keys for the result, copied from [`Request::notes`](crate::Request::notes).
    pub notes: Map<String, Value>,
    pub predicted: Option<Predicted>,
    pub probed: Option<Probed>,
    pub tapping: Option<Tapping>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NumberPlace {
    /// The number as the response writes it, which is always ASCII.
    pub text: String,
    /// Where the number starts in the response, counted in characters.
    pub start: usize,
}

/// Sequences that end with the span whose log-probabilities are read. An entry is `None` if its
/// span has no token with a log-probability.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Predicted {
    pub response: Option<Sequence>,
    /// The answer of each of [`Encoded::sequences`]. The list is empty if the request has no
    /// answer.
    pub answers: Vec<Option<Sequence>>,
}

impl Predicted {
    pub fn sequences(&self) -> impl Iterator<Item = &Sequence> {
        self.response.iter().chain(self.answers.iter().flatten())
    }

    /// Gives the warnings about these log-probabilities. `is_marked` says whether the response's
    /// start is known.
    pub fn warnings(&self, is_marked: bool) -> impl Iterator<Item = Warning> {
        let unmarked =
            r#"without "response_start", log-probabilities are of all tokens but the first"#;
        let empty = "the response or an answer has no token that follows another, so it has no \
                     log-probability";
        let is_empty = self.response.is_none() || self.answers.contains(&None);
        let unmarked = (!is_marked).then(|| Warning::new("no_response_start", unmarked));
        unmarked.into_iter().chain(is_empty.then(|| Warning::new("no_tokens", empty)))
    }
}

/// What a probe reads of a request, and what can be told of its risk before the pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Probed {
    pub sequence: Sequence,
    /// For a token probe, these say what text each position of the span stands for.
    pub segments: Option<Segments>,
    pub seen_in_training: bool,
    pub warnings: Vec<Warning>,
}

/// What a tap reads of a request, and the whole that it is a part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tapping {
    pub sequence: Sequence,
    pub tokens: Vec<u32>,
    pub marks: Marks,
    /// These are the [bounds](crate::text::Marked::bounds) of the response's tokens.
    pub bounds: Option<Vec<usize>>,
}

impl Encoded {
    pub fn group_len(&self) -> usize {
        self.sequences.len() / self.numbers.as_ref().map_or(1, |numbers| numbers.len().max(1))
    }

    pub fn groups(&self) -> impl Iterator<Item = &[Sequence]> {
        self.sequences.chunks(self.group_len())
    }
}
