//! Reads the detectors' scores from records.

use std::collections::HashMap;

use gramlens_fit::detectors::Kind::PerLayer;
use gramlens_fit::detectors::{Column, DETECTORS, Detector};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::request::{Record, excerpt};

/// Collects a column for each detector, a record at a time.
pub(crate) struct Columns(Vec<Column>);

impl Default for Columns {
    fn default() -> Self {
        Self(DETECTORS.iter().map(Column::new).collect())
    }
}

impl Columns {
    /// Takes the values of the answer with this index from its record.
    pub fn add(&mut self, index: usize, record: &Record) -> Result<()> {
        self.0.iter_mut().try_for_each(|column| add(column, index, record))
    }

    /// Returns the columns of the detectors that some answer has.
    pub fn finish(mut self) -> Vec<Column> {
        self.0.retain(|column| column.count() > 0);
        self.0
    }
}

fn add(column: &mut Column, index: usize, record: &Record) -> Result<()> {
    let values = read(column.detector, record)?;
    if values.iter().all(Option::is_none) {
        return Ok(());
    }
    if column.detector.kind == PerLayer {
        check_layers(column, record, values.len())?;
    }
    column.push(index, values);
    Ok(())
}

fn mistyped(key: &str, expected: &str, json: &str) -> Error {
    Error::Request(format!("{key:?} must be {expected}, not {}", excerpt(json)))
}

fn json<'a>(detector: &Detector, record: &'a Record) -> Result<Option<&'a str>> {
    // A flattened table has the whole path as its key.
    let (None, Some((outer, inner))) = (record.get(detector.path), detector.path.split_once('.'))
    else {
        return Ok(record.get(detector.path));
    };
    // Other programs write a number or a list under this key, which is no result of ours.
    let is_ours = |json: &&str| outer != "log_prob" || json.starts_with('{');
    let Some(json) = record.get(outer).filter(is_ours) else { return Ok(None) };
    let object: HashMap<String, &RawValue> =
        serde_json::from_str(json).map_err(|_| mistyped(outer, "an object", json))?;
    Ok(object.get(inner).map(|value| value.get()).filter(|json| *json != "null"))
}

/// Reads one value, or one for each layer, or none.
fn read(detector: &Detector, record: &Record) -> Result<Vec<Option<f64>>> {
    let Some(json) = json(detector, record)?.filter(|json| *json != r#""""#) else {
        return Ok(Vec::new());
    };
    if detector.kind == PerLayer {
        return serde_json::from_str(json)
            .map_err(|_| mistyped(detector.path, "a list with a number for each layer", json));
    }
    match json.trim_matches('"').trim().parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(vec![Some(value)]),
        _ => Err(mistyped(detector.path, "a number", json)),
    }
}

fn check_layers(column: &mut Column, record: &Record, count: usize) -> Result<()> {
    let name = column.detector.name;
    let layers: Vec<usize> = match record.get("layers") {
        Some(json) => serde_json::from_str(json)
            .map_err(|_| mistyped("layers", "a list of block numbers", json))?,
        None => (0..count).collect(),
    };
    if layers.len() != count {
        return Err(Error::Request(format!(
            r#"{name:?} has {count} values, but "layers" names {}: score it again"#,
            layers.len()
        )));
    }
    if !column.layers.is_empty() && column.layers != layers {
        let [these, earlier] = [&layers, &column.layers]
            .map(|layers| format!("{} {}", layers.len(), excerpt(&format!("{layers:?}"))));
        return Err(Error::Request(format!(
            "{name:?} is of other layers ({these}) than in earlier records ({earlier}): score \
             all with one model and one --layers, or evaluate them apart"
        )));
    }
    column.layers = layers;
    Ok(())
}

#[cfg(test)]
mod tests {
    use gramlens_fit::auroc::Questions;
    use gramlens_fit::detectors::Kind::Number;
    use gramlens_fit::metrics::Answers;

    use super::*;

    #[test]
    fn negated_detector_takes_lower_values_for_wrong() {
        const NEGATED: Detector =
            Detector { name: "inner", path: "outer.inner", direction: -1.0, kind: Number };
        let mut column = Column::new(&NEGATED);
        let records = [r#"{"outer": {"inner": -9}}"#, r#"{"outer": {}}"#, r#"{"outer.inner": -1}"#];
        for (index, json) in records.iter().enumerate() {
            add(&mut column, index, &Record::read(json).0).unwrap();
        }
        let answers = Answers { wrong: vec![true, true, false], questions: Questions::new(0..3) };
        let evaluation = column.evaluate(&answers, &[], 0.9).unwrap();
        assert_eq!((evaluation.count(), evaluation.metrics.auroc.value), (2, 1.0));
    }
}
