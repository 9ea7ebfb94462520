//! The parts of a result that are not one number for each layer.

use std::ops::Range;

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::Normalized;
use crate::statistic::Statistic;

/// How likely the model finds some tokens, each given those before it. Logarithms are natural.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LogProb {
    pub(crate) mean: f64,
    pub(crate) min: f64,
    pub(crate) entropy: f64,
}

impl LogProb {
    /// Sums up each token's log-probability and entropy. There is no summary without tokens, or if
    /// a log-probability is not finite.
    pub(crate) fn of(tokens: impl ExactSizeIterator<Item = [f32; 2]> + Clone) -> Option<Self> {
        let column = |at: usize| tokens.clone().map(move |token| f64::from(token[at]));
        let [mean, entropy] = [0, 1].map(|at| column(at).sum::<f64>() / tokens.len() as f64);
        let min = column(0).fold(f64::INFINITY, f64::min);
        mean.is_finite().then_some(Self { mean, min, entropy })
    }

    /// The mean log-probability.
    pub fn mean(self) -> f64 {
        self.mean
    }

    /// The least log-probability.
    pub fn min(self) -> f64 {
        self.min
    }

    /// The mean entropy of the distributions that the tokens were drawn from. It is NaN, and null
    /// in JSON, if an [`Observer`](crate::Observer) was given none.
    pub fn entropy(self) -> f64 {
        self.entropy
    }
}

/// The value of the key `log_prob`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Likelihood {
    pub response: Option<LogProb>,
    /// The same figures for the answer's tokens. The outer `Option` says whether the request has an
    /// answer.
    pub answer: Option<Option<LogProb>>,
}

impl Serialize for Likelihood {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let answer = self.answer.map(|answer| ("answer_", answer));
        for (prefix, it) in [("", self.response)].into_iter().chain(answer) {
            map.serialize_entry(&format!("{prefix}mean"), &it.map(LogProb::mean))?;
            map.serialize_entry(&format!("{prefix}min"), &it.map(LogProb::min))?;
            map.serialize_entry(&format!("{prefix}entropy"), &it.map(LogProb::entropy))?;
        }
        map.end()
    }
}

/// One token of the span, and its shares of the sequence's scores, which are their means.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Token {
    pub(crate) token: u32,
    pub(crate) text: String,
    pub(crate) hidden_score: Vec<Option<f64>>,
    pub(crate) attention_score: Vec<Option<f64>>,
    pub(crate) log_prob: Option<f64>,
}

impl Token {
    /// The token's id.
    pub fn token(&self) -> u32 {
        self.token
    }

    /// The token's text. A character that takes several tokens belongs to the last of them.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The log of the token's Cholesky pivot, at each layer.
    pub fn hidden_score(&self) -> &[Option<f64>] {
        &self.hidden_score
    }

    /// The mean over heads of the log attention that the token pays to itself, at each layer.
    pub fn attention_score(&self) -> &[Option<f64>] {
        &self.attention_score
    }

    /// The token's log-probability. Only the response's tokens have one.
    pub fn log_prob(&self) -> Option<f64> {
        self.log_prob
    }
}

/// A number of the response, scored as the answer by [`Perturb::Numbers`](crate::Perturb::Numbers).
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Number {
    pub(crate) text: String,
    pub(crate) start: usize,
    pub(crate) end: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) log_prob: Option<LogProb>,
    pub(crate) normalized: Normalized,
}

impl Number {
    /// The number as the response writes it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where the number stands in the response, counted in characters and not in bytes.
    pub fn span(&self) -> Range<usize> {
        self.start..self.end
    }

    /// A statistic at each layer, normalized against the nearby numbers as in
    /// [`Scores::normalized`](crate::Scores::normalized).
    pub fn normalized(&self, statistic: Statistic) -> Option<&[Option<f64>]> {
        super::find(&self.normalized.series, statistic)
    }

    /// How likely the model finds the number, as in
    /// [`Scores::answer_log_prob`](crate::Scores::answer_log_prob).
    pub fn log_prob(&self) -> Option<LogProb> {
        self.log_prob
    }
}
