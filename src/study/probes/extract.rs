//! One pass over a model's answers, which gives all that any experiment reads of them.

use anyhow::{Context, Result, bail};
use gramlens_fit::probes::cost::Tokens;
use gramlens_fit::probes::data::{Answer, Gatherer, fixed_block};
use gramlens_fit::train::Table;
use gramlens_judge::normalized;
use serde::{Deserialize, Serialize};

use super::Subject;
use super::kept::{Kept, digest};
use super::sets::Written;
use crate::engine::Engine;
use crate::error::Error;
use crate::plan::batching::rows_of;
use crate::probe::{Pooling, ProbeSpan, Score};
use crate::request::{Request, RequestRecord};
use crate::scores::Scores;
use crate::sequence::Encoded;
use crate::spec::Spec;
use crate::statistic::Statistic;
use crate::study::grouping::{Grouping, Ties};
use crate::study::inputs::{NO_ROOM, model_size, row};
use crate::tap::{Tap, TapSpan, Tapped};

/// A piece of work ends when its questions and responses have so many bytes: about one batch.
const PIECE_BYTES: usize = 6000;

/// This is what is kept of an answer beside its states.
#[derive(Serialize, Deserialize)]
struct Extracted {
    tokens: Tokens,
    row: Vec<Option<f64>>,
    /// Its states take so many floats.
    floats: usize,
}

/// Asks for the last state at these blocks, of the question or with a `reach` of the response.
pub(super) fn last_states(blocks: Vec<usize>, reach: Option<f64>) -> Spec {
    let tap = Tap {
        blocks,
        span: TapSpan::Probed { span: ProbeSpan::Answer, reach, most: 1 },
        pooling: Some(Pooling::Last),
        log_probs: false,
    };
    Spec { tap: Some(tap), ..Spec::default().statistics([]) }
}

/// Asks for the statistics of `train --features log_prob,geometry`, and each token's states.
pub(super) fn spec(engine: &Engine) -> Spec {
    let span = TapSpan::Probed { span: ProbeSpan::Answer, reach: Some(1.0), most: usize::MAX };
    let tap =
        Tap { blocks: (0..engine.layer_count()).collect(), span, pooling: None, log_probs: false };
    Spec { tap: Some(tap), ..Spec::default().statistics(Score::all().map(Statistic::of)) }
}

/// A request's own failure is a result. Any other stops the run, so that it is not kept.
pub(super) fn outcome<T>(result: Result<T, Error>) -> Result<Result<T, String>> {
    match result {
        Err(Error::Request(cause)) => Ok(Err(cause)),
        Err(error) => bail!(error),
        Ok(it) => Ok(Ok(it)),
    }
}

fn at_each_layer(states: &Tapped, vector: usize) -> Vec<f32> {
    let layers = (0..states.layers).filter_map(|layer| states.vectors(layer).nth(vector));
    layers.flatten().copied().collect()
}

/// Returns an answer's states in the order in which [`Gatherer::push`] takes them.
fn states(
    engine: &Engine,
    request: &Request,
    all: &Tapped,
    has_span: bool,
) -> Result<Vec<f32>, Error> {
    let prompt = engine.encoder.prompt(&request.as_generated())?;
    let mut values = if prompt.tokens == all.tokens[..all.marks.question.end] {
        at_each_layer(all, all.marks.question.len() - 1)
    } else {
        // Its last token has merged with the response, which a question probe must not see.
        let alone = engine.score(request, &last_states((0..all.layers).collect(), None))?;
        at_each_layer(&alone.states.expect("the spec has a tap"), 0)
    };
    values.extend(at_each_layer(all, all.vectors.len() - 1));
    if has_span {
        values.extend(all.vectors(fixed_block(&model_size(&engine.description))).flatten());
    }
    match values.iter().all(|value| value.is_finite()) {
        true => Ok(values),
        false => Err(Error::Request("a state is not finite".into())),
    }
}

