//! The HALT paper's experiments, on answers whose states and statistics are known.
//!
//! It needs no model and no files. Every score is of a fit that has not seen its question.

pub mod ablations;
pub mod comparison;
pub mod cost;
pub mod data;
pub mod figures;
pub mod learner;

use anyhow::Result;

use self::data::{Data, Split};
use self::learner::{Fit, Learner};

/// These are the names of the methods.
pub const COMBINED: &str = "combined risk";
pub const NO_GEOMETRY: &str = "combined without geometry";
pub const NO_STATES: &str = "combined without states";
pub const LOG_PROB: &str = "log_prob features";
pub const GEOMETRY: &str = "geometry features";
pub const ANSWER_PROBE: &str = "answer probe";
pub const QUESTION_PROBE: &str = "question probe";
pub const PERPLEXITY: &str = "perplexity";
pub const HALOSCOPE: &str = "HaloScope";
pub const SEMANTIC_ENTROPY: &str = "semantic entropy";
pub const EIGEN_SCORE: &str = "EigenScore";

/// A memory keeps finished work, so that no two experiments, or runs, repeat it.
pub trait Memory {
    /// Returns the fit that is stored under `key`, or else makes it. The key covers all that the
    /// fit depends on.
    fn fit(&self, key: serde_json::Value, make: &dyn Fn() -> Result<Fit>) -> Result<Fit>;
}

#[derive(Clone, Copy)]
pub struct Study<'a> {
    pub data: &'a Data,
    pub memory: &'a dyn Memory,
    pub seed: u64,
}

/// This is what a method says of each answer of the [`Data`]. It is NaN where it says nothing.
pub struct Scored {
    /// A higher score means "wrong".
    pub scores: Vec<f64>,
    /// These are the FLOPs that the method adds to generating the answer.
    pub flops: Vec<f64>,
    /// This is true if the scores are meant as probabilities.
    pub is_risk: bool,
}

impl Scored {
    fn new(data: &Data, is_risk: bool) -> Self {
        let none = vec![f64::NAN; data.answers.len()];
        Self { scores: none.clone(), flops: none, is_risk }
    }
}

impl Study<'_> {
    /// Scores the answers that each split tests, by a fit to those that it trains on.
    fn score(&self, learner: &Learner, splits: &[Split]) -> Result<Scored> {
        let mut scored = Scored::new(self.data, *learner != Learner::HaloScope);
        for split in splits.iter().filter(|split| !split.test.is_empty()) {
            let fit = learner.fit(self, split)?;
            for (&at, &score) in split.test.iter().zip(&fit.scores) {
                let (model, tokens) = (&self.data.model, &self.data.answers[at].tokens);
                scored.scores[at] = score.unwrap_or(f64::NAN);
                scored.flops[at] = learner.flops(&fit, model, tokens);
            }
        }
        Ok(scored)
    }
}

#[cfg(test)]
mod tests;
