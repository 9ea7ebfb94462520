//! A record's label, its response's length, and the reasons for leaving a record out.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use gramlens_fit::routing::Route;
use gramlens_records::reasoning::answer_bytes;
use gramlens_records::spans::SPANS_KEY;

use crate::error::{Error, Result};
use crate::request::{Body, Record, Request, RequestRecord, excerpt};

/// Reads a key that is true or false, 1 or 0, also as a string or as pandas' `1.0`.
pub(crate) fn flag(record: &Record, key: &str) -> Result<Option<bool>> {
    record.flag(key).map_err(Error::Request)
}

/// Reads who answered. The result is `None` for a record that was not routed.
pub(crate) fn answered_by(record: &Record) -> Result<Option<Route>> {
    let Some(json) = record.get("answered_by") else { return Ok(None) };
    match json.trim_matches('"').trim().to_lowercase().as_str() {
        "" => Ok(None),
        "model" => Ok(Some(Route::Model)),
        "fallback" => Ok(Some(Route::Fallback)),
        "none" => Ok(Some(Route::Nobody)),
        _ => Err(Error::Request(format!(
            r#""answered_by" must be "model", "fallback" or "none", not {}"#,
            excerpt(json)
        ))),
    }
}

/// Gives a record's response, if it has one as text.
pub(crate) fn response_text(record: &Record) -> Option<String> {
    let response = record.exchange().ok().and_then(|request| request.response_text());
    response.or_else(|| record.text("response").ok()?)
}

/// Counts the characters of a record's response after any reasoning, if it has one as text.
pub(crate) fn response_length(record: &Record) -> Option<usize> {
    let response = response_text(record)?;
    Some(response[answer_bytes(&response)].trim().chars().count())
}

/// Counts the tokens of a response that is given as token ids.
pub(crate) fn response_tokens(record: &Record) -> Option<usize> {
    match record.exchange() {
        Ok(Request { body: Body::Tokens(tokens), response_start: Some(start), .. }) => {
            Some(tokens.len().saturating_sub(start))
        }
        _ => None,
    }
}

/// Reads `wrong_spans`. They count the response's code points or, if it has no text, its tokens.
pub(crate) fn wrong_spans(record: &Record) -> Result<Option<Vec<Range<usize>>>> {
    if record.get(SPANS_KEY).is_none() {
        return Ok(None);
    }
    let response = match response_tokens(record) {
        // This stands in for a text with one character for each token.
        Some(count) => " ".repeat(count),
        None => response_text(record).unwrap_or_default(),
    };
    record.wrong_spans(&response).map_err(Error::Request)
}

/// Reads whether the answer is right: from `correct`, or else from whether it has wrong spans.
pub(crate) fn is_correct(record: &Record) -> Result<Option<bool>> {
    match flag(record, "correct")? {
        None => Ok(wrong_spans(record)?.map(|spans| spans.is_empty())),
        given => Ok(given),
    }
}

/// Counts the records that were left out, by reason.
#[derive(Default, serde::Serialize)]
pub(crate) struct LeftOut(BTreeMap<&'static str, usize>);

impl LeftOut {
    /// Counts one record. The reason is a key for programs, such as `unlabelled`.
    pub fn add(&mut self, reason: &'static str) {
        *self.0.entry(reason).or_default() += 1;
    }

    pub fn count(&self, reason: &str) -> usize {
        self.0.get(reason).copied().unwrap_or(0)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn record(keys: &str) -> Record {
        let (record, syntax) = Record::read(&format!("{{{keys}}}"));
        syntax.unwrap();
        record
    }

    #[test]
    fn flag_is_read_as_tables_write_it() {
        let read = |json: &str| flag(&record(&format!(r#""correct": {json}"#)), "correct");
        for (spellings, meaning) in [
            (&["true", "1", "1.0", r#""TRUE""#, r#"" 1""#, r#""Yes""#][..], Some(true)),
            (&["false", "0", "0.0", r#""False""#, r#""0""#, r#""no""#], Some(false)),
            (&["null", r#""""#], None),
        ] {
            spellings.iter().for_each(|json| assert_eq!(read(json), Ok(meaning), "{json}"));
        }
        for json in ["0.5", "2", "-1", r#""partly""#, "[true]"] {
            let cure = "say what its values mean with --right and --wrong";
            let message = format!(r#""correct" must be true, false, 1 or 0, not {json}: {cure}"#);
            assert_eq!(read(json), Err(Error::Request(message)));
        }
    }

    #[test]
    fn left_out_records_are_counted_by_reason() {
        let mut left_out = LeftOut::default();
        ["unlabelled", "error", "unlabelled"].into_iter().for_each(|reason| left_out.add(reason));
        assert_eq!(left_out.to_string(), "left out 3: 1 error, 2 unlabelled");
        assert_eq!(serde_json::to_string(&left_out).unwrap(), r#"{"error":1,"unlabelled":2}"#);
    }
}
