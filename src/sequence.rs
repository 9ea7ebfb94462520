//! A request as tokens: what the text side hands to the pass.

use std::ops::Range;

use crate::scores::Warning;
use crate::tap::Marks;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub tokens: Vec<u32>,
    /// The tokens that are read. Never empty.
    pub span: Range<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Encoded {
    /// For the statistics: the original, then its variants.
    pub sequences: Vec<Sequence>,
    /// What can be told before the pass.
    pub warnings: Vec<Warning>,
    pub probed: Option<Probed>,
    pub tapping: Option<Tapping>,
}

/// What a probe reads of a request, and what can be told of its risk before the pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Probed {
    pub sequence: Sequence,
    pub seen_in_training: bool,
    pub warnings: Vec<Warning>,
}

/// What a tap reads of a request, and the whole that it is a part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tapping {
    pub sequence: Sequence,
    pub tokens: Vec<u32>,
    pub marks: Marks,
}

impl Encoded {
    /// Those that a pass computes, with or without the statistics.
    pub fn computed(&self, statistics: bool) -> impl Iterator<Item = &Sequence> {
        let measured = self.sequences.iter().filter(move |_| statistics);
        let probed = self.probed.iter().map(|it| &it.sequence);
        measured.chain(probed).chain(self.tapping.iter().map(|it| &it.sequence))
    }
}
