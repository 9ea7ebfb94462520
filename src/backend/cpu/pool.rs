//! A span's states as one vector, or a few.

use rayon::prelude::*;

use super::{Cpu, pca};
use crate::backend::{Pool, States};
use crate::plan::{Plan, Selection};
use crate::probe::Pooling;

/// Pools one span. `rows` is not empty, and `out` holds [`Pooling::vectors`] of their width.
pub(crate) fn pool_span(pooling: Pooling, rows: &[&[f32]], out: &mut [f32]) {
    let rows = &rows[rows.len().saturating_sub(pooling.tokens())..];
    match pooling {
        Pooling::Last | Pooling::Mean => weighted_mean(rows, |_| 1.0, out),
        Pooling::Max => {
            out.fill(f32::NEG_INFINITY);
            for row in rows {
                for (largest, &value) in out.iter_mut().zip(*row) {
                    *largest = if value > *largest || value.is_nan() { value } else { *largest };
                }
            }
        }
        Pooling::Pca => pca::directions(rows, out),
    }
}

fn weighted_mean(rows: &[&[f32]], weight: impl Fn(usize) -> f32, out: &mut [f32]) {
    out.fill(0.0);
    let mut total = 0.0;
    for (at, row) in rows.iter().enumerate() {
        let weight = weight(at);
        out.iter_mut().zip(*row).for_each(|(sum, value)| *sum += weight * value);
        total += weight;
    }
    out.iter_mut().for_each(|sum| *sum /= total);
}

pub(super) fn run(
    plan: &Plan,
    selection: Selection,
    &States { values, pitch }: &States<Cpu>,
    pool: &Pool<Cpu>,
    to: &mut [f32],
) {
    let size = pool.vectors() * pitch;
    let to = to[..selection.spans.len() * size].par_chunks_mut(size);
    to.zip(&plan[selection.spans]).for_each(|(out, span)| {
        let indices = &plan[selection.rows][span.range()];
        let rows: Vec<_> =
            indices.iter().map(|&at| &values[at as usize * pitch..][..pitch]).collect();
        match *pool {
            Pool::By(pooling) => pool_span(pooling, &rows, out),
            Pool::Softmax(scores) => {
                let score = |at: usize| scores[indices[at] as usize];
                let largest = (0..rows.len()).map(score).fold(f32::NEG_INFINITY, f32::max);
                weighted_mean(&rows, |at| (score(at) - largest).exp(), out);
            }
        }
    });
}
