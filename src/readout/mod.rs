//! Reads a pass's output as scores, and says why a value is missing.

mod combining;
mod geometry;
mod risk;
mod token_risks;
mod tokens;

use std::sync::Arc;

pub(crate) use self::token_risks::calibrated;
use crate::backend::{ALIGN, Outcome, Prediction};
use crate::error::Result;
use crate::plan::Wanted;
use crate::recorder::PassOutput;
use crate::scores::{Likelihood, Normalized, Number, Scores};
use crate::sequence::{Encoded, NumberPlace};
use crate::spec::Spec;
use crate::tap::Tapped;
use crate::text::Encoder;

pub(crate) struct Readout<'a> {
    /// Of the model.
    width: usize,
    /// For the texts of tokens.
    pub encoder: Option<&'a Encoder>,
    /// With all that a combined risk needs.
    pub spec: Spec,
    /// For such a risk, the caller's own spec and its layers.
    asked: Option<(Spec, Vec<usize>)>,
    pub wanted: Wanted,
    /// Those of the spec, even if no statistic reads them.
    layers: Vec<usize>,
}

/// What is left of a output, after the requests that have been read.
struct Unread<'a> {
    outcomes: &'a [Outcome],
    predictions: &'a [Prediction],
    /// The first row among the details.
    row: usize,
}

fn take<'a, T>(rest: &mut &'a [T], len: usize) -> &'a [T] {
    rest.split_off(..len).expect("a pass brings all that its plan asks for")
}

fn finite(value: f64) -> Option<f64> {
    Some(value).filter(|value| value.is_finite())
}

impl Readout<'_> {
    /// Checks the spec against a model of so many blocks.
    pub fn new(spec: &Spec, blocks: usize, width: usize) -> Result<Self> {
        let is_combined = spec.probe.as_ref().is_some_and(|probe| probe.combination().is_some());
        let asked = (spec.clone(), spec.resolve_layers(blocks)?);
        let spec = spec.widened(blocks)?;
        Ok(Self {
            width,
            encoder: None,
            asked: is_combined.then_some(asked),
            wanted: Wanted::new(&spec, blocks)?,
            layers: spec.resolve_layers(blocks)?,
            spec,
        })
    }

    /// The spec as the caller gave it.
    pub fn asked_spec(&self) -> &Spec {
        self.asked.as_ref().map_or(&self.spec, |(spec, _)| spec)
    }

    /// `tapped` is the plan's [`tapped_vectors`](crate::plan::Plan::tapped_vectors).
    pub fn batch(
        &self,
        requests: &[Encoded],
        tapped: &[Vec<u32>],
        mut output: PassOutput,
    ) -> Vec<Scores> {
        let (states, width) = (Arc::new(std::mem::take(&mut output.states)), self.width);
        let unread =
            &mut Unread { outcomes: &output.outcomes, predictions: &output.predictions, row: 0 };
        let mut logits = &output.logits[..];
        let read = |(at, request): (usize, &Encoded)| {
            let log_probs = tokens::tapped(request, unread.predictions);
            let mut scores = self.statistics(request, &output, unread);
            if let (Some(probe), Some(probed)) = (&self.spec.probe, &request.probed) {
                let added = probe.combination().map_or(0.0, |it| scores.sum(it));
                let own =
                    take(&mut logits, probe.settings().logit_count(probed.sequence.span.len()));
                scores.verdict = Some(probed.verdict(probe, own, added, &mut scores.warnings));
            }
            if let Some((spec, layers)) = &self.asked {
                scores.narrow(spec, layers);
            }
            scores.states = request.tapping.as_ref().map(|tapping| Tapped {
                tokens: tapping.tokens.clone(),
                marks: tapping.marks.clone(),
                bounds: tapping.bounds.clone(),
                vectors: tapped[at].clone(),
                width,
                pitch: width.next_multiple_of(ALIGN),
                values: states.clone(),
                layers: self.wanted.tapped_blocks().len(),
                log_probs,
            });
            scores
        };
        requests.iter().enumerate().map(read).collect()
    }

    fn statistics(&self, request: &Encoded, output: &PassOutput, unread: &mut Unread) -> Scores {
        let layers = if self.wanted.measures() { self.wanted.layers() } else { 0 };
        let outcomes: Vec<_> =
            request.groups().map(|_| take(&mut unread.outcomes, layers)).collect();
        let predicted = self.predicted(request, &mut unread.predictions);
        let mut warnings = request.warnings.clone();
        self.warn_of_geometry(request, &outcomes, &mut warnings);
        predicted.warn(&mut warnings);

        let groups = outcomes.iter().enumerate().map(|(at, layers)| Normalized {
            series: self.series(layers, |layer| layer.normalized),
            log_prob: predicted.answers.get(at).and_then(|answer| answer.normalized).map(finite),
        });
        let groups: Vec<_> = groups.collect();
        let is_compared = request.sequences.len() > 1 && (layers > 0 || self.wanted.log_prob);
        let number = |(at, NumberPlace { text, start }): (usize, &NumberPlace)| Number {
            text: text.clone(),
            start: *start,
            end: start + text.len(),
            log_prob: predicted.answers.get(at).and_then(|answer| answer.log_prob),
            normalized: groups[at].clone(),
        };
        let (per_token, spectrum) =
            self.details(request, output, &mut unread.row, &predicted, &mut warnings);
        Scores {
            token_count: request.sequences[0].tokens.len(),
            layers: self.layers.clone(),
            names_layers: self.spec.layers.is_some(),
            values: self.series(outcomes[0], |layer| layer.values),
            log_prob: self.wanted.log_prob.then(|| Likelihood {
                response: tokens::summary(predicted.response),
                answer: predicted.least_likely_answer(),
            }),
            normalized: is_compared.then(|| worst(&groups)),
            numbers: request
                .numbers
                .as_ref()
                .map(|all| all.iter().enumerate().map(number).collect()),
            notes: request.notes.clone(),
            spectrum,
            per_token,
            verdict: None,
            states: None,
            warnings,
        }
    }
}

/// Of several answers' values, the one that points most to "wrong", leaving out missing ones.
fn worst(groups: &[Normalized]) -> Normalized {
    let mut worst = groups[0].clone();
    for group in &groups[1..] {
        let series = worst.series.iter_mut().zip(&group.series);
        for (kept, &other) in series.flat_map(|(kept, other)| kept.1.iter_mut().zip(&other.1)) {
            *kept = kept.iter().copied().chain(other).reduce(f64::max);
        }
        if let (Some(kept), Some(other)) = (&mut worst.log_prob, group.log_prob) {
            *kept = kept.iter().copied().chain(other).reduce(f64::min);
        }
    }
    worst
}
