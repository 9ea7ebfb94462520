//! The experiment of the paper on geometric hallucination metrics: right responses beside faulty
//! ones, in three domains.

pub(crate) mod cases;
mod events;
mod items;

/// From the mildest fault to the worst.
pub(crate) const LEVELS: [usize; 3] = [1, 2, 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Domain {
    Math,
    History,
    Counting,
}

impl Domain {
    pub const ALL: [Self; 3] = [Self::Math, Self::History, Self::Counting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Math => "math",
            Self::History => "history",
            Self::Counting => "counting",
        }
    }
}

/// How a response differs from the right one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Incorrectness,
    Confidence,
    Irrelevance,
    Incoherence,
    Incompleteness,
    /// As many repetitions as incoherence has, all with the right answer. Not in the paper.
    RepetitionControl,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::Incorrectness,
        Self::Confidence,
        Self::Irrelevance,
        Self::Incoherence,
        Self::Incompleteness,
        Self::RepetitionControl,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Incorrectness => "incorrectness",
            Self::Confidence => "confidence",
            Self::Irrelevance => "irrelevance",
            Self::Incoherence => "incoherence",
            Self::Incompleteness => "incompleteness",
            Self::RepetitionControl => "repetition_control",
        }
    }
}
