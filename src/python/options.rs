//! Keyword arguments as a [`Spec`] or a [`Generation`]. `None` stands for the default.

use std::path::PathBuf;

use gramlens_records::ordered::GROUP;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::probe::PyProbe;
use crate::choices::{PERTURBS, SPANS, one_of, statistic};
use crate::error::Error;
use crate::generation::Generation;
use crate::pipeline::generate::default_temperature;
use crate::probe::Probe;
use crate::spec::Spec;
use crate::statistic::Statistic;

/// This is more layers than any model has. An absurd range is refused without being counted out.
const MOST_MEMBERS: usize = 1 << 16;

/// Reads `statistics`, `layers`, `span`, `ridge`, `perturb` and `probe`, and refuses other keys.
/// What depends on a model is not checked yet.
pub(super) fn spec(options: Option<&Bound<'_, PyDict>>) -> PyResult<Spec> {
    let mut spec = Spec::default();
    for (name, value) in options.into_iter().flatten() {
        let name: &str = name.extract()?;
        spec = match name {
            "statistics" | "layers" | "span" | "ridge" | "perturb" | "probe" if value.is_none() => {
                spec
            }
            "statistics" => spec.statistics(statistics(&value)?),
            "layers" => spec.layers(layers(&value)?),
            "span" => spec.span(one_of(name, &typed::<String>(name, &value, "a string")?, &SPANS)?),
            "ridge" => spec.ridge(typed(name, &value, "a number")?),
            "perturb" => {
                spec.perturb(one_of(name, &typed::<String>(name, &value, "a string")?, &PERTURBS)?)
            }
            "probe" => spec.probe(&probe(&value)?),
            _ => return Err(unknown(name)),
        };
    }
    Ok(spec)
}

/// Reads the options of `generate`, and the number of samples of each question.
pub(super) fn generation(options: Option<&Bound<'_, PyDict>>) -> PyResult<(Generation, u64)> {
    let (mut generation, mut samples, mut temperature) = (Generation::default(), 1, None);
    for (name, value) in options.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let name: &str = name.extract()?;
        match name {
            "samples" => samples = count(name, &value)?,
            "temperature" => temperature = Some(typed(name, &value, "a number")?),
            "top_p" => generation.top_p = typed(name, &value, "a number")?,
            "seed" => generation.seed = count(name, &value)?,
            "max_tokens" => generation.max_tokens = Some(count(name, &value)?),
            "max_reasoning_tokens" => generation.max_reasoning_tokens = Some(count(name, &value)?),
            "system" => generation.system = Some(typed(name, &value, "a string")?),
            "probe" => generation.probe = Some(probe(&value)?),
            "max_risk" => generation.max_risk = Some(typed(name, &value, "a number")?),
            _ => return Err(unknown(name)),
        }
    }
    if !(1..=GROUP as u64).contains(&samples) {
        Err(Error::Spec(format!("samples is {samples}; it must be from 1 to {GROUP}")))?;
    }
    generation.temperature = temperature.unwrap_or(default_temperature(samples));
    generation.check()?;
    Ok((generation, samples))
}

/// Reads one name, or any iterable of names.
fn statistics(value: &Bound<'_, PyAny>) -> PyResult<Vec<Statistic>> {
    let named = |name: &Bound<'_, PyAny>| {
        Ok(statistic(&typed::<String>("a statistic", name, "a string")?)?)
    };
    members(value)?.iter().map(named).collect()
}

/// Reads one layer, or any iterable of layers.
fn layers(value: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    members(value)?.iter().map(|layer| count("a layer", layer)).collect()
}

/// Lists an iterable's members. A string or a number is its own only member.
fn members<'py>(value: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    match value.try_iter() {
        Ok(members) if !value.is_instance_of::<PyString>() => members.take(MOST_MEMBERS).collect(),
        _ => Ok(vec![value.clone()]),
    }
}

fn probe(value: &Bound<'_, PyAny>) -> PyResult<Probe> {
    match value.cast::<PyProbe>() {
        Ok(probe) => Ok(probe.get().0.clone()),
        Err(_) => {
            let name: PathBuf = typed("probe", value, "a Probe or a path")?;
            Ok(PyProbe::new(value.py(), name, None)?.0)
        }
    }
}

fn count<T: TryFrom<i128>>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    let number: i128 = typed(name, value, "an integer")?;
    let limit = if number < 0 { "must not be negative" } else { "is too large" };
    Ok(T::try_from(number).map_err(|_| Error::Spec(format!("{name} {limit}: it is {number}")))?)
}

/// PyO3's own complaint would not name the option.
fn typed<'py, T: FromPyObjectOwned<'py>>(
    name: &str,
    value: &Bound<'py, PyAny>,
    expected: &str,
) -> PyResult<T> {
    value
        .extract()
        .map_err(|_| PyTypeError::new_err(format!("{name} must be {expected}, not {value:?}")))
}

fn unknown(name: &str) -> PyErr {
    PyTypeError::new_err(format!("there is no option {name:?}"))
}
