//! The numbers of a result that a combined risk can read.

use serde::{Deserialize, Serialize};

/// These are the engine's statistics that give one number, or one for each layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    HiddenScore,
    MatrixEntropy,
    AttentionScore,
    LogProb,
}

impl Measure {
    /// These have a value at each layer.
    pub const GEOMETRIC: [Self; 3] = [Self::HiddenScore, Self::MatrixEntropy, Self::AttentionScore];

    /// Returns its key in a result.
    pub const fn name(self) -> &'static str {
        match self {
            Self::HiddenScore => "hidden_score",
            Self::MatrixEntropy => "matrix_entropy",
            Self::AttentionScore => "attention_score",
            Self::LogProb => "log_prob",
        }
    }
}

/// A score is one number of a result, named by its path there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Score {
    Raw(Measure),
    Normalized(Measure),
    /// This is a figure of the log-probabilities of the whole response, or of its answer alone.
    LogProb {
        of_answer: bool,
        part: Part,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Mean,
    Min,
    Entropy,
}

impl Score {
    pub fn all() -> impl Iterator<Item = Self> {
        let compared = Measure::GEOMETRIC.into_iter().chain([Measure::LogProb]);
        let parts = |of_answer| {
            [Part::Mean, Part::Min, Part::Entropy].map(|part| Self::LogProb { of_answer, part })
        };
        let raw =
            Measure::GEOMETRIC.map(Self::Raw).into_iter().chain(parts(false)).chain(parts(true));
        raw.chain(compared.map(Self::Normalized))
    }

    /// Returns what must be computed for a result to have this score.
    pub fn measure(self) -> Measure {
        match self {
            Self::Raw(measure) | Self::Normalized(measure) => measure,
            Self::LogProb { .. } => Measure::LogProb,
        }
    }

    pub fn has_layers(self) -> bool {
        self.measure() != Measure::LogProb
    }
}

impl From<Score> for String {
    fn from(score: Score) -> Self {
        match score {
            Score::Raw(measure) => measure.name().into(),
            Score::Normalized(measure) => format!("normalized.{}", measure.name()),
            Score::LogProb { of_answer, part } => {
                let prefix = if of_answer { "answer_" } else { "" };
                format!("log_prob.{prefix}{}", ["mean", "min", "entropy"][part as usize])
            }
        }
    }
}

impl TryFrom<String> for Score {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let found = Self::all().find(|&score| String::from(score) == name);
        found.ok_or_else(|| format!("there is no score {name:?}"))
    }
}
