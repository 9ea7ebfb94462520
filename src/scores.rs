//! What comes back for one request.

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::spec::Statistic;
use crate::tap::Tapped;

/// For each statistic that was asked for, one entry for each layer.
pub(crate) type Series = Vec<(Statistic, Vec<Option<f64>>)>;

/// The statistics of one request. It serialises to the result keys of `gramlens score`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scores {
    pub(crate) token_count: usize,
    pub(crate) layers: Vec<usize>,
    /// The layers were chosen by the caller, so a result names them.
    pub(crate) names_layers: bool,
    pub(crate) values: Series,
    pub(crate) normalized: Option<Series>,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) states: Option<Tapped>,
    pub(crate) warnings: Vec<Warning>,
}

/// What a probe says of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub risk: Option<f64>,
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

    /// A statistic at each of [`layers`](Self::layers), if it was asked for.
    /// An entry is `None` where the value does not exist; a warning then says why.
    pub fn values(&self, statistic: Statistic) -> Option<&[Option<f64>]> {
        find(&self.values, statistic)
    }

    /// The same in standard deviations from the mean of the request's variants, if it has any.
    pub fn normalized(&self, statistic: Statistic) -> Option<&[Option<f64>]> {
        find(self.normalized.as_ref()?, statistic)
    }

    /// With a probe: the probability that the answer is wrong. If it is missing then, a warning
    /// says why.
    pub fn risk(&self) -> Option<f64> {
        self.verdict?.risk
    }

    /// Whether the probe was trained on this question, which makes its risk too good.
    pub fn seen_in_training(&self) -> bool {
        self.verdict.is_some_and(|verdict| verdict.seen_in_training)
    }

    /// What a reader of these numbers should know.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

struct Keyed<'a>(&'a Series);

impl Serialize for Keyed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(statistic, values)| (statistic.name(), values)))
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
        if let Some(normalized) = &self.normalized {
            map.serialize_entry("normalized", &Keyed(normalized))?;
        }
        if let Some(Verdict { risk, seen_in_training }) = &self.verdict {
            map.serialize_entry("risk", risk)?;
            map.serialize_entry("seen_in_training", seen_in_training)?;
        }
        map.serialize_entry("warnings", &self.warnings)?;
        map.end()
    }
}

/// A caveat on a request's scores.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Warning {
    code: &'static str,
    message: String,
}

impl Warning {
    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// A stable name for programs, such as `near_singular`.
    pub fn code(&self) -> &str {
        self.code
    }

    /// A sentence for people. Its wording may change.
    pub fn message(&self) -> &str {
        &self.message
    }
}