type Piece = (Vec<Result<Extracted, String>>, Vec<f32>);

fn pass(engine: &Engine, requests: &[Request], table: &Table, has_span: bool) -> Result<Piece> {
    let spec = spec(engine);
    let encoded = engine.encode_all(requests.iter().cloned().map(Ok).collect(), &spec)?;
    let size = |it: &Encoded| (it.sequences.len() - 1, rows_of(&it.sequences));
    let sizes: Vec<_> = encoded.iter().map(|it| it.as_ref().map_or((0, 0), size)).collect();
    let (mut all, mut values) = (Vec::new(), Vec::new());
    let mut take = |scores: Result<Scores, Error>| -> Result<()> {
        let (request, (variants, rows)) = (&requests[all.len()], sizes[all.len()]);
        let extracted = scores.and_then(|scores| {
            let tapped = scores.states.as_ref().expect("the spec has a tap");
            let states = states(engine, request, tapped, has_span)?;
            let (total, variant_rows) = (scores.token_count, rows - scores.token_count);
            let tokens = Tokens { variants, variant_rows, ..Tokens::new(&tapped.marks, total) };
            values.extend(&states);
            Ok(Extracted { tokens, row: row(table, &scores), floats: states.len() })
        });
        all.push(outcome(extracted)?);
        Ok(())
    };
    let mut stream = engine.stream(&spec)?;
    encoded.into_iter().flat_map(|it| stream.push(it)).try_for_each(&mut take)?;
    stream.flush().into_iter().try_for_each(take)?;
    Ok((all, values))
}

/// Adds a set's labelled answers to the `gatherer`, and gives the causes of those that failed.
/// `progress` is told how many more answers are done.
pub(crate) fn extract(
    model: Subject,
    (set, written): (usize, &[Written]),
    kept: &Kept,
    gatherer: &mut Gatherer,
    progress: &mut dyn FnMut(usize),
) -> Result<Vec<String>> {
    let mut labelled = Vec::new();
    for (number, it) in written.iter().enumerate().filter(|(_, it)| it.wrong.is_some()) {
        labelled.push((number, it, it.record.open_request()?));
    }
    let ties = Vec::from_iter(written.iter().map(|it| Ties::of(&it.record)));
    let groups = Grouping::new(&Vec::from_iter(&ties)).groups;
    let (identity, mut bytes, mut failures) = (model.identity(), 0, Vec::new());
    let ends_piece = |(_, _, request): &(_, _, Request)| {
        let texts = [request.question_text(), request.response_text()];
        bytes += texts.iter().flatten().map(String::len).sum::<usize>();
        let is_full = bytes >= PIECE_BYTES;
        bytes *= usize::from(!is_full);
        is_full
    };
    for piece in labelled.split_inclusive(ends_piece) {
        let key = (&identity, set == 0, Vec::from_iter(piece.iter().map(|it| it.1.digest)));
        let (extracted, values) = kept.get("states", key, || {
            let requests: Vec<_> = piece.iter().map(|it| it.2.clone()).collect();
            pass(model.engine, &requests, &gatherer.table, set == 0)
        })?;
        let mut values = &values[..];
        for (&(number, written, ref request), extracted) in piece.iter().zip(extracted) {
            let Extracted { tokens, row, floats } = match extracted {
                Ok(extracted) => extracted,
                Err(cause) => {
                    failures.push(format!("record {}: {cause}", number + 1));
                    continue;
                }
            };
            let answer = Answer {
                set,
                number,
                question: normalized(&request.question_alone()),
                group: groups.of[number],
                hash: request.question_hash(),
                wrong: written.wrong == Some(true),
                digest: digest((&identity, written.digest)),
                tokens,
            };
            let states = values.split_off(..floats).context("the kept states are damaged")?;
            gatherer.push(answer, row, states).context(NO_ROOM)?;
        }
        progress(piece.len());
    }
    Ok(failures)
}
