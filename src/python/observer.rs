//! The observer behind `gramlens.observe`, which makes its calls from inside the model's pass.

use std::path::PathBuf;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use gramlens_records::whole_file::WholeFile;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyDict};

use super::background::refuse_fork;
use super::dlpack::Tensor;
use super::errors::of_command;
use super::options;
use super::results::scores_dict;
use crate::error::Result;
use crate::observer::{Attention, Observed, Observer, Segment};
use crate::probe::Identity;
use crate::study::states::{Origin, StatesWriter, hashes};
use crate::tap::{Tap, TapSpan};

#[pyclass(name = "Observer", module = "gramlens._native", frozen)]
pub(super) struct PyObserver {
    observer: Mutex<Observer>,
    /// Each result's states go here, until the file is written.
    states: Mutex<Option<StatesWriter>>,
}

/// This mirrors `Marks` in `_sequences.py`.
#[derive(FromPyObject)]
struct Marks {
    id: u64,
    tokens: Vec<u32>,
    question_start: usize,
    response: Option<(usize, usize)>,
    answer: Option<(usize, usize)>,
    text: Option<(String, Vec<usize>)>,
}

impl From<Marks> for Observed {
    fn from(marks: Marks) -> Self {
        let [response, answer] =
            [marks.response, marks.answer].map(|it| it.map(|(start, end)| start..end));
        let it = Observed::new(marks.id).end(marks.tokens.len()).tokens(marks.tokens);
        let it = it.question_start(marks.question_start);
        let it = marks.text.into_iter().fold(it, |it, (text, bounds)| it.text(text, bounds));
        answer.into_iter().fold(response.into_iter().fold(it, Observed::response), Observed::answer)
    }
}

