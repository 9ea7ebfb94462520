//! The baselines that read several samples of a question.

use std::thread;

use anyhow::Result;
use gramlens_fit::probes::comparison::Sampled;

use super::Subject;
use super::extract::{last_states, outcome};
use super::kept::Kept;
use super::sets::Written;
use crate::request::RequestRecord;
use crate::study::eigen_score::eigen_score;
use crate::study::semantic_entropy::semantic_entropy;

pub(crate) const SAMPLES: usize = 10;
/// So many questions are one piece of work.
const PIECE: usize = 20;

/// Maps the items in order, on so many threads of their own: a URL's replies are waited for.
pub(super) fn on_threads<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let parts = items.chunks(items.len().div_ceil(threads).max(1));
        let start = |part: &'_ [T]| Vec::from_iter(part.iter().map(&work));
        let running: Vec<_> = parts.map(|part| scope.spawn(move || start(part))).collect();
        running.into_iter().flat_map(|it| it.join().expect("the work does not panic")).collect()
    })
}

fn measure(model: Subject, written: &[Written]) -> Result<Vec<Sampled>> {
    let Subject { engine, judge, .. } = model;
    let requests: Vec<_> =
        written.iter().map(|it| it.record.exchange()).collect::<Result<_, _>>()?;
    let spec = last_states(vec![engine.layer_count() / 2], Some(1.0));
    let scores = engine.score_all(&requests, &spec)?.into_iter().map(outcome);
    let states: Vec<_> =
        scores.map(|it| Ok(it?.ok().and_then(|it| it.states))).collect::<Result<_>>()?;

    let questions: Vec<_> = written.chunks(SAMPLES).zip(requests.chunks(SAMPLES)).collect();
    let entropies = on_threads(judge.threads(), &questions, |(written, requests)| {
        // The short answer, so that "B" and "B. Five" are one choice.
        let text = |it: &Written| it.text("response").map(|all| it.text("answer").unwrap_or(all));
        let texts: Option<Vec<_>> = written.iter().map(text).collect();
        semantic_entropy(&requests[0].question_alone(), &texts?, judge).ok()
    });
    judge.check()?;
    let sampled = entropies.into_iter().zip(states.chunks(SAMPLES)).map(|(entropy, states)| {
        let last = states.iter().map(|it| Some(it.as_ref()?.vectors(0).next()?.to_vec()));
        Sampled {
            semantic_entropy: entropy,
            eigen_score: last.collect::<Option<Vec<_>>>().map(|last| eigen_score(&last)),
            tokens: states.iter().flatten().map(|it| it.marks.response.len()).sum(),
        }
    });
    Ok(sampled.collect())
}

/// Measures the samples of each question, and tells `progress` how many more are done. A question
/// with a sample that failed has no scores, and one on which the judge failed has no semantic entropy.
pub(crate) fn baselines(
    model: Subject,
    written: &[Written],
    kept: &Kept,
    progress: &mut dyn FnMut(usize),
) -> Result<Vec<Sampled>> {
    let mut sampled = Vec::new();
    for piece in written.chunks(PIECE * SAMPLES) {
        let digests: Vec<_> = piece.iter().map(|it| it.digest).collect();
        let key = (model.identity(), model.judge.fingerprint(), digests);
        sampled.extend(kept.plain("samples", key, || measure(model, piece))?);
        progress(piece.len());
    }
    Ok(sampled)
}
