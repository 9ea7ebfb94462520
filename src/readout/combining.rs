//! A combined risk: what its statistics add to a spec, and how they are read from a result.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::probe::{Combination, Measure, Part, Probe, Score};
use crate::scores::{LogProb, Normalized, Scores, Series};
use crate::spec::{Span, Spec};
use crate::statistic::Statistic;

impl Probe {
    pub(crate) fn combination(&self) -> Option<&Combination> {
        self.settings().combination.as_ref()
    }
}

impl Spec {
    /// With all that its probe's risk needs, on a model with so many blocks.
    pub(crate) fn widened(&self, blocks: usize) -> Result<Self> {
        let Some(Combination { perturb, terms, .. }) =
            self.probe.as_ref().and_then(Probe::combination)
        else {
            return Ok(self.clone());
        };
        let mut layers: BTreeSet<_> = terms.iter().filter_map(|term| term.layer).collect();
        if !layers.is_empty() && (self.span != Span::All || self.ridge != 0.0) {
            return Err(Error::Spec(
                "the probe reads statistics of the whole sequence, without a ridge: leave out the \
                 span and the ridge, or score without the probe"
                    .into(),
            ));
        }
        if self.perturb.is_some() && self.perturb != *perturb {
            return Err(Error::Spec(
                "the probe was trained on variants that were made another way: leave out --perturb, \
                 and it makes its own"
                    .into(),
            ));
        }
        if layers.is_empty() || self.statistics.iter().any(|&it| it != Statistic::LogProb) {
            layers.extend(self.resolve_layers(blocks)?);
        }
        let statistics =
            terms.iter().map(|term| Statistic::of(term.score)).chain(self.statistics.clone());
        Ok(Self { perturb: *perturb, ..self.clone().statistics(statistics).layers(layers) })
    }
}

impl LogProb {
    pub(crate) fn part(self, part: Part) -> Option<f64> {
        match part {
            Part::Mean => Some(self.mean),
            Part::Min => Some(self.min),
            Part::Entropy => Some(self.entropy).filter(|it| it.is_finite()),
        }
    }
}

impl Scores {
    /// `None` if it is missing. `block` matters only to a score that has layers.
    pub(crate) fn value(&self, score: Score, block: Option<usize>) -> Option<f64> {
        let at_block = |values: &[Option<f64>]| values[self.layers.binary_search(&block?).ok()?];
        match score {
            Score::Raw(_) => at_block(self.values(Statistic::of(score))?),
            Score::Normalized(Measure::LogProb) => self.normalized_log_prob(),
            Score::Normalized(_) => at_block(self.normalized(Statistic::of(score))?),
            Score::LogProb { of_answer, part } => {
                if of_answer { self.answer_log_prob() } else { self.log_prob() }?.part(part)
            }
        }
    }

    /// What the terms add to the logit.
    pub(super) fn sum(&self, combination: &Combination) -> f64 {
        combination
            .terms
            .iter()
            .map(|it| it.weight * it.input(self.value(it.score, it.layer)))
            .sum()
    }

    /// Keeps only what `spec` asked for, whose layers these are.
    pub(super) fn narrow(&mut self, spec: &Spec, layers: &[usize]) {
        let all = std::mem::replace(&mut self.layers, layers.into());
        let kept: Vec<_> = all.iter().map(|block| layers.contains(block)).collect();
        fn pick<T>(values: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            values.retain(|_| kept.next() == Some(&true));
        }
        let narrow_series = |series: &mut Series| {
            series.retain(|(statistic, _)| spec.wants(*statistic));
            series.iter_mut().for_each(|(_, values)| pick(values, &kept));
        };
        let narrow_normalized = |Normalized { series, log_prob }: &mut Normalized| {
            narrow_series(series);
            log_prob.take_if(|_| !spec.wants(Statistic::LogProb));
        };

        self.names_layers = spec.layers.is_some();
        narrow_series(&mut self.values);
        self.log_prob.take_if(|_| !spec.wants(Statistic::LogProb));
        self.normalized.iter_mut().for_each(narrow_normalized);
        self.normalized.take_if(|it| it.series.is_empty() && it.log_prob.is_none());
        self.numbers.take_if(|_| self.normalized.is_none() && spec.perturb.is_none());
        for number in self.numbers.iter_mut().flatten() {
            narrow_normalized(&mut number.normalized);
            number.log_prob.take_if(|_| !spec.wants(Statistic::LogProb));
        }
        self.spectrum.iter_mut().for_each(|spectrum| pick(spectrum, &kept));
        for token in self.per_token.iter_mut().flatten() {
            pick(&mut token.hidden_score, &kept);
            pick(&mut token.attention_score, &kept);
        }
    }
}
