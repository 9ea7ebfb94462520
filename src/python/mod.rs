//! `gramlens._native`, the extension module behind the package in `python/gramlens`.
//!
//! Records are read and written by the pipeline that the command uses, so both keep one contract.

mod background;
mod command;
mod dlpack;
mod engine;
mod errors;
mod generate;
mod observer;
mod options;
mod probe;
mod records;
mod results;
mod score;

use std::path::{self, PathBuf};

use gramlens_records::reasoning;
use pyo3::prelude::*;

/// Lists where pip may have put NVIDIA's libraries. It does not import `nvidia`, which some of their
/// wheels make an ordinary package that hides those in other directories.
fn nvidia_directories(py: Python<'_>) -> PyResult<Vec<PathBuf>> {
    let entries = py.import("sys")?.getattr("path")?.try_iter()?;
    let directories = entries.filter_map(|entry| entry.ok()?.extract::<PathBuf>().ok());
    Ok(directories.filter_map(|directory| path::absolute(directory.join("nvidia")).ok()).collect())
}

/// Gives the character at which a reply's answer starts, after any reasoning.
#[pyfunction]
fn answer_start(reply: &str) -> usize {
    reply[..reasoning::answer_start(reply)].chars().count()
}

/// Gives the opening tag of reasoning with which a prompt ends, or an empty string.
#[pyfunction]
fn tag_left_open(prompt: &str) -> &'static str {
    reasoning::left_open(prompt).map_or("", |tags| tags.open)
}

/// Picks those of a tokenizer's added tokens that tell reasoning from an answer.
#[pyfunction]
fn reasoning_markers(added: Vec<String>) -> Vec<String> {
    let is_token = |text: &str| added.iter().any(|it| it == text);
    added.iter().filter(|it| reasoning::is_marker(it, is_token)).cloned().collect()
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::backend::cuda::set_pip_directories(nvidia_directories(module.py())?);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("READ_KEYS", crate::request::read_keys())?;
    module.add("OPTIONAL_KEYS", crate::request::optional_keys())?;
    module.add_class::<engine::PyEngine>()?;
    module.add_class::<observer::PyObserver>()?;
    module.add_class::<probe::PyProbe>()?;
    module.add_function(wrap_pyfunction!(answer_start, module)?)?;
    module.add_function(wrap_pyfunction!(reasoning_markers, module)?)?;
    module.add_function(wrap_pyfunction!(tag_left_open, module)?)?;
    module.add_function(wrap_pyfunction!(command::run_relayed, module)?)?;
    module.add_function(wrap_pyfunction!(command::run, module)?)
}
