//! `token_attention`, `token_pivots` and `spectrum`.

use std::sync::Arc;

use faer::{Mat, Side};
use fastrand::Rng;

use super::case::{Case, Repeat, relative_error};
use super::inputs::{everything, noise};
use super::operands::padded_noise;
use crate::backend::{ALIGN, Detailing, JITTER, Queue, ShortSpans, States};
use crate::error::Result;
use crate::plan::{Dimensions, Plan, Readings, Rows, Tuning, Wanted};
use crate::recorder::DetailRecorder;

const LAYERS: usize = 2;
const HEADS: usize = 3;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    width: usize,
    lengths: &'static [u32],
    ridge: f64,
    /// A row of the longest span, and the value that fills it.
    odd: Option<(usize, f32)>,
}

const SMALL: Shape =
    Shape { name: "small", width: 40, lengths: &[9, 1, 35, 2], ridge: 0.0, odd: None };
const SHAPES: [Shape; 6] = [
    SMALL,
    Shape { name: "longer-than-wide", width: 12, lengths: &[20, 12], ..SMALL },
    // These spans have more tokens in all than a block of `token_attention` has threads.
    Shape { name: "many-spans", width: 12, lengths: &[12; 43], ..SMALL },
    Shape { name: "ridge", width: 12, lengths: &[20], ridge: 0.01, odd: Some((3, 0.0)) },
    Shape { name: "zero-state", lengths: &[3, 7], odd: Some((5, 0.0)), ..SMALL },
    Shape { name: "not-finite", lengths: &[3, 7], odd: Some((5, f32::NAN)), ..SMALL },
];

/// The pivots by Gaussian elimination, and the eigenvalues from Hᵀ H, where the backends take H Hᵀ.
fn plainly(states: &Mat<f64>, ridge: f64) -> [Vec<f64>; 2] {
    let (count, width) = states.shape();
    if !states.is_all_finite() {
        return [vec![f64::NAN; count], vec![f64::NAN; count]];
    }
    let mut gram = states * states.transpose();
    (0..count).for_each(|at| gram[(at, at)] += JITTER * gram[(at, at)] + ridge);
    let mut pivots = Vec::new();
    for step in 0..if ridge == 0.0 { count.min(width) } else { count } {
        let pivot = gram[(step, step)];
        gram = Mat::from_fn(count, count, |i, j| {
            gram[(i, j)] - gram[(i, step)] * gram[(step, j)] / pivot
        });
        pivots.push(pivot.ln());
    }
    if !pivots.iter().all(|pivot| pivot.is_finite()) {
        pivots.clear();
    }
    pivots.resize(count, f64::NAN);
    let rising = (states.transpose() * states).self_adjoint_eigenvalues(Side::Lower);
    let falling = rising.expect("the states are finite").into_iter().rev();
    [pivots, falling.chain(std::iter::repeat(0.0)).take(count).collect()]
}

/// The spans are prefixes of the longest, so they share their entries.
fn check<B: Detailing + ShortSpans>(backend: &B, shape: Shape, repeat: Repeat) -> Result<f64> {
    let Shape { width, lengths, ridge, .. } = shape;
    let detailed: Vec<Vec<u32>> = lengths.iter().map(|&length| (0..length).collect()).collect();
    let (rows, pitch) =
        (detailed.iter().map(Vec::len).fold(0, usize::max), width.next_multiple_of(ALIGN));
    let wanted = Wanted { spectrum: true, per_token: true, ..everything(LAYERS, ridge) };
    // With a ridge, each layer is a wave by itself.
    let tuning =
        Tuning { matrix_budget: if ridge == 0.0 { 1 << 20 } else { 0 }, ..backend.tuning()? };
    let readings = Readings { detailed: detailed.clone(), ..Readings::default() };
    let dimensions = Dimensions { width, heads: HEADS, kv_heads: 1 };
    let batch = backend.upload(Arc::new(Plan::of(
        &Rows::whole(&[rows]),
        readings,
        dimensions,
        &wanted,
        tuning,
    )))?;

    let (rng, mut layers, mut expected) =
        (&mut Rng::with_seed(4), Vec::new(), [const { Vec::new() }; 3]);
    for _ in 0..LAYERS {
        let (mut values, diagonal) = (padded_noise(rng, rows, width), noise(rng, rows * HEADS));
        shape.odd.into_iter().for_each(|(row, value)| values[row * pitch..][..width].fill(value));
        for span in &detailed {
            let heads = diagonal.chunks(HEADS).take(span.len());
            let attention =
                heads.map(|row| row.iter().map(|&it| f64::from(it) / HEADS as f64).sum());
            let states = Mat::from_fn(span.len(), width, |i, j| f64::from(values[i * pitch + j]));
            let [pivots, spectrum] = plainly(&states, ridge);
            expected
                .iter_mut()
                .zip([attention.collect(), pivots, spectrum])
                .for_each(|(all, own)| all.extend(own));
        }
        layers.push([backend.array(&values)?, backend.array(&diagonal)?]);
    }

    let (queue, mut recorder) = (&mut Queue::new(backend, false), DetailRecorder::new());
    repeat(&mut || {
        recorder.begin(backend, &batch)?;
        layers.iter().enumerate().try_for_each(|(layer, [values, diagonal])| {
            recorder.attention(queue, &batch, layer, diagonal)?;
            recorder.record(queue, &batch, layer, &States { values, pitch })
        })
    })?;
    recorder.values.iter().zip(&expected).try_fold(0.0, |worst, (actual, expected)| {
        Ok(relative_error(&backend.read(actual, expected.len())?, expected).max(worst))
    })
}

pub(super) fn cases<B: Detailing + ShortSpans>() -> Vec<Case<B>> {
    let case = |shape: Shape| {
        Case::new(format!("details/{}", shape.name), 1e-10, move |it, repeat| {
            check(it, shape, repeat)
        })
    };
    SHAPES.map(case).into()
}

#[cfg(test)]
mod tests {
    use super::cases;
    use crate::selftest::case::testing::{on_cpu, on_simulator};
    use crate::spec::Precision;

    #[test]
    fn the_cpu_equals_plain_elimination_and_the_dual_spectrum() {
        on_cpu(Precision::Exact, &cases());
    }

    #[test]
    fn simulated_cuda_equals_plain_elimination_and_the_dual_spectrum() {
        on_simulator(Precision::Exact, &cases());
    }
}
