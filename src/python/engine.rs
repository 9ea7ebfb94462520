//! The engine behind `gramlens.Engine`, whose signatures and their text are in `_engine.py`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{background, generate, options, score};
use crate::engine::Engine;
use crate::pipeline::generate::Sampler;
use crate::pipeline::score::Scorer;
use crate::spec::Precision;
use crate::statistic::Statistic;
use crate::terminal::download_progress;

#[pyclass(name = "Engine", module = "gramlens._native", frozen)]
pub(super) struct PyEngine(Arc<Engine>);

impl PyEngine {
    fn scorer(&self, options: Option<&Bound<'_, PyDict>>) -> PyResult<Scorer> {
        Ok(Scorer { engine: self.0.clone(), spec: options::spec(options)?, locator: None })
    }
}

#[pymethods]
impl PyEngine {
    /// `template` is Jinja source, or `none`.
    #[new]
    fn new(
        py: Python<'_>,
        model: String,
        device: &str,
        precision: &str,
        revision: Option<String>,
        template: Option<String>,
        adapter: Option<String>,
    ) -> PyResult<Self> {
        let mut builder = Engine::builder(model)
            .device(device.parse()?)
            .precision(Precision::named(precision)?)
            .on_download(download_progress());
        if let Some(revision) = revision {
            builder = builder.revision(revision);
        }
        if let Some(adapter) = adapter {
            builder = builder.adapter(adapter);
        }
        builder = match template {
            None => builder,
            Some(word) if word.eq_ignore_ascii_case("none") => builder.no_template(),
            Some(source) => builder.template(source),
        };
        Ok(Self(Arc::new(background::run(py, || builder.load())?)))
    }

    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    #[getter]
    fn layer_count(&self) -> usize {
        self.0.layer_count()
    }

    /// Says why `auto` took the CPU on a machine with an NVIDIA driver.
    #[getter]
    fn passed_over(&self) -> Option<String> {
        self.0.passed_over.as_ref().map(ToString::to_string)
    }

    #[pyo3(signature = (encoded, **options))]
    fn score<'py>(
        &self,
        encoded: &Bound<'py, PyAny>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        score::score(self.scorer(options)?, encoded)
    }

    /// Lists which of the keys that depend on the options a result may have.
    #[pyo3(signature = (**options))]
    fn optional_keys(&self, options: Option<&Bound<'_, PyDict>>) -> PyResult<Vec<&'static str>> {
        let scorer = self.scorer(options)?;
        let layers = scorer.spec.layers.as_ref().map(|_| "layers");
        let geometric = scorer.spec.geometric().map(Statistic::name);
        Ok(geometric.chain(layers).chain(scorer.own_keys()).collect())
    }

    #[pyo3(signature = (encoded, fallback, **options))]
    fn generate<'py>(
        &self,
        encoded: &Bound<'py, PyAny>,
        fallback: Option<&Bound<'py, PyAny>>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Option<Bound<'py, PyDict>>>> {
        let (generation, samples) = options::generation(options)?;
        let sampler = Sampler { engine: self.0.clone(), generation, samples };
        generate::generate(sampler, encoded, fallback)
    }
}
