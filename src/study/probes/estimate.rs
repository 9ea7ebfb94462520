//! How much disk a study needs, from the lengths of a few answers.
//!
//! Its time is not foretold. A few questions fill no batch, and the pace of scoring says little
//! about that of decoding. Instead each stage tells its time left from its own pace.

use anyhow::Result;
use gramlens_fit::probes::cost::ModelSize;

use super::sampling::SAMPLES;
use super::sets::Set;
use crate::engine::Engine;
use crate::generation::Generation;
use crate::study::inputs::model_size;

/// So many questions of the first set are answered.
const TRIED: usize = 3;
/// A record of `generate` takes about so many bytes.
const RECORD_BYTES: usize = 1500;

/// Estimates the bytes of a whole run. The `others` answer the first set's held-out questions.
pub(crate) fn disk_bytes(engine: &Engine, sets: &[Set], others: &[ModelSize]) -> Result<u64> {
    let (model, first) = (&model_size(&engine.description), &sets[0]);
    let some = first.questions.iter().step_by(first.questions.len().div_ceil(TRIED)).cloned();
    let answers = engine.generate(&Vec::from_iter(some), &Generation::default())?;
    let answered = answers
        .iter()
        .flatten()
        .map(|it| it.asked.answered(it.text().unwrap_or_default(), it.reasoning()));
    let marks = answered.filter_map(|it| Some(engine.encoder.whole(&it).ok()?.marks));
    let spans: Vec<_> = marks.map(|it| it.question.len() + it.response.len()).collect();
    let span = spans.iter().sum::<usize>() / spans.len().max(1);

    // Every answer keeps two states of each block. The first set's also keep their span at one.
    let states =
        |model: &ModelSize, span| (2 * model.blocks + span) * model.width * size_of::<f32>();
    let own = sets.iter().enumerate().map(|(at, set)| {
        let answer = RECORD_BYTES + states(model, if at == 0 { span } else { 0 });
        set.questions.len() * answer + set.held_out * (SAMPLES + 1) * RECORD_BYTES
    });
    let others = others.iter().map(|other| first.held_out * (RECORD_BYTES + states(other, span)));
    Ok(own.chain(others).sum::<usize>() as u64)
}
