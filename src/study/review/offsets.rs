//! Reads the stretches of a response that a record names, and checks that they fit it.

use gramlens_pages::review::Shade;
use gramlens_records::literal;
use gramlens_records::values::typed;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::request::{Record, excerpt};

/// Reads a list, which a table's cell has as text.
fn list<T: DeserializeOwned>(
    record: &Record,
    key: &str,
    expected: &str,
) -> Result<Option<Vec<T>>, String> {
    match record.text(key) {
        Ok(Some(cell)) if cell.trim().is_empty() => Ok(None),
        Ok(Some(cell)) => typed(key, &literal::to_json(&cell).unwrap_or(cell), expected),
        _ => record.value(key, expected),
    }
}

#[derive(Deserialize)]
struct SpanRisk {
    start: usize,
    end: usize,
    risk: Option<f64>,
}

/// Reads the risks under `key` for a response of this length. If one does not fit, the text may have
/// changed since it was scored, and then all of them would shade the wrong words.
pub(super) fn shades(record: &Record, key: &str, length: usize) -> Result<Vec<Shade>, String> {
    let (mut shades, mut reached) = (Vec::new(), 0);
    let entries = list(record, key, r#"a list of {"start", "end", "risk"}"#)?;
    for SpanRisk { start, end, risk } in entries.into_iter().flatten() {
        let is_probability = risk.is_none_or(|risk| (0.0..=1.0).contains(&risk));
        if start < reached || end < start || end > length || !is_probability {
            return Err(format!(
                "{key:?} is not shown, as its entry from {start} to {end} does not fit a response \
                 of length {length}, or has no risk from 0 to 1: score the record again"
            ));
        }
        reached = end;
        // The page shows two decimals, and many more would only make it larger.
        shades.extend(risk.map(|risk| (start, end, (risk * 1e4).round() / 1e4)));
    }
    Ok(shades)
}

#[derive(Deserialize)]
#[serde(untagged)]
enum WrongSpan {
    Offsets(usize, usize),
    Quotation(String),
}

/// Reads `wrong_spans` as pairs of offsets.
pub(super) fn wrong_spans(
    record: &Record,
    response: Option<&str>,
    length: usize,
) -> Result<Option<Vec<(usize, usize)>>, String> {
    let text = response.unwrap_or_default();
    let place = |span| match span {
        WrongSpan::Offsets(start, end) if start < end && end <= length => Ok((start, end)),
        WrongSpan::Offsets(start, end) => {
            Err(format!(r#""wrong_spans" has [{start}, {end}], which is not in the response"#))
        }
        WrongSpan::Quotation(words) => match text.find(&words) {
            Some(at) if text.rfind(&words) == Some(at) => {
                let start = text[..at].chars().count();
                Ok((start, start + words.chars().count()))
            }
            _ => Err(format!(
                r#""wrong_spans" has {:?}, which is not in the response just once"#,
                excerpt(&words)
            )),
        },
    };
    let spans = list(record, "wrong_spans", "a list of pairs of offsets, or of quotations")?;
    spans.map(|spans| spans.into_iter().map(place).collect()).transpose()
}
