//! A record's label, its question, and the reasons for leaving a record out.

use std::collections::BTreeMap;
use std::fmt;

use crate::error::{Error, Result};
use crate::request::{Record, excerpt};

/// A key that is true or false, 1 or 0, also as a string or as pandas' `1.0`.
pub(crate) fn flag(record: &Record, key: &str) -> Result<Option<bool>> {
    let Some(json) = record.get(key) else { return Ok(None) };
    match json.trim_matches('"').trim().to_lowercase().as_str() {
        "" => Ok(None),
        "true" | "1" | "1.0" => Ok(Some(true)),
        "false" | "0" | "0.0" => Ok(Some(false)),
        _ => Err(Error::Request(format!(
            "{key:?} must be true, false, 1 or 0, not {}",
            excerpt(json)
        ))),
    }
}

/// What the records of one question have in common, so that no split parts them: `question_id`, or
/// else the question. `None` if the record has neither.
pub(crate) fn group(record: &Record) -> Option<String> {
    let id = record.get("question_id").map(|id| format!("id {}", id.trim_matches('"')));
    id.or_else(|| Some(record.open_request().ok()?.question_hash()))
}

/// Counts the records that were left out, by reason.
#[derive(Default, serde::Serialize)]
pub(crate) struct LeftOut(BTreeMap<&'static str, usize>);

impl LeftOut {
    /// The reason is a key for programs, such as `unlabelled`.
    pub fn add(&mut self, reason: &'static str) {
        *self.0.entry(reason).or_default() += 1;
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.0.iter().map(|(reason, count)| format!("{count} {reason}"));
        write!(f, "left out {}: {}", self.total(), counts.collect::<Vec<_>>().join(", "))
    }
}
