//! The area under the ROC curve, and intervals by resampling questions.

use std::collections::HashMap;
use std::hash::Hash;

use rayon::prelude::*;

const RESAMPLES: u64 = 1000;

/// A figure with its 95 % interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub value: f64,
    pub interval: [f64; 2],
}

/// Answers by rising score, in runs of equal scores. Sorted once, they serve every resample.
pub(crate) struct Ranking {
    /// Each answer's index, and whether it is wrong.
    order: Vec<(usize, bool)>,
    /// Where each run ends in `order`.
    ends: Vec<usize>,
}

impl Ranking {
    /// A higher score means "wrong". Answers whose score is NaN are left out.
    pub fn new(scores: &[f64], wrong: &[bool]) -> Self {
        let mut order: Vec<_> = wrong.iter().copied().enumerate().collect();
        order.retain(|&(at, _)| !scores[at].is_nan());
        order.sort_by(|a, b| scores[a.0].total_cmp(&scores[b.0]));
        let runs = order.chunk_by(|a, b| scores[a.0] == scores[b.0]);
        let ends = runs.scan(0, |end, run| {
            *end += run.len();
            Some(*end)
        });
        Self { ends: ends.collect(), order }
    }

    /// The right and the wrong answers of each run, with answer i counted `weight(i)` times.
    pub fn runs(&self, weight: impl Fn(usize) -> f64) -> impl Iterator<Item = [f64; 2]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(move |(start, &end)| {
            let mut counts = [0.0; 2];
            for &(at, wrong) in &self.order[start..end] {
                counts[usize::from(wrong)] += weight(at);
            }
            counts
        })
    }

    /// The chance that a wrong answer scores above a right one; ties count half. NaN with one class.
    pub fn auroc(&self, weight: impl Fn(usize) -> f64) -> f64 {
        let (mut rights, mut wrongs, mut pairs) = (0.0, 0.0, 0.0);
        for [right, wrong] in self.runs(weight) {
            pairs += wrong * (rights + right / 2.0);
            (rights, wrongs) = (rights + right, wrongs + wrong);
        }
        pairs / (rights * wrongs)
    }
}

/// Which question each answer belongs to.
pub(crate) struct Questions {
    /// For each answer; numbered from 0 in the order of their first answers.
    pub of: Vec<usize>,
    pub count: usize,
}

impl Questions {
    pub fn new<K: Hash + Eq>(keys: impl IntoIterator<Item = K>) -> Self {
        let mut numbers = HashMap::new();
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let of = keys.into_iter().map(number).collect();
        Self { of, count: numbers.len() }
    }

    /// Each answer's fold. A question's answers share one, and the folds are alike in size and in
    /// their share of wrong answers.
    pub fn folds(&self, wrong: &[bool], folds: usize, seed: u64) -> Vec<usize> {
        let mut tallies = vec![[0.0f64; 2]; self.count];
        for (&question, &wrong) in self.of.iter().zip(wrong) {
            tallies[question][usize::from(wrong)] += 1.0;
        }
        let mut order: Vec<usize> = (0..self.count).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        let share = |question: usize| tallies[question][1] / tallies[question].iter().sum::<f64>();
        order.sort_by(|&a, &b| share(a).total_cmp(&share(b)));
        let mut fold_of = vec![0; self.count];
        order.into_iter().enumerate().for_each(|(at, question)| fold_of[question] = at % folds);
        self.of.iter().map(|&question| fold_of[question]).collect()
    }

    /// `figure` is given how often each answer counts. Resamples in which it is NaN are passed over.
    pub fn estimate(&self, figure: impl Fn(&dyn Fn(usize) -> f64) -> f64 + Sync) -> Estimate {
        let resample = |seed| {
            let (mut rng, mut draws) = (fastrand::Rng::with_seed(seed), vec![0u32; self.count]);
            (0..self.count).for_each(|_| draws[rng.usize(..self.count)] += 1);
            figure(&|answer| draws[self.of[answer]].into())
        };
        let mut values: Vec<f64> = (0..RESAMPLES).into_par_iter().map(resample).collect();
        values.retain(|value| !value.is_nan());
        values.sort_by(f64::total_cmp);
        let at = |share: f64| values.get((share * values.len() as f64) as usize).copied();
        let interval = [0.025, 0.975].map(|share| at(share).unwrap_or(f64::NAN));
        Estimate { value: figure(&|_| 1.0), interval }
    }
}
