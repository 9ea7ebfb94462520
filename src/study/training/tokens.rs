//! Gets what a token probe is trained on: each token's states, with its label from the wrong spans.

use std::ops::Range;

use anyhow::{Result, ensure};
use gramlens_fit::train::tokens::{Answer, Answers, Token, Trained};
use gramlens_records::Usage;
use gramlens_records::whole_file::WholeFile;

use super::source::{Sieve, Source, check_records, model_of, run_model};
use super::{Recipe, Records};
use crate::engine::Engine;
use crate::error::Error;
use crate::probe::{Probe, Segments, Settings, Site};
use crate::request::Record;
use crate::spec::Spec;
use crate::study::labels::{response_text, response_tokens, wrong_spans};
use crate::study::states::StatesFile;
use crate::tap::{NO_ANSWER, ResponseStates, Tap, TapSpan};

/// This holds the labelled tokens, and what a probe file says of their origin.
pub(crate) struct Gathered {
    source: Source,
    pub answers: Answers,
}

impl Gathered {
    /// Makes a probe of the numbers that were trained on [`Self::answers`].
    pub fn probe(&self, records: &Records, trained: &Trained) -> Result<Probe> {
        let mut lower_sites: Vec<_> = trained.blocks.iter().copied().map(Site).collect();
        let site = lower_sites.pop().expect("a probe reads at least one block");
        let all = Vec::from_iter(0..records.labelled.len());
        let settings = Settings {
            lower_sites,
            per_token: Some(trained.levels),
            ..self.source.settings(records, &all, site, trained.calibration)?
        };
        Ok(Probe::new(settings, trained.tensors.clone())?)
    }
}

/// Says whether a token has a character of a wrong span. The space around a word does not count.
pub(super) fn is_wrong(token: &Range<usize>, text: &[char], spans: &[Range<usize>]) -> bool {
    let is_space = |at: &usize| text.get(*at).is_some_and(|it| it.is_whitespace());
    let is_marked =
        |at| spans.get(spans.partition_point(|it| it.end <= at)).is_some_and(|it| it.start <= at);
    let is_blank = token.clone().all(|at| is_space(&at));
    token.clone().filter(|at| is_blank || !is_space(at)).any(is_marked)
}

/// Gives the text that a record's spans are of. Those of a `tokens` request count tokens, whatever
/// text it has beside them.
pub(super) fn spanned_text(record: &Record) -> Option<String> {
    response_text(record).filter(|_| response_tokens(record).is_none())
}

/// Labels the tokens that will get a risk, and picks out their states.
fn label(
    record: &Record,
    response: &ResponseStates,
    width: usize,
) -> Result<(Answer, Vec<f32>), Error> {
    let refuse = |cause: &str| Err(Error::Request(cause.into()));
    let text = spanned_text(record);
    let count = response.tokens.len();
    let characters = Vec::from_iter(text.iter().flat_map(|text| text.chars()));
    let segments = match (&text, &response.bounds) {
        _ if count == 0 => Segments::default(),
        (Some(text), Some(bounds)) if bounds[count] <= characters.len() => {
            Segments::new(text, bounds)
        }
        (None, None) => Segments::without_text(count),
        (None, Some(_)) => return refuse(r#"there is no response to read: add "response""#),
        (Some(_), _) => {
            return refuse(
                "the states do not say where its tokens stand in the response: save them again, with score --save-states or with observe and a tokenizer",
            );
        }
    };
    if segments.tokens.is_empty() {
        return refuse(NO_ANSWER);
    }
    let spans = wrong_spans(record)?.unwrap_or_default();
    let token = |(at, place): &(usize, Range<usize>)| {
        let log_prob = response.log_probs.get(*at).copied().unwrap_or(f32::NAN);
        Token::new(response.tokens[*at], log_prob, is_wrong(place, &characters, &spans))
    };
    let tokens: Vec<_> = segments.tokens.iter().map(token).collect();
    if !spans.is_empty() && !tokens.iter().any(Token::is_wrong) {
        return refuse(r#""wrong_spans" has only reasoning or white space, which get no risk"#);
    }
    let sentences =
        segments.sentences.iter().map(|it| [it.members.start, it.members.end]).collect();
    let mut states = Vec::new();
    for layer in response.states.chunks(count * width) {
        segments.tokens.iter().for_each(|(at, _)| states.extend(&layer[at * width..][..width]));
    }
    Ok((Answer { tokens, sentences }, states))
}

/// Gives a function that takes each labelled record's states in turn, and adds the sound ones to
/// `answers`, whose file is beside `output`.
fn labeller<'a>(
    records: &'a mut Records,
    answers: &'a mut Answers,
    output: &'a WholeFile,
) -> impl FnMut(Result<ResponseStates, Error>) -> Result<()> + 'a {
    let (mut reread, mut sieve) = (records.reread(), Sieve::new(records));
    move |response| {
        let record = reread.next().expect("there is one result for each record")?;
        let labelled = response.and_then(|response| label(&record, &response, answers.width));
        let kept = sieve.take(labelled.as_ref().map(|(_, states)| &states[..]))?;
        match kept.and(labelled.ok()) {
            Some((answer, states)) => output.explain(answers.push(&answer, &states)),
            None => Ok(()),
        }
    }
}

