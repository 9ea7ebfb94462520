//! Measures a token probe on held-out answers, beside detectors that read no states.

use std::collections::HashMap;

use anyhow::Result;
use gramlens_probe::pooled;

use super::answers::{Answer, Answers, Token};
use super::sample::Sample;
use super::splits::{Round, Splits};
use crate::auroc::{Estimate, Questions, Ranking};
use crate::train::calibrate::{base_logit_of, mean};

/// A part of an answer scores by its mean surprisal, by the position of its first token, by how often
/// its tokens were wrong in the training answers, and by the number of its tokens.
const CONTROLS: [&str; 4] = ["log_prob", "position", "token_identity", "length"];
/// A token's rate of being wrong starts from the base rate, which counts as so many examples.
const PRIOR_EXAMPLES: f64 = 2.0;

/// These are the held-out figures of one level.
pub struct Figures {
    /// This is NaN unless there are examples of both kinds.
    pub auroc: Estimate,
    /// This has the AUROC of each control that tells any two examples apart.
    pub controls: Vec<(&'static str, f64)>,
    /// This counts the right and the wrong examples.
    pub counts: [usize; 2],
}

struct Example {
    group: usize,
    log_odds: f64,
    controls: [f64; CONTROLS.len()],
}

pub(super) struct Meter {
    /// For each token id, this counts its right and its wrong occurrences in each part.
    occurrences: HashMap<u32, Vec<[u32; 2]>>,
    base_rate: f64,
    samples: [Sample<Example>; 3],
}

impl Meter {
    pub fn new(answers: &Answers, splits: &Splits, seed: u64) -> Result<Self> {
        let mut occurrences = HashMap::new();
        for (record, &part) in splits.part_of.iter().enumerate() {
            for token in answers.answer(record)?.tokens {
                let counts =
                    occurrences.entry(token.id).or_insert_with(|| vec![[0; 2]; splits.parts]);
                counts[part][usize::from(token.is_wrong())] += 1;
            }
        }
        let base_rate = crate::train::logistic(base_logit_of(answers.counts[0]));
        Ok(Self { occurrences, base_rate, samples: [seed; 3].map(Sample::new) })
    }

    /// Gives the log-odds that a token is wrong, by its id alone, in a round's training answers.
    fn identity(&self, token: &Token, round: &Round) -> f64 {
        let parts = self.occurrences[&token.id].iter().enumerate();
        let seen = parts.filter(|(part, _)| !round.holds_out(*part));
        let prior = [1.0 - self.base_rate, self.base_rate].map(|share| share * PRIOR_EXAMPLES);
        let [right, wrong] =
            seen.fold(prior, |sums, (_, counts)| [0, 1].map(|at| sums[at] + f64::from(counts[at])));
        (wrong / right).ln()
    }

    /// Adds an answer that this round holds out, with its tokens' calibrated log-odds.
    pub fn add(&mut self, answer: &Answer, group: usize, round: &Round, log_odds: &[f64]) {
        let identities: Vec<_> = answer.tokens.iter().map(|it| self.identity(it, round)).collect();
        for (sample, parts) in self.samples.iter_mut().zip(answer.parts()) {
            for part in parts {
                let of_part = |log_odds: &[f64]| pooled(log_odds[part.clone()].iter().copied());
                let surprisal =
                    mean(answer.tokens[part.clone()].iter().map(|it| -f64::from(it.log_prob)));
                let controls =
                    [surprisal, part.start as f64, of_part(&identities), part.len() as f64];
                let example = Example { group, log_odds: of_part(log_odds), controls };
                sample.offer(example, answer.has_wrong(part));
            }
        }
    }

    pub fn finish(self) -> [Figures; 3] {
        self.samples.map(|Sample { kept, counts, .. }| {
            let (examples, wrong): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
            let ranking = |score: &dyn Fn(&Example) -> f64| {
                Ranking::new(&Vec::from_iter(examples.iter().map(score)), &wrong)
            };
            let control = |(at, name): (usize, &'static str)| {
                let ranking = ranking(&|it| it.controls[at]);
                let auroc = ranking.auroc(|_| 1.0);
                (ranking.scores.len() > 1 && !auroc.is_nan()).then_some((name, auroc))
            };
            let (own, groups) = (ranking(&|it| it.log_odds), examples.iter().map(|it| it.group));
            Figures {
                auroc: Questions::new(groups).estimate(|weight| own.auroc(weight)),
                controls: CONTROLS.into_iter().enumerate().filter_map(control).collect(),
                counts,
            }
        })
    }
}
