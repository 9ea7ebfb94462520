//! What comes back for one request.

mod details;
mod spans;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value};

pub(crate) use self::details::Likelihood;
pub use self::details::{LogProb, Number, Token};
pub use self::spans::SpanRisk;
pub(crate) use self::spans::SpanRisks;
use crate::statistic::Statistic;
use crate::tap::Tapped;
use crate::warning::Warning;

/// For each statistic that was asked for, one entry for each layer.
pub(crate) type Series = Vec<(Statistic, Vec<Option<f64>>)>;

/// For each layer, the eigenvalues if they exist.
pub(crate) type Spectrum = Vec<Option<Vec<f64>>>;

/// How far an answer stands from its variants.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Normalized {
    pub series: Series,
    /// The answer's normalized log-probability. The outer `Option` says whether it was asked for.
    pub log_prob: Option<Option<f64>>,
}

/// The statistics of one request. It serialises to the result keys of `gramlens score`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scores {
    pub(crate) token_count: usize,
    pub(crate) layers: Vec<usize>,
    /// Whether the caller chose the layers, in which case a result names them.
    pub(crate) names_layers: bool,
    pub(crate) values: Series,
    pub(crate) log_prob: Option<Likelihood>,
    pub(crate) normalized: Option<Normalized>,
    pub(crate) numbers: Option<Vec<Number>>,
    /// Keys for the result, copied from [`Request::notes`](crate::Request::notes).
    pub(crate) notes: Map<String, Value>,
    pub(crate) spectrum: Option<Spectrum>,
    pub(crate) per_token: Option<Vec<Token>>,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) states: Option<Tapped>,
    pub(crate) warnings: Vec<Warning>,
}

/// What a probe says of a request.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Verdict {
    pub risk: Option<f64>,
    /// Only a token probe gives these.
    pub spans: Option<SpanRisks>,
    pub seen_in_training: bool,
}

fn find(series: &Series, statistic: Statistic) -> Option<&[Option<f64>]> {
    series.iter().find(|(name, _)| *name == statistic).map(|(_, values)| values.as_slice())
}

impl Scores {
    /// The length of the scored sequence.
    pub fn token_count(&self) -> usize {
        self.token_count
    }

    /// The block that each entry of a statistic belongs to.
    pub fn layers(&self) -> &[usize] {
        &self.layers
    }

    /// A statistic at each of [`layers`](Self::layers), if it is one number and was asked for.
    /// An entry is `None` where the value does not exist; a warning then says why.
    pub fn values(&self, statistic: Statistic) -> Option<&[Option<f64>]> {
        find(&self.values, statistic)
    }

    /// A statistic at each layer, in standard deviations from the mean of the request's variants.
    /// It is `None` if the request has no variants.
    pub fn normalized(&self, statistic: Statistic) -> Option<&[Option<f64>]> {
        find(&self.normalized.as_ref()?.series, statistic)
    }

    /// How likely the model finds the response's text, without an end-of-turn marker. This needs
    /// [`Statistic::LogProb`].
    pub fn log_prob(&self) -> Option<LogProb> {
        self.log_prob?.response
    }

    /// How likely the model finds the answer's tokens. This needs [`Statistic::LogProb`] and an
    /// answer.
    pub fn answer_log_prob(&self) -> Option<LogProb> {
        self.log_prob?.answer?
    }

    /// The answer's mean log-probability, in standard deviations from the mean of its variants'.
    pub fn normalized_log_prob(&self) -> Option<f64> {
        self.normalized.as_ref()?.log_prob?
    }

    /// The eigenvalues of H Hᵀ at each layer, largest first. This needs [`Statistic::Spectrum`].
    pub fn spectrum(&self) -> Option<&[Option<Vec<f64>>]> {
        self.spectrum.as_deref()
    }

    /// The span's tokens with their shares of the scores. This needs [`Statistic::PerToken`].
    pub fn per_token(&self) -> Option<&[Token]> {
        self.per_token.as_deref()
    }

    /// The numbers of the response, if [`Perturb::Numbers`](crate::Perturb::Numbers) was asked for.
    /// The request's normalized values are then the largest of theirs, and its log-probability the
    /// least.
    pub fn numbers(&self) -> Option<&[Number]> {
        self.numbers.as_deref()
    }

    /// The probability that the answer is wrong. This needs a probe. If it is missing in spite of
    /// one, a warning says why.
    pub fn risk(&self) -> Option<f64> {
        self.verdict.as_ref()?.risk
    }

    /// The risk of each token of the response, in order. This needs a
    /// [token probe](crate::Probe::is_per_token). A character that takes several tokens belongs to
    /// the last of them, and a token that is left with none has no entry.
    pub fn token_risks(&self) -> Option<&[SpanRisk]> {
        Some(&self.verdict.as_ref()?.spans.as_ref()?.tokens)
    }

    /// The risk that each sentence of the response has a wrong token. This needs a
    /// [token probe](crate::Probe::is_per_token). A response without a text has no sentences.
    pub fn sentence_risks(&self) -> Option<&[SpanRisk]> {
        Some(&self.verdict.as_ref()?.spans.as_ref()?.sentences)
    }

    /// Whether the probe was trained on this question, which makes its risk too good.
    pub fn seen_in_training(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.seen_in_training)
    }

    /// What a reader of these numbers should know.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

/// Writes a key only if there is a value.
fn optional<M: SerializeMap>(
    map: &mut M,
    key: &str,
    value: &Option<impl Serialize>,
) -> Result<(), M::Error> {
    value.iter().try_for_each(|value| map.serialize_entry(key, value))
}

impl Serialize for Normalized {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (statistic, values) in &self.series {
            map.serialize_entry(statistic.name(), values)?;
        }
        optional(&mut map, Statistic::LogProb.name(), &self.log_prob)?;
        map.end()
    }
}

impl Serialize for Scores {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("token_count", &self.token_count)?;
        if self.names_layers {
            map.serialize_entry("layers", &self.layers)?;
        }
        for (statistic, values) in &self.values {
            map.serialize_entry(statistic.name(), values)?;
        }
        optional(&mut map, Statistic::LogProb.name(), &self.log_prob)?;
        optional(&mut map, "normalized", &self.normalized)?;
        optional(&mut map, "numbers", &self.numbers)?;
        self.notes.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        optional(&mut map, Statistic::Spectrum.name(), &self.spectrum)?;
        optional(&mut map, Statistic::PerToken.name(), &self.per_token)?;
        if let Some(Verdict { risk, seen_in_training, .. }) = &self.verdict {
            map.serialize_entry("risk", risk)?;
            map.serialize_entry("seen_in_training", seen_in_training)?;
            optional(&mut map, "token_risks", &self.token_risks())?;
            optional(&mut map, "sentence_risks", &self.sentence_risks())?;
        }
        map.serialize_entry("warnings", &self.warnings)?;
        map.end()
    }
}
