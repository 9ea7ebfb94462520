//! `gramlens.Probe`.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;

use crate::probe::{Probe, ProbeSpan};
use crate::terminal::download_progress;

/// A small network that reads the states of one model, and gives the risk of a wrong answer.
///
/// `gramlens train` writes the file. If nothing has the `path`, it is a Hugging Face id, whose
/// `revision` is a branch, a tag or a commit. A pickle holds the weights, and not the path.
#[pyclass(name = "Probe", module = "gramlens", frozen, subclass)]
pub(super) struct PyProbe(pub Probe);

#[pymethods]
impl PyProbe {
    #[new]
    #[pyo3(signature = (path, *, revision=None))]
    pub fn new(py: Python<'_>, path: PathBuf, revision: Option<&str>) -> PyResult<Self> {
        let progress = Arc::new(download_progress());
        Ok(Self(py.detach(|| Probe::resolve(&path, revision, Some(progress)))?))
    }

    /// Whether it reads the response too, and so can judge only a finished answer.
    #[getter]
    fn reads_answer(&self) -> bool {
        self.0.reads_answer()
    }

    /// Whether it also gives a risk for each token and each sentence of an answer.
    #[getter]
    fn is_per_token(&self) -> bool {
        self.0.is_per_token()
    }

    /// The key under which its training records had their passages, if they had any.
    #[getter]
    fn context(&self) -> Option<String> {
        self.0.settings().context.clone()
    }

    /// Whether it reads more of the prompt than its last token.
    #[getter]
    fn _reads_prompt(&self) -> bool {
        let settings = self.0.settings();
        settings.network.tokens() > 1 && settings.span != ProbeSpan::Response
    }

    /// Whether its risk has geometric statistics among its terms.
    #[getter]
    fn _reads_geometry(&self) -> bool {
        self.0.combination().is_some_and(|it| it.terms.iter().any(|term| term.layer.is_some()))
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
