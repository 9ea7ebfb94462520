//! HaloScope (Du et al., 2024): a classifier that learns from labels which it has guessed itself,
//! by how far each answer's state reaches along the main directions of all of them.

use anyhow::{Context, Result, anyhow};
use faer::Mat;
use gramlens_probe::{Network, Pooling};
use rayon::prelude::*;

use crate::auroc::Ranking;
use crate::train::{Examples, FOLDS, Fitted, Progress};

const MOST_DIRECTIONS: usize = 10;
/// Subspace iteration follows so many directions, so many times.
const FOLLOWED: usize = 2 * MOST_DIRECTIONS;
const ITERATIONS: usize = 6;
const HIDDEN_UNITS: usize = 1024;
/// The thresholds to choose from divide the unlabelled answers into so many equal parts.
const PARTS: usize = 20;

/// This holds the top singular vectors of centred states.
struct Subspace {
    mean: Vec<f32>,
    /// Each column is one vector.
    vectors: Mat<f32>,
    values: Vec<f32>,
}

fn centred(states: &[&[f32]], mean: &[f32]) -> Mat<f32> {
    // Transposed, because faer keeps a column together.
    Mat::from_fn(mean.len(), states.len(), |at, state| states[state][at] - mean[at])
}

impl Subspace {
    fn new(states: &[&[f32]]) -> Result<Self> {
        let (count, width) = (states.len(), states[0].len());
        let mut mean = vec![0.0; width];
        for state in states {
            mean.iter_mut().zip(*state).for_each(|(mean, it)| *mean += it / count as f32);
        }
        let (columns, mut rng) = (centred(states, &mean), fastrand::Rng::with_seed(0));
        let mut basis = Mat::from_fn(width, FOLLOWED.min(width).min(count), |_, _| rng.f32() - 0.5);
        for _ in 0..ITERATIONS {
            // In two steps, as the square of a huge first value would round the others away.
            let mixtures = (columns.transpose() * basis).qr().compute_thin_Q();
            basis = (&columns * mixtures).qr().compute_thin_Q();
        }
        let svd = (columns.transpose() * &basis).thin_svd().map_err(|it| anyhow!("{it:?}"))?;
        let values = svd.S().column_vector().iter().copied().take(MOST_DIRECTIONS).collect();
        Ok(Self { mean, vectors: basis * svd.V(), values })
    }

    /// Scores the states. Entry `[k − 1][state]` is the mean of the first k squared projections,
    /// each times its singular value.
    fn scores(&self, states: &[&[f32]]) -> Vec<Vec<f64>> {
        let projections = centred(states, &self.mean).transpose() * &self.vectors;
        let mut sums = vec![0.0; states.len()];
        let with = |(at, &value): (usize, &f32)| {
            for (sum, &projection) in sums.iter_mut().zip(projections.col(at).iter()) {
                *sum += f64::from(value) * f64::from(projection).powi(2);
            }
            sums.iter().map(|sum| sum / (at + 1) as f64).collect()
        };
        self.values.iter().enumerate().map(with).collect()
    }
}

/// Guesses labels for the unlabelled answers, and returns them with the layer that they come from.
/// The labelled answers choose the layer, k, the sign and the threshold.
fn guess(unlabelled: &Examples, labelled: &Examples) -> Result<(usize, Vec<bool>)> {
    let at_layer = |layer| {
        let subspace = Subspace::new(&unlabelled.inputs(layer))?;
        let [own, known] = [unlabelled, labelled].map(|it| subspace.scores(&it.inputs(layer)));
        let each = own.into_iter().zip(known).map(|(own, known)| {
            (Ranking::new(&known, &labelled.wrong).auroc(|_| 1.0) - 0.5, layer, own, known)
        });
        Ok(each.collect::<Vec<_>>())
    };
    let layers = (0..unlabelled.states.blocks.len()).into_par_iter().map(at_layer);
    let candidates = layers.collect::<Result<Vec<_>>>()?.into_iter().flatten();
    let (skill, layer, own, known) = (candidates.max_by(|a, b| a.0.abs().total_cmp(&b.0.abs())))
        .context("there are no states")?;

    let signed = |scores: Vec<f64>| Vec::from_iter(scores.iter().map(|it| it * skill.signum()));
    let (own, known) = (signed(own), signed(known));
    let mut sorted = own.clone();
    sorted.sort_by(f64::total_cmp);
    // With two values, the AUROC is the balanced accuracy.
    let merit = |threshold: f64| {
        let guesses: Vec<_> = known.iter().map(|&it| f64::from(it > threshold)).collect();
        Ranking::new(&guesses, &labelled.wrong).auroc(|_| 1.0)
    };
    let thresholds = (1..PARTS).map(|part| sorted[(sorted.len() - 1) * part / PARTS]);
    let threshold = thresholds.max_by(|&a, &b| merit(a).total_cmp(&merit(b))).unwrap_or_default();
    Ok((layer, own.iter().map(|&it| it > threshold).collect()))
}

