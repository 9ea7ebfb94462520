//! The statistics that join a probe's logit in a combined risk.

use serde::{Deserialize, Serialize};

use super::{Measure, Score, Term};
use crate::statistic::{Perturb, Statistic};

/// A combination adds statistics to a probe's logit. They are computed over the whole sequence,
/// without a ridge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Combination {
    /// This says how the variants were made in training.
    pub perturb: Option<Perturb>,
    /// This is true if a language model located the answers in training.
    pub located: bool,
    pub terms: Vec<Term>,
}

impl Statistic {
    /// Returns the statistic that must be computed for a result to have this score.
    pub(crate) fn of(score: Score) -> Self {
        match score.measure() {
            Measure::HiddenScore => Self::HiddenScore,
            Measure::MatrixEntropy => Self::MatrixEntropy,
            Measure::AttentionScore => Self::AttentionScore,
            Measure::LogProb => Self::LogProb,
        }
    }
}

impl Combination {
    /// Tells whether it has terms that exist only for a request with an answer.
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
