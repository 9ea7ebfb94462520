//! Reads the stretches of a response that a record names, and checks that they fit it.

use gramlens_pages::review::Shade;
use gramlens_records::literal;
use gramlens_records::values::typed;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::request::Record;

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

/// Reads the risks under `key` for a response of `length`, whose last word ends at `least_end`. If they
/// do not reach from end to end of it, the text has changed since it was scored, and then they would
/// shade the wrong words.
pub(super) fn shades(
    record: &Record,
    key: &str,
    [least_end, length]: [usize; 2],
) -> Result<Vec<Shade>, String> {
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
    if (1..least_end).contains(&reached) {
        return Err(format!(
            "{key:?} is not shown, as it ends at {reached}, before the response does: score the record again"
        ));
    }
    Ok(shades)
}
