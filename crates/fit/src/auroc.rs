//! The area under the ROC curve, and intervals by resampling questions.

use std::collections::HashMap;
use std::hash::Hash;

use rayon::prelude::*;

const RESAMPLES: u64 = 1000;

/// An estimate is a figure with its 95 % interval. What the data cannot give is NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub interval: [f64; 2],
}

/// A ranking orders answers by rising score, in runs of equal scores. Sorted once, they serve every
/// resample.
pub struct Ranking {
    /// This has each answer's index, and whether it is wrong.
    order: Vec<(usize, bool)>,
    /// This says where each run ends in `order`.
    ends: Vec<usize>,
    /// Each run has one score.
    pub scores: Vec<f64>,
}

impl Ranking {
    /// Ranks the answers. A higher score means "wrong". Answers whose score is NaN are left out.
    pub fn new(scores: &[f64], wrong: &[bool]) -> Self {
        let mut sorted: Vec<(f64, usize)> = scores.iter().copied().zip(0..).collect();
        sorted.retain(|(score, _)| !score.is_nan());
        sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let runs = sorted.chunk_by(|a, b| a.0 == b.0).scan(0, |end, run| {
            *end += run.len();
            Some((*end, run[0].0))
        });
        let (ends, scores) = runs.unzip();
        Self { order: sorted.iter().map(|&(_, at)| (at, wrong[at])).collect(), ends, scores }
    }

    fn members(&self) -> impl Iterator<Item = &[(usize, bool)]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.order[start..end])
    }

    /// Returns each answer's index, and the share of the answers that score below it; ties count
    /// half.
    pub fn quantiles(&self) -> impl Iterator<Item = (usize, f64)> {
        self.members().zip(&self.ends).flat_map(|(run, &end)| {
            let quantile = (end as f64 - run.len() as f64 / 2.0) / self.order.len() as f64;
            run.iter().map(move |&(at, _)| (at, quantile))
        })
    }

    /// Counts the right and the wrong answers of each run, with answer i counted `weight(i)` times.
    pub fn runs(&self, weight: impl Fn(usize) -> f64) -> impl Iterator<Item = [f64; 2]> {
        self.members().map(move |run| {
            run.iter().fold([0.0; 2], |[rights, wrongs], &(at, wrong)| {
                let (weight, wrong) = (weight(at), f64::from(wrong));
                [rights + weight * (1.0 - wrong), wrongs + weight * wrong]
            })
        })
    }

    /// Returns the chance that a wrong answer scores above a right one, where ties count half. It
    /// is NaN if all answers are right, or all wrong.
    pub fn auroc(&self, weight: impl Fn(usize) -> f64) -> f64 {
        let (mut rights, mut wrongs, mut pairs) = (0.0, 0.0, 0.0);
        for [right, wrong] in self.runs(weight) {
            pairs += wrong * (rights + right / 2.0);
            (rights, wrongs) = (rights + right, wrongs + wrong);
        }
        pairs / (rights * wrongs)
    }
}

/// This says which question each answer belongs to. Questions that no split may part, because they
/// share a passage, count as one.
#[derive(Clone)]
pub struct Questions {
    /// This has each answer's question. Questions are numbered from 0 in the order of their first
    /// answers.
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

    /// Takes for one question all answers that a chain of equal keys joins. Each answer comes with
    /// its keys.
    pub fn joined<K: Hash + Eq>(
        answers: impl IntoIterator<Item = impl IntoIterator<Item = K>>,
    ) -> Self {
        // This is a union-find, in which each answer points to an earlier one or to itself.
        fn root(parents: &mut [usize], mut at: usize) -> usize {
            while parents[at] != at {
                parents[at] = parents[parents[at]];
                at = parents[at];
            }
            at
        }
        let (mut first_with, mut parents) = (HashMap::new(), Vec::new());
        for (at, keys) in answers.into_iter().enumerate() {
            parents.push(at);
            for key in keys {
                let first = *first_with.entry(key).or_insert(at);
                let [a, b] = [at, first].map(|it| root(&mut parents, it));
                parents[a.max(b)] = a.min(b);
            }
        }
        Self::new((0..parents.len()).map(|at| root(&mut parents, at)))
    }

    /// Assigns each answer to a fold. A question's answers share one, and the folds are alike in
    /// size and in their share of wrong answers.
    pub fn folds(&self, wrong: &[bool], folds: usize, seed: u64) -> Vec<usize> {
        let mut counts = vec![[0.0f64; 2]; self.count];
        for (&question, &wrong) in self.of.iter().zip(wrong) {
            counts[question][usize::from(wrong)] += 1.0;
        }
        let mut order: Vec<usize> = (0..self.count).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        let share = |question: usize| counts[question][1] / counts[question].iter().sum::<f64>();
        order.sort_by(|&a, &b| share(a).total_cmp(&share(b)));
        let mut fold_of = vec![0; self.count];
        order.into_iter().enumerate().for_each(|(at, question)| fold_of[question] = at % folds);
        self.of.iter().map(|&question| fold_of[question]).collect()
    }

    /// Computes a figure and its interval, by the bootstrap over questions. `figure` is told how
    /// often each answer counts. Resamples in which it is NaN are passed over.
    pub fn estimate(&self, figure: impl Fn(&dyn Fn(usize) -> f64) -> f64 + Sync) -> Estimate {
        self.estimates(|weights| vec![figure(&|answer| weights[answer])])[0]
    }

