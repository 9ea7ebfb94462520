//! `Engine.generate`: the model decodes in the background, while the calling thread asks the
//! fallback and writes the records.

use std::sync::Arc;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::background::Background;
use super::records;
use crate::cli::generate::question::Question;
use crate::cli::ordered::GROUP;
use crate::engine::{Engine, pass_on, with_reply};
use crate::error::Result;
use crate::generation::{Answer, AnsweredBy, Generation};
use crate::study::judge::Judge;

/// One record for each sample of each question, in order.
pub(super) fn generate<'py>(
    engine: Arc<Engine>,
    encoded: &Bound<'py, PyAny>,
    (generation, samples): (Generation, u64),
    fallback: Option<&Bound<'py, PyAny>>,
) -> PyResult<Vec<Option<Bound<'py, PyDict>>>> {
    if let Some(refusal) = engine.encoder.text_refusal() {
        return Err(crate::Error::Model(refusal.to_string()).into());
    }
    let read =
        records::read(encoded)?.map(|it| it.map(|(dict, entry)| (dict, Question::new(&entry))));
    let (given, questions): (Vec<_>, Vec<_>) = read.collect::<PyResult<_>>()?;
    let questions = Arc::new(questions);

    let (asked, how) = (questions.clone(), generation.clone());
    let decoding = Background::start(move |ready| {
        let mut jobs = Vec::new();
        for (at, question) in asked.iter().enumerate() {
            for sample in 0..samples {
                match &question.task {
                    Ok(task) => jobs.push(((at, sample), (&task.request, sample))),
                    Err(error) => _ = ready.send(((at, sample), Err(error.clone()))),
                }
            }
        }
        // Even without questions, the probe is checked.
        engine.generate(&[], &how)?;
        for group in jobs.chunks(GROUP) {
            let (places, group): (Vec<_>, Vec<_>) = group.iter().copied().unzip();
            let mut is_wanted = true;
            engine.decode(&group, &how, &mut |index, answer| {
                let flow = pass_on(ready, (places[index], answer));
                is_wanted = flow.is_continue();
                flow
            })?;
            if !is_wanted {
                break;
            }
        }
        Result::<()>::Ok(())
    })?;

    let mut results = vec![None; given.len() * samples as usize];
    decoding.finish(encoded.py(), |((at, sample), answer)| {
        let answer = match (answer, fallback) {
            (Ok(answer), Some(fallback)) if answer.answered_by == AnsweredBy::Nobody => {
                Ok(ask(fallback, answer)?)
            }
            (answer, _) => answer,
        };
        let record = record(&given[at], &questions[at], sample, answer, &generation)?;
        results[at * samples as usize + sample as usize] = Some(record);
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
    question: &Question,
    sample: u64,
    answer: Result<Answer>,
    generation: &Generation,
) -> PyResult<Bound<'py, PyDict>> {
    let line = match &answer {
        Ok(answer) => {
            let (line, case) = question.answered(sample, answer, generation);
            let labels = Judge::Match.label(case.as_slice());
            labels.into_iter().fold(line, |line, label| line.label(label, &Judge::Match))
        }
        Err(error) => question.failed(sample, error),
    };
    let record = loads(given.py(), &line.end())?.cast_into::<PyDict>()?;
    records::copy(given, question.copied().map(|(key, _)| key), &record)?;
    // The JSON has only stand-ins for the ids.
    for (to, from) in [("id", "id"), ("question_id", "id"), ("question_id", "question_id")] {
        if let Some(id) = given.get_item(from)?.filter(|id| !id.is_none()) {
            record.set_item(to, id)?;
        }
    }
    if let Err(error) = answer {
        record.set_item("error", error.to_string())?;
    }
    Ok(record)
}

fn loads<'py>(py: Python<'py>, json: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("json")?.call_method1("loads", (json,))
}
