//! One layer of a probe's MLP.

use pulp::Simd;
use rayon::prelude::*;

use super::isa::vectorize;
use super::lanes::F32;
use super::{Cpu, Isa};
use crate::backend::Dense;

/// The number of outputs that share each load of the input. Their sums are independent, which hides
/// latency.
const OUTPUTS: usize = 8;
/// The number of multiplications that are worth a task.
const GRAIN: usize = 1 << 16;

#[inline(always)]
fn outputs<S: Simd>(simd: S, layer: &Dense<Cpu>, input: &[f32], first: usize, out: &mut [f32]) {
    let (centre, matrix) = (&layer.centre[..input.len()], &layer.weights[..]);
    let mut rows = [matrix; OUTPUTS];
    for (at, row) in rows.iter_mut().enumerate() {
        *row = &matrix[(first + at.min(out.len() - 1)) * input.len()..][..input.len()];
    }
    let mut sums = [F32::splat(simd, 0.0); OUTPUTS];
    for at in (0..input.len()).step_by(S::F32_LANES) {
        let x = F32::load(simd, &input[at..]) - F32::load(simd, &centre[at..]);
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum = x.mul_add(F32::load(simd, &row[at..]), *sum);
        }
    }
    for ((out, sum), bias) in out.iter_mut().zip(sums).zip(&layer.bias[first..]) {
        let value = simd.reduce_sum_f32s(sum.raw) + bias;
        // This avoids `max`, which would hide a NaN.
        *out = if layer.relu && value < 0.0 { 0.0 } else { value };
    }
}

pub(super) fn run(isa: Isa, input: &[f32], layer: &Dense<Cpu>, output: &mut [f32]) {
    let rows = output.par_chunks_mut(layer.outputs).zip(input.par_chunks(layer.inputs));
    rows.for_each(|(output, input)| {
        let tasks = output.par_chunks_mut(OUTPUTS).enumerate();
        tasks.with_min_len(GRAIN.div_ceil(OUTPUTS * input.len())).for_each(|(at, out)| {
            vectorize!(isa, |simd| outputs(simd, layer, input, at * OUTPUTS, out));
        });
    });
}
