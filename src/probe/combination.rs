//! The statistics that join a probe's logit in a combined risk.

use serde::{Deserialize, Serialize};

use crate::statistic::{Perturb, Statistic};

/// Its statistics are over the whole sequence, without a ridge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Combination {
    /// How the variants were made in training.
    pub perturb: Option<Perturb>,
    /// Whether a language model found the answers.
    pub located: bool,
    pub terms: Vec<Term>,
}

/// Adds `weight * (value - centre)` to the logit, with the value held to its range. A value that is
/// missing adds nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Term {
    pub score: Score,
    /// The block, for a score that has a value at each.
    pub layer: Option<usize>,
    pub range: [f64; 2],
    pub centre: f64,
    pub weight: f64,
}

impl Term {
    pub fn input(&self, value: Option<f64>) -> f64 {
        value.map_or(0.0, |value| value.clamp(self.range[0], self.range[1]) - self.centre)
    }
}

/// A number of a result, named by its path there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Score {
    Raw(Statistic),
    Normalized(Statistic),
    /// Of the response, or of the answer.
    LogProb {
        of_answer: bool,
        part: Part,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Mean,
    Min,
    Entropy,
}

impl Score {
    pub fn all() -> impl Iterator<Item = Self> {
        let compared = Statistic::GEOMETRIC.into_iter().chain([Statistic::LogProb]);
        let parts = |of_answer| {
            [Part::Mean, Part::Min, Part::Entropy].map(|part| Self::LogProb { of_answer, part })
        };
        let raw =
            Statistic::GEOMETRIC.map(Self::Raw).into_iter().chain(parts(false)).chain(parts(true));
        raw.chain(compared.map(Self::Normalized))
    }

    /// What must be computed for it.
    pub fn statistic(self) -> Statistic {
        match self {
            Self::Raw(statistic) | Self::Normalized(statistic) => statistic,
            Self::LogProb { .. } => Statistic::LogProb,
        }
    }

    pub fn has_layers(self) -> bool {
        self.statistic() != Statistic::LogProb
    }
}

impl From<Score> for String {
    fn from(score: Score) -> Self {
        match score {
            Score::Raw(statistic) => statistic.name().into(),
            Score::Normalized(statistic) => format!("normalized.{}", statistic.name()),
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

impl Combination {
    /// Whether it has terms that exist only for a request with an answer.
    pub fn needs_answer(&self) -> bool {
        let is_of_answer = |term: &Term| {
            !matches!(term.score, Score::Raw(_) | Score::LogProb { of_answer: false, .. })
        };
        self.perturb != Some(Perturb::Numbers) && self.terms.iter().any(is_of_answer)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        for &Term { score, layer, range: [low, high], centre, weight } in &self.terms {
            let is_sound = low <= high && (low + high + centre + weight).is_finite();
            if !is_sound || layer.is_some() != score.has_layers() {
                return Err(format!("the term of {} makes no sense", String::from(score)));
            }
        }
        Ok(())
    }
}
