//! `gramlens.Probe`.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::probe::Probe;

/// A small network that reads one layer of one model, and gives the risk of a wrong answer.
///
/// `gramlens train` writes the file. A pickle holds the weights, and not the path.
#[pyclass(name = "Probe", module = "gramlens", frozen)]
pub(super) struct PyProbe(pub Probe);

#[pymethods]
impl PyProbe {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Ok(Self(Probe::load(path)?))
    }

    /// Whether it reads the response too, and so can judge only a finished answer.
    #[getter]
    fn reads_answer(&self) -> bool {
        self.0.reads_answer()
    }

    /// The key under which its training records had their passages, if they had any.
    #[getter]
    fn context(&self) -> Option<String> {
        self.0.settings().context.clone()
    }

    #[staticmethod]
    fn _from_bytes(bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(Probe::from_bytes(bytes)?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        Ok((py.get_type::<Self>().getattr("_from_bytes")?, (self.0.to_bytes(),)))
    }

    fn __repr__(&self) -> String {
        let reads = if self.0.reads_answer() { "answers" } else { "questions" };
        let model = self.0.settings().model.name.as_deref().unwrap_or("any model of its width");
        format!("<gramlens.Probe of {reads}, for {model}>")
    }
}