pub struct HaloScope(Fitted);

impl HaloScope {
    /// Returns the classifier's network for states of this width. Only a toy model is narrow enough
    /// to get fewer hidden units.
    pub fn network(width: usize) -> Network {
        let hidden = vec![HIDDEN_UNITS.min(width.next_power_of_two())];
        Network::Mlp { pooling: Pooling::Last, hidden }
    }

    /// Fits the classifier. `examples` have the answers' last states, and it reads the labels of a
    /// fifth of them.
    pub fn fit(examples: &Examples, seed: u64, progress: Progress) -> Result<Self> {
        let [unlabelled, labelled] = examples.split(&examples.folds(FOLDS, seed), 0);
        let (layer, wrong) = guess(&unlabelled, &labelled)?;
        let (guessed, network) =
            (Examples { wrong, ..unlabelled }, Self::network(examples.states.width));
        Fitted::at(layer, &guessed, Some(&network), seed, progress).map(Self)
    }

    /// Returns each example's quantile among them. The classifier's own scale is that of its
    /// guesses, and differs from one fit to the next.
    pub fn scores(&self, examples: &Examples) -> Result<Vec<f64>> {
        let mut scores = self.0.risks(examples)?;
        let ranking = Ranking::new(&scores, &examples.wrong);
        ranking.quantiles().for_each(|(at, quantile)| scores[at] = quantile);
        Ok(scores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auroc::Questions;
    use crate::train::Collector;

    #[test]
    fn score_weighs_squared_projections_by_singular_values() {
        // Two states on each of 24 axes, at ±1/(axis + 1) from a centre.
        let state = |at: usize| {
            let mut state = vec![1.0; 24];
            state[at / 2] += [1.0, -1.0][at % 2] / (at / 2 + 1) as f32;
            state
        };
        let states: Vec<_> = (0..48).map(state).collect();
        let subspace = Subspace::new(&Vec::from_iter(states.iter().map(Vec::as_slice))).unwrap();
        let scores = subspace.scores(&[&[3.0; 24]]);
        assert_eq!(scores.len(), 10);
        for (k, score) in (1..).zip(scores) {
            let values = (1..=k).map(|axis| 2f64.sqrt() / f64::from(axis));
            let expected = 4.0 * values.sum::<f64>() / f64::from(k);
            assert!((score[0] / expected - 1.0).abs() < 1e-3, "{k}: {score:?}, not {expected}");
        }
    }

    #[test]
    fn outlying_class_is_found_at_its_layer_whichever_class_it_is() {
        for is_wrong_outlying in [true, false] {
            let (mut rng, mut states) =
                (fastrand::Rng::with_seed(1), Collector::new(vec![0, 1, 2], 6, 1 << 20));
            let wrong: Vec<_> = (0..200).map(|at| (at % 4 == 0) == is_wrong_outlying).collect();
            for at in 0..200 {
                let mut values: Vec<_> = (0..18).map(|_| rng.f32()).collect();
                values[8] += 8.0 * f32::from(at % 4 == 0);
                states.push(&values).unwrap();
            }
            let states = states.finish().unwrap();
            let all = Examples::new(&states, wrong, Questions::new(0..200));
            let [rest, held] = all.split(&all.folds(FOLDS, 1), 0);
            let fitted = HaloScope::fit(&rest, 0, &|_| {}).unwrap();
            let auroc = Ranking::new(&fitted.scores(&held).unwrap(), &held.wrong).auroc(|_| 1.0);
            assert!(fitted.0.layer == 1 && auroc > 0.95, "{} {auroc}", fitted.0.layer);
        }
    }
}
