//! The states of the cases, and their statistics by plain loops and faer.

use faer::{Mat, Side};
use fastrand::Rng;

use crate::backend::{JITTER, Measures};
use crate::plan::Plan;
use crate::selftest::operands::padded_noise;

/// What is done to states of noise.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Noise,
    /// As in a model, the first token's norm dwarfs the others'.
    HugeFirst,
    /// Three states take turns after a huge first one.
    Repeated,
    /// Each state has one entry, and many have the same norm: the matrix is diagonal.
    Orthogonal,
    /// Norms fall by a factor of two from each position to the next.
    Graded,
    Scaled(f32),
    /// The first layer has this in the last row.
    Poisoned(f32),
    /// The first layer is all zeros, and the others have one such state.
    Zeros,
}

/// A state depends on its layer, position and token, and so not on the batch.
pub(super) fn states(plan: &Plan, kind: Kind, layer: usize) -> Vec<f32> {
    let draw = |position: u32, token: u32| {
        let seed = (layer as u64) << 48 | u64::from(position) << 24 | u64::from(token);
        padded_noise(&mut Rng::with_seed(seed), 1, plan.dimensions.width)
    };
    let mut states = Vec::new();
    for (row, (&position, &token)) in
        plan[plan.positions].iter().zip(&plan[plan.tokens]).enumerate()
    {
        let mut state = draw(position, token);
        let mut scale = 1.0;
        match kind {
            Kind::HugeFirst | Kind::Repeated if position == 0 => scale = 1e4,
            Kind::Repeated => state = draw(1 + position % 3, 0),
            Kind::Orthogonal => {
                state.fill(0.0);
                state[position as usize] = (1 + token % 3) as f32;
            }
            Kind::Graded => scale = 0.5f32.powi(position as i32),
            Kind::Scaled(by) => scale = by,
            Kind::Poisoned(value) if layer == 0 && row + 1 == plan.rows() => state[1] = value,
            Kind::Zeros if layer == 0 || position == 3 => scale = 0.0,
            _ => {}
        }
        states.extend(state.iter().map(|value| value * scale));
    }
    states
}

pub(super) fn gram(plan: &Plan, states: &[f32], span: usize) -> Mat<f64> {
    let (rows, pitch) = (plan.rows_of(span), states.len() / plan.rows());
    let state = |index: usize| states[rows[index] as usize * pitch..][..pitch].iter();
    let dot = |i, j| state(i).zip(state(j)).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
    Mat::from_fn(rows.len(), rows.len(), |i, j| if j <= i { dot(i, j) } else { 0.0 })
}

/// `hidden` and `pivot`, by Gaussian elimination.
fn hidden(gram: &Mat<f64>, ridge: f64) -> (f64, f64) {
    let (size, mut matrix) = (gram.nrows(), gram.clone());
    let shift = |k: usize| JITTER * gram[(k, k)] + ridge;
    let (mut score, mut least) = (0.0, 1.0f64);
    for k in 0..size {
        let pivot = matrix[(k, k)] + shift(k);
        score += pivot.ln() / size as f64;
        least = least.min(pivot / (gram[(k, k)] + shift(k)));
        for j in k + 1..size {
            let factor = matrix[(j, k)] / pivot;
            for i in j..size {
                matrix[(i, j)] -= matrix[(i, k)] * factor;
            }
        }
    }
    if score.is_finite() { (score, least) } else { (f64::NAN, 1.0) }
}

fn entropy(gram: &Mat<f64>) -> f64 {
    let size = gram.nrows();
    let trace: f64 = (0..size).map(|k| gram[(k, k)]).sum();
    if !trace.is_normal() {
        return f64::NAN;
    }
    let scaled = Mat::from_fn(size, size, |i, j| gram[(i, j)] / trace);
    let shares = scaled.self_adjoint_eigenvalues(Side::Lower).expect("a finite matrix converges");
    shares.iter().filter(|&&share| share > 0.0).map(|share| -share * share.ln()).sum()
}

/// Writes the wanted fields of one layer.
pub(super) fn measure(plan: &Plan, states: &[f32], measures: &mut [Measures]) {
    for (span, measures) in measures.iter_mut().enumerate() {
        let gram = gram(plan, states, span);
        if plan.wanted.hidden {
            (measures.hidden, measures.pivot) = hidden(&gram, plan.wanted.ridge);
        }
        if plan.wanted.entropy {
            measures.entropy = entropy(&gram);
        }
    }
}
