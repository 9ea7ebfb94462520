//! What is read token by token: log-probabilities, `per_token` and `spectrum`.

use super::{Readout, finite, take};
use crate::backend::Prediction;
use crate::backend::cpu::standard_score;
use crate::recorder::PassOutput;
use crate::scores::{LogProb, Spectrum, Token};
use crate::sequence::{Encoded, Sequence};
use crate::tap::response_end;
use crate::warning::Warning;

/// A request's log-probabilities.
#[derive(Default)]
pub(super) struct Predictions<'a> {
    pub response: &'a [Prediction],
    /// For each group of sequences, if the request has an answer.
    pub answers: Vec<Answer>,
    is_spoilt: bool,
}

pub(super) struct Answer {
    pub log_prob: Option<LogProb>,
    /// If it has variants. It is NaN or infinite as [`Outcome`](crate::backend::Outcome)'s are.
    pub normalized: Option<f64>,
}

pub(super) fn summary(tokens: &[Prediction]) -> Option<LogProb> {
    LogProb::of(tokens.iter().map(|it| [it.log_prob, it.entropy]))
}

/// Gives [`Tapped::log_probs`](crate::tap::Tapped::log_probs). `unread` starts with the request's
/// predictions.
pub(super) fn tapped(request: &Encoded, unread: &[Prediction]) -> Vec<[f32; 2]> {
    let response = request.predicted.as_ref().and_then(|it| it.response.as_ref());
    let Some((tapping, Sequence { tokens, span })) = request.tapping.as_ref().zip(response) else {
        return Vec::new();
    };
    // A tap renders the request as generation would, which may tokenize its response otherwise.
    let end = response_end(&tapping.marks, tapping.tokens.len());
    let is_same = tapping.tokens[..end].ends_with(&tokens[span.clone()]);
    unread[..span.len()].iter().filter(|_| is_same).map(|it| [it.log_prob, it.entropy]).collect()
}

impl Predictions<'_> {
    pub fn least_likely_answer(&self) -> Option<Option<LogProb>> {
        let known = self.answers.iter().filter_map(|answer| answer.log_prob);
        (!self.answers.is_empty()).then(|| known.min_by(|a, b| a.mean.total_cmp(&b.mean)))
    }

    pub fn warn(&self, warnings: &mut Vec<Warning>) {
        if self.is_spoilt {
            let message = "a logit is not finite; the values that depend on it are null";
            Warning::new("non_finite", message).add_once(warnings);
        }
        if self.answers.iter().any(|answer| answer.normalized.is_some_and(f64::is_infinite)) {
            let message = "all variants give one log-probability, so there is no spread to \
                           normalize by: give two or more that differ";
            Warning::new("no_spread", message).add_once(warnings);
        }
    }
}

impl Readout<'_> {
    /// Takes the request's own from `unread`.
    pub(super) fn predicted<'a>(
        &self,
        request: &Encoded,
        unread: &mut &'a [Prediction],
    ) -> Predictions<'a> {
        let Some(predicted) = &request.predicted else { return Predictions::default() };
        let mut own = take(unread, predicted.sequences().map(|it| it.span.len()).sum());
        let is_spoilt = own.iter().any(|it| !it.log_prob.is_finite());
        let mut next =
            |it: &Option<Sequence>| take(&mut own, it.as_ref().map_or(0, |it| it.span.len()));
        let response = next(&predicted.response);
        let summaries: Vec<_> = predicted.answers.iter().map(next).map(summary).collect();
        let answers = summaries.chunks(request.group_len()).map(|group| {
            let mean = |it: &Option<LogProb>| it.map_or(f64::NAN, LogProb::mean);
            let compare = || standard_score(mean(&group[0]), group[1..].iter().map(mean));
            Answer { log_prob: group[0], normalized: (group.len() > 1).then(compare) }
        });
        Predictions { response, answers: answers.collect(), is_spoilt }
    }

    /// The request's values start at `row` of each layer's, and `row` moves past them.
    pub(super) fn details(
        &self,
        request: &Encoded,
        output: &PassOutput,
        row: &mut usize,
        predictions: &Predictions,
        warnings: &mut Vec<Warning>,
    ) -> (Option<Vec<Token>>, Option<Spectrum>) {
        let (Sequence { tokens, span }, wanted) = (&request.sequences[0], &self.wanted);
        let rows = *row..*row + span.len();
        *row = rows.end;
        let [attention, pivots, spectrum] = output.details.each_ref().map(|all| {
            let layers = all.chunks((all.len() / wanted.layers().max(1)).max(1));
            layers.map(|layer| &layer[rows.clone()]).collect::<Vec<_>>()
        });

        let most = wanted.pivots(self.width);
        if wanted.per_token && span.len() > most {
            let message = format!(
                "tokens past the model's width of {most} have no share of hidden_score: set a \
                 ridge, or take the statistics over the response only"
            );
            Warning::new("longer_than_width", message).add_once(warnings);
        }
        let expected = pivots.iter().flat_map(|layer| layer.iter().take(most));
        let attended = attention.iter().zip(&wanted.blocks).filter(|it| wanted.attends(*it.1));
        if !attended
            .map(|(layer, _)| layer)
            .chain(&spectrum)
            .copied()
            .flatten()
            .chain(expected)
            .all(|it| it.is_finite())
        {
            let message = "an activation is not finite or a state is all zeros; the values that \
                           depend on it are null";
            Warning::new("non_finite", message).add_once(warnings);
        }

        let per_token = wanted.per_token.then(|| {
            let response = request.predicted.as_ref().and_then(|it| it.response.as_ref());
            let log_prob = |position: usize| {
                let prediction =
                    predictions.response.get(position.checked_sub(response?.span.start)?)?;
                finite(prediction.log_prob.into())
            };
            let texts = self.encoder.map(|encoder| encoder.token_texts(&tokens[..span.end]));
            let texts = texts.unwrap_or(vec![String::new(); span.end]).split_off(span.start);
            let token = |(at, text): (usize, String)| Token {
                token: tokens[span.start + at],
                text,
                hidden_score: pivots.iter().map(|layer| finite(layer[at])).collect(),
                attention_score: attention.iter().map(|layer| finite(layer[at])).collect(),
                log_prob: log_prob(span.start + at),
            };
            texts.into_iter().enumerate().map(token).collect()
        });
        let eigenvalues = |layer: &&[f64]| layer.iter().copied().map(finite).collect();
        (per_token, wanted.spectrum.then(|| spectrum.iter().map(eigenvalues).collect()))
    }
}
