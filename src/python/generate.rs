//! `Engine.generate`: the model decodes in the background, while the calling thread asks the
//! fallback and writes the records.

use std::sync::Arc;

use gramlens_judge::Judge;
use gramlens_records::ordered::GROUP;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::background::Background;
use super::records;
use crate::engine::{pass_on, with_reply};
use crate::error::Result;
use crate::generation::{Answer, AnsweredBy, Generation};
use crate::pipeline::generate::{Sample, Sampler};

/// Gives one record for each sample of each question, in order.
pub(super) fn generate<'py>(
    sampler: Sampler,
    encoded: &Bound<'py, PyAny>,
    fallback: Option<&Bound<'py, PyAny>>,
) -> PyResult<Vec<Option<Bound<'py, PyDict>>>> {
    let read =
        records::read(encoded)?.map(|it| it.map(|(dict, entry)| (dict, sampler.question(&entry))));
    let (given, questions): (Vec<_>, Vec<_>) = read.collect::<PyResult<_>>()?;
    let samples = Arc::new(sampler.expand(questions, 0));
    let (generation, per_question) = (sampler.generation.clone(), sampler.samples as usize);

    let asked = samples.clone();
    let decoding = Background::start(move |ready| {
        // The model and the probe are checked even if there are no questions.
        sampler.check()?;
        let mut scheduler = sampler.engine.scheduler();
        for (group, first) in asked.chunks(GROUP).zip((0..).step_by(GROUP)) {
            let mut deliver = |index: usize, answer| pass_on(ready, (first + index, answer));
            if sampler.answer(&mut scheduler, group, &mut deliver)?.is_break() {
                break;
            }
        }
        Result::<()>::Ok(())
    })?;

    let mut results = vec![None; samples.len()];
    decoding.finish(encoded.py(), |(at, answer): (usize, _)| {
        let answer = match (answer, fallback) {
            (Ok(answer), Some(fallback)) if answer.answered_by == AnsweredBy::Nobody => {
                Ok(ask(fallback, answer)?)
            }
            (answer, _) => answer,
        };
        let record = record(&given[at / per_question], &samples[at], answer, &generation)?;
        results[at] = Some(record);
        Ok(())
    })??;
    Ok(results)
}

/// An exception fails only this answer, unless it is one such as `KeyboardInterrupt`.
fn ask(fallback: &Bound<'_, PyAny>, withheld: Answer) -> PyResult<Answer> {
    let py = fallback.py();
    let messages = loads(py, &serde_json::json!(withheld.asked.conversation()).to_string())?;
    let reply = match fallback.call1((messages,)).and_then(|reply| reply.extract()) {
        Err(error) if !error.is_instance_of::<PyException>(py) => return Err(error),
        reply => reply.map_err(|error| error.to_string()),
    };
    Ok(with_reply(withheld, reply))
}

fn record<'py>(
    given: &Bound<'py, PyDict>,
    Sample { question, number }: &Sample,
    answer: Result<Answer>,
    generation: &Generation,
) -> PyResult<Bound<'py, PyDict>> {
    let (line, case) = question.record(*number, &answer, generation);
    let labels = Judge::Match.label(case.as_slice());
    let line = labels.into_iter().fold(line, |line, label| Judge::Match.mark(line, label));
    let record = loads(given.py(), &line.end())?.cast_into::<PyDict>()?;
    records::copy(given, question.copied().map(|(key, _)| key), &record)?;
    // The JSON has only stand-ins for ids that it cannot hold.
    for (to, from) in question.given_ids() {
        record.set_item(to, given.get_item(from)?)?;
    }
    if let Err(error) = answer {
        record.set_item("error", error.to_string())?;
    }
    Ok(record)
}

fn loads<'py>(py: Python<'py>, json: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("json")?.call_method1("loads", (json,))
}