/// Runs the model for the states. `progress` is told how many more records are done.
pub(crate) fn from_model(
    engine: &Engine,
    records: &mut Records,
    recipe: &Recipe,
    output: &WholeFile,
    progress: &mut dyn FnMut(usize),
) -> Result<Gathered> {
    let blocks = recipe.blocks((0..engine.layer_count()).collect())?;
    let mut answers = Answers::new(blocks.clone(), engine.description.width, output.scratch()?);
    let tap = Tap {
        blocks,
        span: TapSpan::Response,
        pooling: None,
        log_probs: engine.load_head().is_ok(),
    };
    let spec = Spec { tap: Some(tap), ..Spec::default().statistics([]) };
    let (requests, mut take) = (records.requests(), labeller(records, &mut answers, output));
    run_model((engine, &spec, None), requests, progress, move |scores| {
        take(scores.map(|it| it.states.expect("the spec has a tap").into_response()))
    })?;
    records.check()?;
    Ok(Gathered { source: Source::of_model(engine, records)?, answers })
}

/// Takes the states from a file. No model runs.
pub(crate) fn from_file(
    file: &StatesFile,
    records: &mut Records,
    recipe: &Recipe,
    output: &WholeFile,
    engine: Option<&Engine>,
) -> Result<Gathered> {
    check_records(file, records)?;
    ensure!(
        file.marks.is_some(),
        Usage("a token probe reads each token's states, and these are one row for each record: give a \
         file from score --save-states or from observe".into())
    );
    let (model, blocks) = (model_of(file, file.columns, engine)?, recipe.blocks(file.blocks())?);
    let mut answers = Answers::new(blocks.clone(), file.columns, output.scratch()?);
    let indices: Vec<_> = records.labelled.iter().map(|record| record.index).collect();
    let responses = indices.into_iter().map(|index| file.response(index, &blocks));
    responses
        .map(|it| it.ok_or_else(|| Error::Request("no states were saved for it".into())))
        .try_for_each(labeller(records, &mut answers, output))?;
    records.check()?;
    Ok(Gathered { source: Source::of_file(file, model, records)?, answers })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_in_a_span_does_not_make_the_next_word_wrong() {
        let text = Vec::from_iter("in Chile, by  the".chars());
        let tokens = [0..2, 2..6, 6..8, 8..9, 9..12, 12..13, 13..17];
        let wrong =
            |spans: &[Range<usize>]| tokens.clone().map(|it| u8::from(is_wrong(&it, &text, spans)));
        assert_eq!(wrong(&[3..8, 8..10]), [0, 1, 1, 1, 0, 0, 0]);
        assert_eq!(wrong(&[1..3, 11..15]), [1, 0, 0, 0, 1, 1, 1]);
    }
}
