//! How a token probe's logits become the risks of sentences and of the whole answer.

use serde::{Deserialize, Serialize};

use crate::Calibration;

/// Each of these turns the [`pooled`] log-odds of some tokens into the risk that any of them is
/// wrong.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    pub sentence: Calibration,
    pub answer: Calibration,
}

/// Gives the logarithm of the sum of the tokens' odds. Where these are small, it is the log-odds
/// that at least one token is wrong. It is NaN if there are no tokens or one is not finite.
pub fn pooled(log_odds: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = log_odds.clone().fold(f64::NAN, f64::max);
    let term = |value: f64| if value.is_finite() { (value - largest).exp() } else { f64::NAN };
    largest + log_odds.map(term).sum::<f64>().ln()
}
