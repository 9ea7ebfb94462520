//! One score from a statistic that has one for each layer, with no answer choosing its own layer.

use rayon::prelude::*;

use super::auroc::Ranking;
use super::metrics::{Answers, FOLDS};

/// This is the choice of a statistic's layer. Layers are named by their index in the series.
pub struct LayerChoice {
    /// This has each layer's AUROC on all answers.
    pub aurocs: Vec<f64>,
    /// This is the best layer on all answers. It is the one to use on new ones, but its AUROC here
    /// is too high, having been picked for being high.
    pub best: usize,
    /// This has, for each fold, the best layer on the others, or `None` if they have one class
    /// only.
    pub chosen: [Option<usize>; FOLDS],
    /// This has each answer's quantile among all values of its fold's layer, or NaN. Quantiles put
    /// the layers on one scale and use no label. If all folds agree, they rank as that layer does.
    pub scores: Vec<f64>,
}

impl LayerChoice {
    /// Chooses the layers. `series[layer][answer]` is higher for "wrong", and NaN where there is no
    /// value. The result is `None` if no layer has values for both classes.
    pub fn new(series: &[Vec<f64>], answers: &Answers) -> Option<Self> {
        let (folds, wrong) = (answers.folds(), &answers.wrong);
        let judge = |values: &Vec<f64>| {
            let ranking = Ranking::new(values, wrong);
            let without = |fold| lead(&ranking, |at| f64::from(folds[at] != fold));
            (ranking.auroc(|_| 1.0), (lead(&ranking, |_| 1.0), std::array::from_fn(without)))
        };
        let (aurocs, leads): (_, Vec<(f64, [f64; FOLDS])>) = series.par_iter().map(judge).unzip();
        let best = highest(leads.iter().map(|lead| lead.0))?;
        let chosen = std::array::from_fn(|fold| match series {
            [_] => Some(0),
            _ => highest(leads.iter().map(|lead| lead.1[fold])),
        });

        let mut scores = vec![f64::NAN; wrong.len()];
        for (fold, layer) in chosen.iter().enumerate() {
            let Some(layer) = *layer else { continue };
            let ranking = Ranking::new(&series[layer], wrong);
            for (at, quantile) in ranking.quantiles().filter(|&(at, _)| folds[at] == fold) {
                scores[at] = quantile;
            }
        }
        Some(Self { aurocs, best, chosen, scores })
    }
}

/// Counts the pairs of a right and a wrong answer that a layer orders well, less half of all pairs.
/// This orders layers as AUROC does, except that one with few values cannot win by luck. It is NaN
/// with one class.
fn lead(ranking: &Ranking, weight: impl Fn(usize) -> f64 + Copy) -> f64 {
    let [rights, wrongs] =
        ranking.runs(weight).fold([0.0; 2], |sum, run| [sum[0] + run[0], sum[1] + run[1]]);
    (ranking.auroc(weight) - 0.5) * rights * wrongs
}

/// Returns the first index of the highest value that is not NaN.
fn highest(values: impl Iterator<Item = f64>) -> Option<usize> {
    let numbers = values.enumerate().filter(|(_, value)| !value.is_nan());
    numbers.min_by(|a, b| b.1.total_cmp(&a.1)).map(|(at, _)| at)
}

#[cfg(test)]
mod tests {
    use super::super::auroc::Questions;
    use super::*;

    /// Makes random labels, and 32 layers of noise that differ in scale and offset. Each question
    /// has `samples` equal answers.
    fn noise(seed: u64, questions: usize, samples: usize) -> (Vec<Vec<f64>>, Answers) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let wrong = Vec::from_iter((0..questions).map(|_| rng.f64() < 0.7)).repeat(samples);
        let layer = |layer| {
            let values = (0..questions).map(|_| (rng.f64() + 3.0) * 2f64.powi(layer));
            Vec::from_iter(values).repeat(samples)
        };
        let questions_of = Questions::new((0..wrong.len()).map(|at| at % questions));
        ((0..32).map(layer).collect(), Answers { wrong, questions: questions_of })
    }

    fn auroc(scores: &[f64], answers: &Answers) -> f64 {
        Ranking::new(scores, &answers.wrong).auroc(|_| 1.0)
    }

    #[test]
    fn random_labels_stay_at_chance_where_the_best_layer_does_not() {
        let (mut held_out, mut best) = (0.0, 0.0);
        for seed in 0..40 {
            let (series, answers) = noise(seed, 100, 2);
            let choice = LayerChoice::new(&series, &answers).unwrap();
            held_out += auroc(&choice.scores, &answers) / 40.0;
            best += choice.aurocs[choice.best] / 40.0;
        }
        // One AUROC has a standard error of 0.063, so the mean of 40 has about 0.01.
        assert!((held_out - 0.5).abs() < 0.035 && best > 0.6, "{held_out} and {best}");
    }

    #[test]
    fn layer_that_every_fold_chooses_keeps_its_own_auroc() {
        let (mut series, answers) = noise(1, 200, 1);
        let signal = series[0].iter().zip(&answers.wrong);
        series[20] = signal.map(|(noise, &wrong)| noise + 0.5 * f64::from(wrong)).collect();
        let choice = LayerChoice::new(&series, &answers).unwrap();
        assert_eq!((choice.best, choice.chosen), (20, [Some(20); FOLDS]));
        assert_eq!(auroc(&choice.scores, &answers), auroc(&series[20], &answers));
        assert_eq!(choice.aurocs, Vec::from_iter(series.iter().map(|it| auroc(it, &answers))));
    }

    #[test]
    fn folds_that_choose_layers_of_different_scales_are_joined_without_loss() {
        let (_, answers) = noise(2, 200, 1);
        let folds = answers.folds();
        // Each layer is perfect but for one fold, whose answers it cannot tell apart.
        let layer = |unclear: usize, scale: f64| {
            let value = |(&wrong, &fold)| match (wrong, fold == unclear) {
                (_, true) => 1.5,
                (false, false) => 1.0,
                (true, false) => 2.0,
            };
            Vec::from_iter(answers.wrong.iter().zip(&folds).map(value).map(|it| it * scale))
        };
        let choice = LayerChoice::new(&[layer(0, 1.0), layer(1, 1e3)], &answers).unwrap();
        assert_eq!(choice.chosen[..2], [Some(0), Some(1)]);
        // Folds 0 and 1 meet their unclear layers, so at most their 0.4² of the pairs are ties.
        assert!(auroc(&choice.scores, &answers) > 1.0 - 0.16 / 2.0 - 0.02);
    }

    #[test]
    fn layer_with_few_values_does_not_win_by_luck() {
        let (mut series, answers) = noise(3, 200, 1);
        let few = |(at, &wrong)| if at < 12 { f64::from(wrong) } else { f64::NAN };
        series[5] = answers.wrong.iter().enumerate().map(few).collect();
        let choice = LayerChoice::new(&series, &answers).unwrap();
        assert!(choice.aurocs[5] == 1.0 && choice.best != 5);
        assert!(choice.scores.iter().all(|score| !score.is_nan()));
    }
}
