//! A linear probe's logit for each of some rows of the states.

use pulp::Simd;
use rayon::prelude::*;

use super::isa::vectorize;
use super::lanes::F32;
use super::{Cpu, Isa};
use crate::backend::{Dense, States};

/// The number of multiplications that are worth a task.
const GRAIN: usize = 1 << 18;

#[inline(always)]
fn dot<S: Simd>(simd: S, layer: &Dense<Cpu>, row: &[f32]) -> f32 {
    let (centre, weights) = (&layer.centre[..row.len()], &layer.weights[..row.len()]);
    let mut sum = F32::splat(simd, 0.0);
    for at in (0..row.len()).step_by(S::F32_LANES) {
        let x = F32::load(simd, &row[at..]) - F32::load(simd, &centre[at..]);
        sum = x.mul_add(F32::load(simd, &weights[at..]), sum);
    }
    simd.reduce_sum_f32s(sum.raw) + layer.bias[0]
}

pub(super) fn run(
    isa: Isa,
    rows: &[u32],
    &States { values, pitch }: &States<Cpu>,
    layer: &Dense<Cpu>,
    adds: bool,
    logits: &mut [f32],
) {
    let tasks = logits.par_iter_mut().zip(rows).with_min_len(GRAIN.div_ceil(pitch));
    tasks.for_each(|(logit, &row)| {
        let row = &values[row as usize * pitch..][..pitch];
        let value = vectorize!(isa, |simd| dot(simd, layer, row));
        *logit = if adds { *logit + value } else { value };
    });
}
