//! The linear probe, and its choice of layer and penalty by cross-validation.

use candle_core::Result;
use gramlens_probe::Network;
use rayon::prelude::*;

use super::Progress;
use super::calibrate::{calibrate, cross_entropy, mean};
use super::examples::{Examples, FOLDS};
use super::model::Tensors;
use super::regression::{Features, Regression};

/// A penalty is given as C times the number of features: the variance of a logit under its prior.
/// Layers are compared at this one.
const USUAL_PRIOR: f64 = 3.0;
/// Weak penalties are slow to fit, so a row is tried only if the last of the row before it won.
const PRIORS: [&[f64]; 3] = [&[0.1, 0.3, 1.0, 3.0, 10.0], &[30.0, 100.0], &[300.0, 1e3, 1e4]];
/// These are the tolerances of the weights: rough for a fit that only serves a choice, and fine for
/// the one that is kept.
const ROUGH: f64 = 0.05;
const FINE: f64 = 1e-3;

/// A trial says how a setting does on examples that it was not fitted to.
struct Trial {
    prior: f64,
    logits: Vec<f64>,
    /// This is each example's loss after calibration, so that a strong penalty is not blamed for
    /// timid logits.
    losses: Vec<f64>,
    loss: f64,
}

/// Each fold starts from its fit in `last`, if any, and leaves there that of the last prior.
fn cross_validate<'a>(
    features: &Features,
    wrong: &'a [bool],
    folds: &[usize],
    priors: &[f64],
    last: &mut Vec<Regression<'a>>,
) -> Result<Vec<Trial>> {
    let regression = |prior: f64, fold| {
        let used = folds.iter().map(|&it| it != fold).collect();
        features.regression(wrong, used, prior / features.standard.mean.len() as f64)
    };
    let each_fold = |&prior| (0..FOLDS).map(move |fold| regression(prior, fold));
    let mut regressions: Vec<_> = priors.iter().flat_map(each_fold).collect();
    regressions.iter_mut().zip(last.iter().cycle()).for_each(|(it, last)| it.start_from(last));
    features.solve(&mut regressions, ROUGH)?;
    let trials = regressions.par_chunks(FOLDS).zip(priors).map(|(fits, &prior)| {
        let logits: Vec<_> = (0..folds.len()).map(|at| fits[folds[at]].logits[at]).collect();
        let calibration = calibrate(&logits, wrong);
        let loss = |(&logit, &wrong)| cross_entropy(calibration.logit(logit), f64::from(wrong));
        let losses: Vec<_> = logits.iter().zip(wrong).map(loss).collect();
        Trial { prior, logits, loss: mean(losses.iter().copied()), losses }
    });
    let trials = trials.collect();
    *last = regressions.split_off(regressions.len() - FOLDS);
    Ok(trials)
}

/// Finds the layer at which a linear probe does best. For a transformer it reads the last token's
/// state.
pub fn choose_layer(
    examples: &Examples,
    network: &Network,
    seed: u64,
    progress: Progress,
) -> Result<usize> {
    let (blocks, width) = (&examples.states.blocks, examples.states.width);
    if blocks.len() == 1 {
        return Ok(0);
    }
    let (folds, mut trials) = (examples.folds(FOLDS, seed), Vec::new());
    for (layer, block) in blocks.iter().enumerate() {
        progress(format_args!("trying layer {block}"));
        let inputs = examples.inputs(layer);
        let features = if network.pooling().is_some() {
            Features::new(&inputs)?
        } else {
            Features::new(&Vec::from_iter(inputs.iter().map(|it| &it[it.len() - width..])))?
        };
        trials.extend(cross_validate(
            &features,
            &examples.wrong,
            &folds,
            &[USUAL_PRIOR],
            &mut vec![],
        )?);
    }
    Ok(steady_best(&trials))
}

/// The best of many layers is partly the luckiest. So of those within a standard error of it, this
/// takes the one that does best together with its neighbours.
fn steady_best(layers: &[Trial]) -> usize {
    let best = &layers[least_by(0..layers.len(), |at| layers[at].loss)];
    let is_close = |&at: &usize| {
        let gap = layers[at].loss - best.loss;
        let pairs = layers[at].losses.iter().zip(&best.losses);
        let variance = mean(pairs.map(|(own, best)| (own - best - gap).powi(2)));
        gap * gap <= variance / best.losses.len() as f64
    };
    let with_neighbours = |at: usize| {
        let around = [at.saturating_sub(1), at, at, (at + 1).min(layers.len() - 1)];
        around.iter().map(|&at| layers[at].loss).sum()
    };
    least_by((0..layers.len()).filter(is_close), with_neighbours)
}

fn least_by(indices: impl Iterator<Item = usize>, loss: impl Fn(usize) -> f64) -> usize {
    indices.min_by(|&a, &b| loss(a).total_cmp(&loss(b))).unwrap_or(0)
}

/// Returns the weights that fit all examples, and each example's logit from the folds without it.
pub(super) fn fit(examples: &Examples, layer: usize, seed: u64) -> Result<(Tensors, Vec<f64>)> {
    let (features, wrong) = (Features::new(&examples.inputs(layer))?, &examples.wrong);
    let (folds, mut trials, mut best) = (examples.folds(FOLDS, seed), Vec::new(), 0);
    let mut last = Vec::new();
    for priors in PRIORS {
        trials.extend(cross_validate(&features, wrong, &folds, priors, &mut last)?);
        best = least_by(0..trials.len(), |at| trials[at].loss);
        if best + 1 < trials.len() {
            break;
        }
    }
    let c = trials[best].prior / features.standard.mean.len() as f64;
    Ok((fit_at(features, wrong, c)?, trials.swap_remove(best).logits))
}

/// Fits to all examples. `c` is the inverse of the penalty, as in scikit-learn.
pub(super) fn fit_at(features: Features, wrong: &[bool], c: f64) -> Result<Tensors> {
    let mut regression = [features.regression(wrong, vec![true; wrong.len()], c)];
    features.solve(&mut regression, FINE)?;
    let mut weight: Vec<_> = regression[0].weights.iter().map(|&it| it as f32).collect();
    let bias = weight.split_off(weight.len() - 1);
    let mut tensors = Tensors::from(features.standard);
    tensors.extend([("head.0.weight".into(), weight), ("head.0.bias".into(), bias)]);
    Ok(tensors)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chooses among layers with these mean losses, whose gaps have a standard error of about 0.04.
    fn chosen(means: &[f64]) -> usize {
        let mut rng = fastrand::Rng::with_seed(1);
        let trial = |&loss: &f64| {
            let mut losses = [loss - 0.3, loss + 0.3].repeat(50);
            rng.shuffle(&mut losses);
            Trial { prior: USUAL_PRIOR, logits: Vec::new(), losses, loss }
        };
        steady_best(&Vec::from_iter(means.iter().map(trial)))
    }

    #[test]
    fn lone_best_layer_wins_only_by_more_than_noise() {
        assert_eq!(chosen(&[0.69, 0.49, 0.69, 0.51, 0.50, 0.51, 0.69]), 4);
        assert_eq!(chosen(&[0.69, 0.40, 0.69, 0.51, 0.50, 0.51, 0.69]), 1);
    }
}
