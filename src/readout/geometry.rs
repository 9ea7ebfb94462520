//! The statistics that have one value for each layer.

use super::{Readout, finite};
use crate::backend::Outcome;
use crate::scores::Series;
use crate::sequence::{Encoded, Sequence};
use crate::statistic::Statistic;
use crate::warning::Warning;

/// A Cholesky pivot under this share of its diagonal entry owes much to the jitter.
const NEAR_SINGULAR: f64 = 1e-9;

impl Readout<'_> {
    pub(super) fn series(&self, layers: &[Outcome], field: fn(&Outcome) -> [f64; 3]) -> Series {
        let values = |statistic| layers.iter().map(move |it| finite(field(it)[statistic as usize]));
        self.spec.geometric().map(|it| (it, values(it).collect())).collect()
    }

    /// Each code once, however many groups the request has.
    pub(super) fn warn_of_geometry(
        &self,
        request: &Encoded,
        outcomes: &[&[Outcome]],
        warnings: &mut Vec<Warning>,
    ) {
        for (sequences, layers) in request.groups().zip(outcomes) {
            self.warnings(sequences, layers).into_iter().for_each(|it| it.add_once(warnings));
        }
        warnings.extend(self.no_attention());
    }

    /// Gives a warning if the caller asked for the attention of a block that has none.
    fn no_attention(&self) -> Option<Warning> {
        let (spec, layers) =
            self.asked.as_ref().map_or((&self.spec, &self.layers), |it| (&it.0, &it.1));
        let is_asked = spec.wants(Statistic::AttentionScore) || spec.wants(Statistic::PerToken);
        let block = layers.iter().find(|&&block| is_asked && !self.wanted.attends(block))?;
        let message = format!(
            "some blocks have a recurrent state in place of attention, first at layer {block}, so \
             their attention_score is null"
        );
        Some(Warning::new("no_attention", message))
    }

    fn warnings(&self, sequences: &[Sequence], layers: &[Outcome]) -> Vec<Warning> {
        let width = self.width;
        let singular = |length| self.wanted.hidden && self.wanted.ridge == 0.0 && length > width;
        let longest = sequences.iter().map(|sequence| sequence.span.len()).max().unwrap_or(0);
        let has_variants = sequences.len() > 1;
        let first_layer = |holds: &dyn Fn(&Outcome, Statistic) -> bool| {
            let any = |&(layer, &block): &(&Outcome, &usize)| {
                let exists = |it| it != Statistic::AttentionScore || self.wanted.attends(block);
                self.spec.geometric().any(|statistic| exists(statistic) && holds(layer, statistic))
            };
            layers.iter().zip(&self.wanted.blocks).find(any).map(|(_, block)| block)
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
