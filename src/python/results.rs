//! [`Scores`] as a dict with the keys of the JSON contract.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyDict, PyList};
use serde_json::{Map, Value, json};

use crate::scores::Scores;
use crate::statistic::Statistic;

/// Gives the keys from `token_count` to `warnings`. Values by layer are NumPy arrays, with NaN for
/// null.
pub(super) fn scores_dict<'py>(py: Python<'py>, scores: &Scores) -> PyResult<Bound<'py, PyDict>> {
    Ok(object(py, &json!(scores))?.cast_into()?)
}

fn object<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into_bound_py_any(py),
            None => number.as_f64().into_bound_py_any(py),
        },
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(members) => {
            let members: PyResult<Vec<_>> = members.iter().map(|it| object(py, it)).collect();
            Ok(PyList::new(py, members?)?.into_any())
        }
        Value::Object(entries) => Ok(dict(py, entries)?.into_any()),
    }
}

fn dict<'py>(py: Python<'py>, entries: &Map<String, Value>) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (key, value) in entries {
        let is_series = Statistic::GEOMETRIC.iter().any(|statistic| statistic.name() == key);
        let value = match value {
            Value::Array(layers) if is_series => array(py, layers.iter())?,
            Value::Array(layers) if key == Statistic::Spectrum.name() => matrix(py, layers)?,
            other => object(py, other)?,
        };
        dict.set_item(key, value)?;
    }
    Ok(dict)
}

/// Makes a NumPy array through a buffer, which needs none of NumPy's C interface.
fn array<'a, 'py>(
    py: Python<'py>,
    values: impl Iterator<Item = &'a Value>,
) -> PyResult<Bound<'py, PyAny>> {
    static FROM_BUFFER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let values: Vec<_> = values.map(|value| value.as_f64().unwrap_or(f64::NAN)).collect();
    let buffer = PyByteArray::new(py, bytemuck::cast_slice(&values));
    FROM_BUFFER.import(py, "numpy", "frombuffer")?.call1((buffer,))
}

/// A row that is null is all NaN.
fn matrix<'py>(py: Python<'py>, rows: &[Value]) -> PyResult<Bound<'py, PyAny>> {
    let width = rows.iter().find_map(Value::as_array).map_or(0, Vec::len);
    let values = rows.iter().flat_map(|row| (0..width).map(move |at| &row[at]));
    array(py, values)?.call_method1("reshape", (rows.len(), width))
}
