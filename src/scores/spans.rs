//! The risks that a token probe gives to the parts of a response.

use std::ops::Range;

use serde::Serialize;

/// A token or a sentence of a response, with the probability that it is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SpanRisk {
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) risk: Option<f64>,
}

impl SpanRisk {
    /// Where it stands in the response, counted in characters and not in bytes. A response that was
    /// given as token ids has no characters, so there it counts the response's tokens.
    pub fn span(&self) -> Range<usize> {
        self.start..self.end
    }

    /// The probability that it is wrong. If it is missing, a warning says why.
    pub fn risk(&self) -> Option<f64> {
        self.risk
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SpanRisks {
    pub tokens: Vec<SpanRisk>,
    pub sentences: Vec<SpanRisk>,
}