    /// Does the same as [`Self::estimate`] for several figures that share their work.
    pub fn estimates(&self, figures: impl Fn(&[f64]) -> Vec<f64> + Sync) -> Vec<Estimate> {
        self.bootstrap(&figures)
    }

    /// This is not generic, so that its parallel loop is compiled once.
    fn bootstrap(&self, figures: &(dyn Fn(&[f64]) -> Vec<f64> + Sync)) -> Vec<Estimate> {
        let resample = |seed| {
            let (mut rng, mut draws) = (fastrand::Rng::with_seed(seed), vec![0u32; self.count]);
            (0..self.count).for_each(|_| draws[rng.usize(..self.count)] += 1);
            figures(&self.of.iter().map(|&question| draws[question].into()).collect::<Vec<_>>())
        };
        // One question is its own every resample, which would pass for certainty.
        let seeds = 0..if self.count > 1 { RESAMPLES } else { 0 };
        let resampled: Vec<_> = seeds.into_par_iter().map(resample).collect();
        let estimate = |(at, value): (usize, f64)| {
            let mut values: Vec<f64> = resampled.iter().map(|figures| figures[at]).collect();
            values.retain(|value| !value.is_nan());
            values.sort_by(f64::total_cmp);
            let at = |share: f64| values.get((share * values.len() as f64) as usize).copied();
            Estimate { value, interval: [0.025, 0.975].map(|share| at(share).unwrap_or(f64::NAN)) }
        };
        figures(&vec![1.0; self.of.len()]).into_iter().enumerate().map(estimate).collect()
    }

    /// Estimates the share of the answers for which `holds` is true, among those for which it is
    /// not `None`.
    pub fn share(&self, holds: impl Fn(usize) -> Option<bool>) -> Estimate {
        let known: Vec<_> = (0..self.of.len()).filter_map(|at| Some((at, holds(at)?))).collect();
        self.estimates(|weights| {
            let (some, all) = known.iter().fold((0.0, 0.0), |(some, all), &(at, holds)| {
                (some + weights[at] * f64::from(holds), all + weights[at])
            });
            vec![some / all]
        })[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auroc_equals_scikit_learns() {
        #[derive(serde::Deserialize)]
        struct Case {
            name: String,
            scores: Vec<f64>,
            wrong: Vec<bool>,
            weights: Vec<f64>,
            auroc: f64,
            weighted_auroc: f64,
        }
        let cases = include_str!("../../../tests/data/auroc.jsonl").lines();
        assert!(cases.clone().count() > 0);
        for case in cases.map(|line| serde_json::from_str::<Case>(line).unwrap()) {
            let ranking = Ranking::new(&case.scores, &case.wrong);
            assert!((ranking.auroc(|_| 1.0) - case.auroc).abs() < 1e-12, "{}", case.name);
            let weighted = ranking.auroc(|at| case.weights[at]);
            assert!((weighted - case.weighted_auroc).abs() < 1e-12, "{}", case.name);
        }
    }

    #[test]
    fn missing_scores_are_left_out_and_one_class_has_no_auroc() {
        let auroc = |scores| Ranking::new(scores, &[false, true, false]).auroc(|_| 1.0);
        assert_eq!(auroc(&[0.1, 0.2, f64::NAN]), 1.0);
        assert!(auroc(&[0.1, f64::NAN, 0.3]).is_nan());
    }

    #[test]
    fn interval_of_a_share_is_the_binomial_one() {
        let Estimate { value, interval: [low, high] } =
            Questions::new(0..400).share(|at| Some(at % 4 == 0));
        let half = 1.96 * (0.25 * 0.75 / 400.0f64).sqrt();
        assert_eq!(value, 0.25);
        assert!((value - low - half).abs() < 0.005 && (high - value - half).abs() < 0.005);
    }

    #[test]
    fn copies_of_an_answer_narrow_the_interval_only_as_questions_of_their_own() {
        let mut rng = fastrand::Rng::with_seed(1);
        let answers: Vec<_> = (0..60).map(|_| (rng.f64(), rng.bool())).collect();
        let width = |copies: usize, question: fn(usize) -> usize| {
            let (scores, wrong): (Vec<_>, Vec<_>) = answers.repeat(copies).into_iter().unzip();
            let (ranking, questions) =
                (Ranking::new(&scores, &wrong), Questions::new((0..scores.len()).map(question)));
            let [low, high] = questions.estimate(|weight| ranking.auroc(weight)).interval;
            high - low
        };
        let (once, grouped, apart) = (width(1, |at| at), width(9, |at| at % 60), width(9, |at| at));
        assert!((grouped - once).abs() < 1e-12);
        assert!((2.5..3.5).contains(&(grouped / apart)), "{grouped} and {apart}");
    }

    #[test]
    fn one_question_gives_no_interval() {
        let estimate = Questions::new([7, 7]).share(|at| Some(at == 0));
        assert!(estimate.value == 0.5 && estimate.interval.iter().all(|end| end.is_nan()));
    }

    #[test]
    fn folds_keep_a_question_whole_and_share_out_the_rare_class() {
        let wrong: Vec<_> = (0..100).map(|at| at % 50 < 5).collect();
        let folds = Questions::new((0..100).map(|at| at % 50)).folds(&wrong, 5, 3);
        assert_eq!(folds[..50], folds[50..]);
        for fold in 0..5 {
            let members = (0..100).filter(|&at| folds[at] == fold);
            assert_eq!((members.clone().count(), members.filter(|&at| wrong[at]).count()), (20, 2));
        }
    }
}
