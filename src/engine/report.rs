//! Reads a pass's harvest as scores, and says why a value is missing.

use std::sync::Arc;

use crate::backend::{ALIGN, Outcome};
use crate::plan::{Plan, Wanted};
use crate::recorder::Harvest;
use crate::scores::{Scores, Series, Warning};
use crate::sequence::{Encoded, Sequence};
use crate::spec::{Spec, Statistic};
use crate::tap::Tapped;

/// A Cholesky pivot under this share of its diagonal entry owes much to the jitter.
const NEAR_SINGULAR: f64 = 1e-9;

pub(super) struct Reporter {
    pub spec: Spec,
    pub wanted: Wanted,
    /// Those of the spec, even if no statistic reads them.
    pub layers: Vec<usize>,
    pub width: usize,
}

impl Reporter {
    pub fn batch(&self, requests: &[Encoded], plan: &Plan, harvest: Harvest) -> Vec<Scores> {
        let (layers, states) = (self.wanted.layers(), Arc::new(harvest.states));
        let read = |(at, request): (usize, &Encoded)| {
            let mut scores = self.statistics(request, &harvest.outcomes[at * layers..][..layers]);
            if let (Some(probe), Some(probed)) = (&self.spec.probe, &request.probed) {
                scores.verdict =
                    Some(probed.verdict(probe, harvest.logits[at], &mut scores.warnings));
            }
            scores.states = request.tapping.as_ref().map(|tapping| Tapped {
                tokens: tapping.tokens.clone(),
                marks: tapping.marks.clone(),
                vectors: plan.tapped_vectors[at].clone(),
                width: self.width,
                pitch: self.width.next_multiple_of(ALIGN),
                values: states.clone(),
                layers: self.wanted.tapped_blocks().len(),
            });
            scores
        };
        requests.iter().enumerate().map(read).collect()
    }

    fn statistics(&self, request: &Encoded, layers: &[Outcome]) -> Scores {
        let series = |field: fn(&Outcome) -> [f64; 3]| -> Series {
            let value = |layer, at: usize| Some(field(layer)[at]).filter(|value| value.is_finite());
            let values = |statistic| layers.iter().map(move |it| value(it, statistic as usize));
            self.spec.statistics.iter().map(|&it| (it, values(it).collect())).collect()
        };
        Scores {
            token_count: request.sequences[0].tokens.len(),
            layers: self.layers.clone(),
            names_layers: self.spec.layers.is_some(),
            values: series(|layer| layer.values),
            normalized: (request.sequences.len() > 1).then(|| series(|layer| layer.normalized)),
            verdict: None,
            states: None,
            warnings: [request.warnings.clone(), self.warnings(&request.sequences, layers)]
                .concat(),
        }
    }

    fn warnings(&self, sequences: &[Sequence], layers: &[Outcome]) -> Vec<Warning> {
        let width = self.width;
        let singular = |length| self.wanted.hidden && self.wanted.ridge == 0.0 && length > width;
        let longest = sequences.iter().map(|sequence| sequence.span.len()).max().unwrap_or(0);
        let has_variants = sequences.len() > 1;
        let first_layer = |holds: &dyn Fn(&Outcome, Statistic) -> bool| {
            let any = |layer| self.spec.statistics.iter().any(|&statistic| holds(layer, statistic));
            layers.iter().position(any).map(|layer| self.wanted.blocks[layer])
        };
        let near_singular = first_layer(&|layer, _| layer.pivot < NEAR_SINGULAR);
        let no_spread = first_layer(&|layer, at| layer.normalized[at as usize].is_infinite());
        let non_finite = first_layer(&|layer, statistic| {
            let exists = |length| statistic != Statistic::HiddenScore || !singular(length);
            let at = statistic as usize;
            (exists(sequences[0].span.len()) && !layer.values[at].is_finite())
                || (exists(longest) && has_variants && layer.normalized[at].is_nan())
        });

        let mut warnings = Vec::new();
        let mut warn = |code, message| warnings.push(Warning::new(code, message));
        if singular(longest) {
            let message = format!(
                "a span of {longest} tokens is longer than the model's width of {width}, so it has \
                 no hidden_score: set a ridge, or take the statistics over the response only"
            );
            warn("longer_than_width", message);
        }
        if let Some(block) = near_singular {
            let message = format!(
                "some tokens' states are nearly dependent, first at layer {block}, so the jitter \
                 shapes hidden_score: a ridge steadies it"
            );
            warn("near_singular", message);
        }
        if let Some(block) = no_spread {
            let message = format!(
                "all variants give one value, first at layer {block}, so there is no spread to \
                 normalize by: give two or more that differ inside the span"
            );
            warn("no_spread", message);
        }
        if let Some(block) = non_finite {
            let message = format!(
                "an activation is not finite or a state is all zeros, first at layer {block}; the \
                 values that depend on it are null"
            );
            warn("non_finite", message);
        }
        warnings
    }
}
