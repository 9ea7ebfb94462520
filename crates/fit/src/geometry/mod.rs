//! The experiment of the paper on geometric hallucination metrics: right responses beside faulty
//! ones, in three domains.

pub mod cases;
mod events;
pub mod figures;
mod items;
pub mod paper;
pub mod scored;

use gramlens_probe::Measure;

pub const STATISTICS: [&str; 3] =
    [Measure::HiddenScore.name(), Measure::MatrixEntropy.name(), Measure::AttentionScore.name()];
/// This names the three domains together, with about as many items from each.
pub const ALL: &str = "all";
pub const DOMAINS: [&str; 4] =
    [Domain::Math.name(), Domain::History.name(), Domain::Counting.name(), ALL];
/// This is the type of a response without a fault.
const RIGHT: &str = "right";
/// The levels go from the mildest fault to the worst.
pub const LEVELS: [usize; 3] = [1, 2, 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Math,
    History,
    Counting,
}

impl Domain {
    pub const ALL: [Self; 3] = [Self::Math, Self::History, Self::Counting];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Math => "math",
            Self::History => "history",
            Self::Counting => "counting",
        }
    }
}

/// A fault is how a response differs from the right one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Incorrectness,
    Confidence,
    Irrelevance,
    Incoherence,
    Incompleteness,
    /// This has as many repetitions as incoherence, all with the right answer. It is not in the
    /// paper.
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

/// A condition picks the faulty responses that one AUROC sets against the right ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    /// This is one of [`DOMAINS`].
    pub domain: &'static str,
    pub fault: Fault,
    pub level: usize,
}

/// In this condition the paper measures what normalization gains.
pub const MAIN: Condition = Condition { domain: ALL, fault: Fault::Incorrectness, level: 1 };

impl Condition {
    pub fn all() -> impl Iterator<Item = Self> {
        let faults = DOMAINS.into_iter().flat_map(|domain| Fault::ALL.map(|fault| (domain, fault)));
        faults.flat_map(|(domain, fault)| LEVELS.map(|level| Self { domain, fault, level }))
    }

    pub fn control(self) -> Option<Self> {
        (self.fault == Fault::Incoherence)
            .then_some(Self { fault: Fault::RepetitionControl, ..self })
    }
}

#[cfg(test)]
mod tests;
