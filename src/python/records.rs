//! The caller's dicts as entries, and their keys back into results.

use std::collections::HashSet;

use gramlens_records::input::Entry;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Gives each dict of an iterator from `_records.encode`, with its entry.
pub(super) fn read<'py>(
    encoded: &Bound<'py, PyAny>,
) -> PyResult<impl Iterator<Item = PyResult<(Bound<'py, PyDict>, Entry)>>> {
    Ok(encoded.try_iter()?.zip(1..).map(|(item, number)| {
        let (given, json, fault): (_, String, Option<String>) = item?.extract()?;
        let entry = Entry::new(number, number, json.as_bytes());
        Ok((given, Entry { fault: fault.or(entry.fault), ..entry }))
    }))
}

/// Gives `result` the caller's own objects under the keys that are `kept`, in their order. Keys
/// that JSON cannot have are always kept.
pub(super) fn copy<'a>(
    given: &Bound<'_, PyDict>,
    kept: impl Iterator<Item = &'a str>,
    result: &Bound<'_, PyDict>,
) -> PyResult<()> {
    let kept: HashSet<_> = kept.collect();
    given
        .iter()
        .filter(|(key, _)| key.extract().map_or(true, |key: &str| kept.contains(key)))
        .try_for_each(|(key, value)| result.set_item(key, value))
}
