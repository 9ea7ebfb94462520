//! Trains an MLP or a transformer with AdamW, until it stops getting better on a validation split.

use candle_core::backprop::GradStore;
use candle_core::{Device, Result, Tensor};
use candle_nn::ops::log_softmax;
use candle_nn::{AdamW, Optimizer};
use fastrand::Rng;
use gramlens_probe::Network;

use super::Progress;
use super::calibrate::{base_logit, cross_entropy, mean};
use super::examples::{Examples, Standard};
use super::model::{Model, Tensors};

const MOST_EPOCHS: usize = 50;
/// Training stops after so many epochs in a row that are no better than the best.
const PATIENCE: usize = 4;
/// A loss must fall by this much to count as better.
const GAIN: f64 = 1e-4;
/// Each step hides this share of the input's features, against overfitting.
const DROPOUT: f32 = 0.25;

/// Returns the weights of the best epoch, and its logits for the validation split.
pub(super) fn fit(
    [training, validation]: &[Examples; 2],
    layer: usize,
    network: &Network,
    seed: u64,
    progress: Progress,
) -> Result<(Tensors, Vec<f64>)> {
    let (inputs, width) = (training.inputs(layer), training.states.width);
    let mut rng = Rng::with_seed(seed);
    let start = initial(network, width, &inputs, &training.wrong, &mut rng);
    let model = Model::new(network, width, &start)?;
    let rate = (0.064 / network.stacks(width)[0].widths[1] as f64).min(3e-3);
    let mut optimizer = AdamW::new_lr(model.parameters.values().cloned().collect(), rate)?;

    let mut order: Vec<_> = (0..inputs.len()).collect();
    // Smaller batches give a small set enough steps.
    let batch = (inputs.len() / 16).clamp(4, 32);
    let (mut best, mut best_loss, mut best_epoch) = (None, f64::INFINITY, 0);
    for epoch in 1..=MOST_EPOCHS {
        rng.shuffle(&mut order);
        for chosen in order.chunks(batch) {
            let blur = |input: &[f32]| drop_out(input, &start["input.mean"], &mut rng);
            optimizer.step(&gradients(&model, &inputs, &training.wrong, chosen, blur)?)?;
        }
        let logits = model.predict(&validation.inputs(layer))?;
        let pairs = logits.iter().zip(&validation.wrong);
        let loss = mean(pairs.map(|(&logit, &wrong)| cross_entropy(logit, wrong.into())));
        progress(format_args!("epoch {epoch}, validation loss {loss:.4}"));
        if loss < best_loss - GAIN {
            best = Some((model.values()?, logits));
            (best_loss, best_epoch) = (loss, epoch);
        } else if epoch >= best_epoch + PATIENCE {
            break;
        }
    }
    best.ok_or_else(|| candle_core::Error::msg("the loss is not finite: try a smaller probe"))
}

/// Draws first weights that keep the size of a signal, and a head that starts near the base rate.
pub fn initial(
    network: &Network,
    width: usize,
    inputs: &[&[f32]],
    wrong: &[bool],
    rng: &mut Rng,
) -> Tensors {
    let stacks = network.stacks(width);
    let last = format!("head.{}.", stacks[stacks.len() - 1].widths.len() - 2);
    let mut tensors = Tensors::from(Standard::new(inputs, stacks[0].widths[0]));
    for (name, shape) in network.tensors(width) {
        let is_last = name.starts_with(&last);
        let adds_to_residual = name.contains("o_proj") || name.contains("down_proj");
        let gain = if is_last || adds_to_residual { 0.2 } else { 1.0 };
        let values = match shape[..] {
            [rows, columns] => {
                let bound = gain * (3.0 / columns as f32).sqrt();
                (0..rows * columns).map(|_| bound * (2.0 * rng.f32() - 1.0)).collect()
            }
            _ if is_last => vec![base_logit(wrong) as f32],
            _ => vec![if name.contains("layernorm") { 1.0 } else { 0.0 }; shape[0]],
        };
        tensors.entry(name).or_insert(values);
    }
    tensors
}

/// Applies dropout to the standardised input. It is here because candle's cannot be seeded on the
/// CPU.
fn drop_out(input: &[f32], mean: &[f32], rng: &mut Rng) -> Vec<f32> {
    let feature = |(value, &mean): (&f32, &f32)| {
        if rng.f32() < DROPOUT { mean } else { mean + (value - mean) / (1.0 - DROPOUT) }
    };
    input.iter().zip(mean.iter().cycle()).map(feature).collect()
}

/// Computes the gradients of the mean cross-entropy of the `chosen` inputs, each as `blur` leaves
/// it.
pub(super) fn gradients(
    model: &Model,
    inputs: &[&[f32]],
    wrong: &[bool],
    chosen: &[usize],
    mut blur: impl FnMut(&[f32]) -> Vec<f32>,
) -> Result<GradStore> {
    let mut total = GradStore::default();
    for pass in model.passes(inputs, chosen.into()) {
        let logits = model.logits(&Vec::from_iter(pass.iter().map(|&at| blur(inputs[at]))))?;
        let classes = Tensor::from_iter(pass.iter().map(|&at| u32::from(wrong[at])), &Device::Cpu)?;
        // As two classes, because candle's binary cross-entropy overflows on a confident logit.
        let log_risks = log_softmax(&Tensor::stack(&[logits.zeros_like()?, logits], 1)?, 1)?;
        let share = pass.len() as f64 / chosen.len() as f64;
        let mut found = (candle_nn::loss::nll(&log_risks, &classes)? * share)?.backward()?;
        for parameter in model.parameters.values() {
            let terms = [total.remove(parameter), found.remove(parameter)];
            let sum = match terms {
                [Some(earlier), Some(own)] => (earlier + own)?,
                [None, Some(own)] => own,
                [_, None] => candle_core::bail!("a parameter of the probe has no gradient"),
            };
            total.insert(parameter, sum);
        }
    }
    Ok(total)
}
