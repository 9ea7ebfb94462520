//! `Engine.score`: the scoring pipeline, with the calling thread as its reader and writer.

use std::sync::mpsc::{self, Receiver};

use gramlens_records::input::Entry;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::background::Background;
use super::records;
use super::results::scores_dict;
use crate::error::{Error, Result};
use crate::pipeline::score::{Outcome, Scorer, Source};
use crate::request::RequestRecord;
use crate::scores::Scores;

/// This many requests are tokenized together.
const TOGETHER: usize = 64;

impl Source for Receiver<Vec<Entry>> {
    fn is_independent(&self) -> bool {
        true
    }

    fn next_entries(&mut self) -> anyhow::Result<Vec<Entry>> {
        Ok(self.recv().unwrap_or_default())
    }
}

/// A scored request is the keys that its result keeps, and its scores.
type Scored = (Vec<String>, Result<Scores>);

pub(super) fn score<'py>(
    scorer: Scorer,
    encoded: &Bound<'py, PyAny>,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let py = encoded.py();
    let (to_score, source) = mpsc::channel();
    let scoring = Background::start(move |ready| {
        scorer.run(Box::new(source), &mut |outcomes| {
            for Outcome { entry, scores } in outcomes {
                let kept = entry.record.entries().map(|(key, _)| key.to_owned()).collect();
                ready.send((kept, scores.clone()))?;
            }
            Ok(())
        })
    })?;

    let (mut given, mut records) = (Vec::new(), records::read(encoded)?.fuse());
    loop {
        let group = records.by_ref().take(TOGETHER);
        let (dicts, entries): (Vec<_>, Vec<_>) = group.collect::<PyResult<_>>()?;
        given.extend(dicts);
        // A pipeline that takes no more has failed, and will say why.
        if entries.is_empty() || to_score.send(entries).is_err() {
            break;
        }
    }
    drop(to_score);

    let mut results = Vec::with_capacity(given.len());
    let ended = scoring.finish(py, |scored| {
        results.push(result(&given[results.len()], results.len() + 1, scored)?);
        Ok(())
    })?;
    ended.map(|()| results).map_err(|error| match error.downcast::<Error>() {
        Ok(error) => error.into(),
        Err(other) => PyRuntimeError::new_err(format!("{other:#}")),
    })
}

fn result<'py>(
    given: &Bound<'py, PyDict>,
    number: usize,
    (kept, scores): Scored,
) -> PyResult<Bound<'py, PyDict>> {
    let result = PyDict::new(given.py());
    result.set_item("id", number)?;
    records::copy(given, kept.iter().map(String::as_str), &result)?;
    match scores {
        Ok(scores) => result.update(scores_dict(given.py(), &scores)?.as_mapping())?,
        Err(error) => result.set_item("error", error.to_string())?,
    }
    Ok(result)
}
