//! What a router made of its questions.

use super::auroc::{Estimate, Questions};
use crate::error::{Error, Result};
use crate::generation::AnsweredBy;
use crate::request::{Record, excerpt};

/// `None` for a record that was not routed.
pub(crate) fn answered_by(record: &Record) -> Result<Option<AnsweredBy>> {
    let Some(json) = record.get("answered_by") else { return Ok(None) };
    match json.trim_matches('"').trim().to_lowercase().as_str() {
        "" => Ok(None),
        "model" => Ok(Some(AnsweredBy::Model)),
        "fallback" => Ok(Some(AnsweredBy::Fallback)),
        "none" => Ok(Some(AnsweredBy::Nobody)),
        _ => Err(Error::Request(format!(
            r#""answered_by" must be "model", "fallback" or "none", not {}"#,
            excerpt(json)
        ))),
    }
}

pub(crate) struct Routing {
    /// How many records the model, the fallback and nobody answered.
    pub counts: [usize; 3],
    /// Among the answers that have a label.
    pub accuracy: Estimate,
    pub model_accuracy: Estimate,
    pub fallback_accuracy: Estimate,
    /// Shares of all records, labelled or not.
    pub coverage: Estimate,
    pub fallback_share: Estimate,
}

impl Routing {
    /// For each record, who answered and whether rightly.
    pub fn new(records: &[(AnsweredBy, Option<bool>)], questions: &Questions) -> Self {
        use AnsweredBy::{Fallback, Model, Nobody};
        let is_by = |who: &[AnsweredBy], at: usize| who.contains(&records[at].0);
        let accuracy = |who| questions.share(|at| records[at].1.filter(|_| is_by(who, at)));
        let share = |who| questions.share(|at| Some(is_by(who, at)));
        let count = |who| records.iter().filter(|record| record.0 == who).count();
        Self {
            counts: [Model, Fallback, Nobody].map(count),
            accuracy: accuracy(&[Model, Fallback]),
            model_accuracy: accuracy(&[Model]),
            fallback_accuracy: accuracy(&[Fallback]),
            coverage: share(&[Model, Fallback]),
            fallback_share: share(&[Fallback]),
        }
    }
}