impl PyObserver {
    /// Runs `work` on the observer, with the GIL released.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Observer) -> Result<T> + Send,
    ) -> PyResult<T> {
        refuse_fork()?;
        Ok(py.detach(|| work(&mut self.observer.lock().unwrap_or_else(PoisonError::into_inner)))?)
    }

    fn writer(&self) -> MutexGuard<'_, Option<StatesWriter>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl PyObserver {
    /// `heads` are as [`ObserverBuilder::heads`](crate::ObserverBuilder::heads) takes them, and
    /// `cuda` is a device and one of PyTorch's streams on it. `saved` is the path for the states, and the
    /// model's name.
    #[new]
    #[pyo3(signature = (layer_count, width, heads, cuda, budget, saved, **options))]
    fn new(
        layer_count: usize,
        width: usize,
        heads: (usize, usize, usize),
        cuda: Option<(usize, usize)>,
        budget: usize,
        saved: Option<(PathBuf, Option<String>)>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let (mut spec, mut states) = (options::spec(options)?, None);
        if let Some((path, name)) = saved {
            let blocks = spec.resolve_layers(layer_count)?;
            let model = Identity::of_shape(name, width, Some(layer_count));
            let writer = WholeFile::new(&path)
                .and_then(|file| StatesWriter::new(file, Origin::new(model, None), &blocks));
            states = Some(writer.map_err(|error| of_command(&error))?);
            spec.tap = Some(Tap { blocks, span: TapSpan::Whole, pooling: None, log_probs: true });
        }
        let mut builder = (Observer::builder(layer_count, width).heads(heads.0, heads.1, heads.2))
            .spec(&spec)
            .budget(budget);
        if let Some((ordinal, stream)) = cuda {
            // SAFETY: PyTorch works in the primary context, and never destroys a stream of its own.
            builder =
                unsafe { builder.cuda(ordinal, null_mut(), with_exposed_provenance_mut(stream)) };
        }
        Ok(Self { observer: Mutex::new(builder.build()?), states: Mutex::new(states) })
    }

    /// Says whether it reads this block's states, and its attention.
    fn reads(&self, py: Python<'_>, layer: usize) -> PyResult<(bool, bool)> {
        self.with(py, |it| Ok((it.reads_states(layer), it.reads_attention(layer))))
    }

    fn reads_log_probs(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |it| Ok(it.reads_log_probs()))
    }

    /// Takes `Segment`s of `_sequences.py`.
    fn begin(
        &self,
        py: Python<'_>,
        segments: Vec<(u64, u32, u32, usize, Option<usize>)>,
    ) -> PyResult<()> {
        let segment = |(id, row, count, position, response): (_, u32, u32, _, Option<_>)| {
            let rows = row as usize..row as usize + count as usize;
            response.into_iter().fold(Segment::new(id, rows, position), Segment::response_start)
        };
        self.with(py, |it| it.begin(&Vec::from_iter(segments.into_iter().map(segment))))
    }

    fn states(&self, layer: usize, states: &Bound<'_, PyCapsule>) -> PyResult<()> {
        let (py, states) = (states.py(), Tensor::new(states)?);
        // SAFETY: the model's pass, which alone has the tensor, waits for this call.
        self.with(py, |it| it.states(layer, &unsafe { states.view() }?))
    }

    fn attention(
        &self,
        layer: usize,
        queries: &Bound<'_, PyCapsule>,
        keys: &Bound<'_, PyCapsule>,
        sums: Option<&Bound<'_, PyCapsule>>,
        scale: Option<f32>,
        window: Option<usize>,
    ) -> PyResult<()> {
        let (py, queries, keys) = (queries.py(), Tensor::new(queries)?, Tensor::new(keys)?);
        let sums = sums.map(Tensor::new).transpose()?;
        self.with(py, |it| {
            // SAFETY: as in `states`.
            let view = |tensor| unsafe { Tensor::view(tensor) };
            let attention = Attention::new(view(&queries)?, view(&keys)?);
            let sums = sums.as_ref().map(view).transpose()?;
            let attention = sums.into_iter().fold(attention, Attention::log_sum_exp);
            let attention = scale.into_iter().fold(attention, Attention::scale);
            it.attention(layer, &window.into_iter().fold(attention, Attention::window))
        })
    }

    fn end(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, Observer::end)
    }

    /// Each of `all` is a position, its log-probability and its entropy.
    fn log_probs(&self, py: Python<'_>, id: u64, all: Vec<(usize, f32, f32)>) -> PyResult<()> {
        self.with(py, |it| {
            let give =
                |(at, log_prob, entropy)| it.log_probs(id, at, &[log_prob], Some(&[entropy]));
            all.into_iter().try_for_each(give)
        })
    }

    /// Cuts a sequence to `len` positions, unless it is no longer than that.
    fn truncate(&self, py: Python<'_>, id: u64, len: usize) -> PyResult<()> {
        self.with(py, |it| if it.positions(id) > Some(len) { it.truncate(id, len) } else { Ok(()) })
    }

    fn remove(&self, py: Python<'_>, id: u64) -> PyResult<()> {
        self.with(py, |it| it.remove(id))
    }

    /// A request is an original and its variants. It gives its scores, or an `error`. With `None` the
    /// states get a record that has failed, and the result is empty.
    fn score<'py>(
        &self,
        py: Python<'py>,
        requests: Vec<Option<(Marks, Vec<Marks>)>>,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let text =
            |(original, _): &(Marks, _)| original.text.as_ref().map(|(text, _)| text.clone());
        let texts: Vec<_> = requests.iter().map(|it| it.as_ref().map(text)).collect();
        let observed = |(original, variants): (Marks, Vec<Marks>)| {
            Observed::from(original).variants(variants.into_iter().map(Observed::from))
        };
        let requests: Vec<_> = requests.into_iter().flatten().map(observed).collect();
        let mut all = self.with(py, |it| it.score(&requests))?.into_iter();
        let mut results = Vec::new();
        for text in texts {
            let scores = text.as_ref().and_then(|_| all.next());
            if let Some(writer) = &mut *self.writer() {
                let states = scores.as_ref().and_then(|it| it.as_ref().ok()?.states.as_ref());
                writer.push(hashes(None, text.flatten()), states).map_err(|it| of_command(&it))?;
            }
            results.push(match scores {
                Some(Ok(scores)) => scores_dict(py, &scores)?,
                Some(Err(error)) => [("error", error.to_string())].into_py_dict(py)?,
                None => PyDict::new(py),
            });
        }
        Ok(results)
    }

    /// Writes the file of the states, if one was asked for. Later results add nothing to it.
    fn write_states(&self, py: Python<'_>) -> PyResult<()> {
        let writer = self.writer().take();
        py.detach(|| writer.map_or(Ok(()), StatesWriter::finish)).map_err(|it| of_command(&it))
    }
}
