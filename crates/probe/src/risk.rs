//! How a probe's logit, and the statistics of a combined risk, become a probability.

use serde::{Deserialize, Serialize};

use crate::Score;

/// The risk is the logistic function of `slope * logit + intercept`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub slope: f64,
    pub intercept: f64,
}

impl Calibration {
    pub fn logit(self, logit: f64) -> f64 {
        self.slope * logit + self.intercept
    }

    /// Gives the calibration that applies this one, and then `next` to its log-odds.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        Self { slope: next.slope * self.slope, intercept: next.logit(self.intercept) }
    }

    /// Returns the probability of a wrong answer. `added` is what the terms of a combined risk come
    /// to.
    pub fn risk(self, logit: f64, added: f64) -> f64 {
        1.0 / (1.0 + (-self.logit(logit) - added).exp())
    }
}

/// A term adds `weight * (value - centre)` to the logit, with the value clamped to its range. A
/// value that is missing adds nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub score: Score,
    /// This names the block, for a score that has a value at each.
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
