//! A request as tokens: what the text side hands to the pass.

use std::ops::Range;

use crate::scores::Warning;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub tokens: Vec<u32>,
    /// The tokens that the statistics are taken over. Never empty.
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Encoded {
    /// The original, then its variants.
    pub sequences: Vec<Sequence>,
    /// What can be told before the pass.
    pub warnings: Vec<Warning>,
}
