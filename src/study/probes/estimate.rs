//! How much time and disk a study needs, from the pace of a few questions on this machine.

use std::time::Instant;

use anyhow::Result;
use gramlens_fit::probes::cost::{ModelSize, Tokens};

use super::extract;
use super::sampling::SAMPLES;
use super::sets::Set;
use crate::engine::Engine;
use crate::generation::Generation;
use crate::plan::batching::rows_of;
use crate::request::Request;
use crate::sequence::Sequence;
use crate::study::inputs::model_size;
use crate::tap::Tapped;

/// So many questions of each set are answered and timed.
const TRIED: usize = 3;
/// These are the seconds that one core spends for each number of the last states: in all
/// experiments on any set, and in the first set's ablations.
const FITTING: f64 = 3e-6;
const ABLATING: f64 = 2e-5;
/// A record of `generate` takes about so many bytes.
const RECORD_BYTES: f64 = 1500.0;

/// This is roughly what a whole run needs.
pub(crate) struct Needed {
    /// This leaves out the time of a judge, and of a model behind a URL.
    pub model_seconds: f64,
    pub fitting_seconds: f64,
    pub disk_bytes: u64,
}

/// Estimates a run. `fallback` answers all sets' held-out questions, and the `others` the first set's.
pub(crate) fn estimate(
    engine: &Engine,
    sets: &[Set],
    fallback: Option<&ModelSize>,
    others: &[ModelSize],
) -> Result<Needed> {
    let (model, spec) = (&model_size(&engine.description), extract::spec(engine));
    let [mut flops, mut floats, mut records, mut fitting, mut timed, mut seconds] = [0.0; 6];
    for (at, set) in sets.iter().enumerate() {
        let some = set.questions.iter().step_by(set.questions.len().div_ceil(TRIED)).cloned();
        let answers = engine.generate(&Vec::from_iter(some), &Generation::default())?;
        let answered = answers
            .iter()
            .flatten()
            .map(|it| it.asked.answered(it.text().unwrap_or_default(), it.reasoning()));
        let requests: Vec<Request> = answered.collect();
        let started = Instant::now();
        let scored = engine.score_all(&requests, &spec)?;
        seconds += started.elapsed().as_secs_f64();
        let tapped: Vec<_> = scored.into_iter().flatten().flat_map(|it| it.states).collect();
        let whole = |it: &Tapped| Sequence { tokens: it.tokens.clone(), span: 0..it.tokens.len() };
        let rows = rows_of(&Vec::from_iter(tapped.iter().map(whole)));
        timed += rows as f64 * model.row_flops;

        let [all, held] =
            [set.questions.len(), set.held_out].map(|it| it as f64 / tapped.len() as f64);
        for tokens in tapped.iter().map(|it| Tokens::new(&it.marks, it.tokens.len())) {
            let sampling = (SAMPLES - 1) as f64 * (tokens.generation(model) - tokens.prompt(model));
            // The samples' pass stops half way up.
            flops += 1.5 * held * (tokens.generation(model) + sampling);
            flops += fallback.map_or(0.0, |it| held * tokens.generation(it));
            records += all + held * (SAMPLES + 1) as f64;
            let others = others.iter().map(|it| (it, held)).filter(|_| at == 0);
            for (model, count) in [(model, all)].into_iter().chain(others) {
                let span = if at == 0 { tokens.question.len() + tokens.response.len() } else { 0 };
                flops += 2.0 * count * tokens.generation(model);
                floats += count * ((2 * model.blocks + span) * model.width) as f64;
            }
        }
        let numbers = (set.questions.len() * model.blocks * model.width) as f64;
        fitting += numbers * (FITTING + if at == 0 { ABLATING } else { 0.0 });
    }
    Ok(Needed {
        model_seconds: flops * seconds / timed,
        fitting_seconds: fitting / rayon::current_num_threads().min(4) as f64,
        disk_bytes: (4.0 * floats + RECORD_BYTES * records) as u64,
    })
}
