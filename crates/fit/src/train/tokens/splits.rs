//! The splits of the answers, and every regression that they need.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use faer::Mat;
use rayon::prelude::*;

use super::answers::Answers;
use super::ridge::{self, Sums};
use crate::auroc::Questions;
use crate::train::{FOLDS, Progress};

/// So many regressions are solved at a time, as each takes two matrices of the width's square.
const TOGETHER: usize = 8;

/// This is a set of parts, with a bit for each.
type Parts = u32;

/// A round makes one probe, from all but its held-out parts.
pub(super) struct Round {
    held_out: Parts,
    /// For each part, these are left out of the regression that predicts it. They are the held-out
    /// parts and, for any other part, its fold of a cross-validation inside the round.
    unseen: Vec<Parts>,
}

impl Round {
    fn new(parts: usize, is_held_out: impl Fn(usize) -> bool) -> Self {
        let (held, rest): (Vec<_>, Vec<_>) = (0..parts).partition(|&part| is_held_out(part));
        let held_out = held.iter().map(|part| 1 << part).sum();
        let mut unseen = vec![held_out; parts];
        for (at, &part) in rest.iter().enumerate() {
            let fold = rest.iter().skip(at % FOLDS).step_by(FOLDS);
            unseen[part] |= fold.map(|part| 1 << part).sum::<Parts>();
        }
        Self { held_out, unseen }
    }

    pub fn holds_out(&self, part: usize) -> bool {
        self.held_out & 1 << part != 0
    }
}

/// The answers are dealt into parts, of which each fold has as many as the others.
pub(super) struct Splits {
    pub part_of: Vec<usize>,
    pub parts: usize,
    /// The last round holds nothing out, and makes the probe that is kept. The others measure.
    pub rounds: Vec<Round>,
    /// For each layer, this has the regression without each set of parts that a round leaves out.
    fits: Vec<BTreeMap<Parts, Mat<f64>>>,
}

impl Splits {
    /// Holds out a fifth of the groups, or each of so many `folds` in turn.
    pub fn fit(
        answers: &Answers,
        groups: &Questions,
        folds: Option<usize>,
        seed: u64,
        progress: Progress,
    ) -> Result<Self> {
        let count = folds.unwrap_or(FOLDS);
        // Few folds are divided further, so that a round has enough parts to cross-validate.
        let parts = FOLDS.next_multiple_of(count);
        let part_of = groups.folds(&answers.wrong, parts, seed);
        let measuring = |fold| Round::new(parts, |part| part % count == fold);
        let mut rounds: Vec<_> = (0..folds.unwrap_or(1)).map(measuring).collect();
        rounds.push(Round::new(parts, |_| false));
        let needed = rounds.iter().flat_map(|it| it.unseen.iter().copied()).chain([0]);
        let needed = Vec::from_iter(BTreeSet::from_iter(needed));

        let mut fits = Vec::new();
        for (layer, block) in answers.blocks.iter().enumerate() {
            progress(format_args!("fitting layer {block}"));
            let sums = (0..parts).map(|part| {
                let records = (0..part_of.len()).filter(|&record| part_of[record] == part);
                Sums::new(answers, &Vec::from_iter(records), layer)
            });
            let sums = sums.collect::<Result<Vec<_>>>()?;
            let fit = |&unseen: &Parts| {
                let seen = (0..parts).filter(|part| unseen & 1 << part == 0);
                Ok((unseen, ridge::fit(&Vec::from_iter(seen.map(|part| &sums[part])))?))
            };
            let mut own = BTreeMap::new();
            for some in needed.chunks(TOGETHER) {
                own.extend(some.par_iter().map(fit).collect::<Result<Vec<_>>>()?);
            }
            fits.push(own);
        }
        Ok(Self { part_of, parts, rounds, fits })
    }

    /// Gives a layer's regression on all the answers.
    pub fn whole(&self, layer: usize) -> &Mat<f64> {
        &self.fits[layer][&0]
    }

    /// Predicts an answer's labels in each round, by regressions that have not seen it. For each
    /// layer, a round's predictions have a row for each penalty and a column for each token.
    pub fn predict(&self, answers: &Answers, record: usize) -> Result<Vec<Vec<Mat<f64>>>> {
        let mut predictions = vec![Vec::new(); self.rounds.len()];
        for (layer, fits) in self.fits.iter().enumerate() {
            let inputs = answers.inputs(record, layer)?;
            for (own, round) in predictions.iter_mut().zip(&self.rounds) {
                own.push(&fits[&round.unseen[self.part_of[record]]] * &inputs);
            }
        }
        Ok(predictions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_regression_sees_its_own_part_or_a_held_out_one() {
        for folds in 2..=20 {
            let parts = FOLDS.next_multiple_of(folds);
            let round = Round::new(parts, |part| part % folds == 1);
            for (part, unseen) in round.unseen.iter().enumerate() {
                let hidden = round.held_out | 1 << part;
                assert!(unseen & hidden == hidden && (unseen.count_ones() as usize) < parts);
            }
        }
    }
}
