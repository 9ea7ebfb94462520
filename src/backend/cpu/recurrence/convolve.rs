//! The causal convolution, and the other inputs of the delta rule.

use pulp::Simd;
use rayon::prelude::*;

use super::{copy_columns, silu};
use crate::backend::cpu::isa::vectorize;
use crate::backend::cpu::lanes::F32;
use crate::backend::cpu::operand::Product;
use crate::backend::cpu::scratch::with_scratch;
use crate::backend::cpu::{Array, Cpu};
use crate::backend::{DeltaRule, DeltaShape, LENGTH_EPSILON, SavedStates};
use crate::error::Result;
use crate::plan::{Chunk, NO_STATE, Plan, SAVED};

/// A smaller decay is taken to be zero. Its products could be subnormal, which are slow.
const LEAST_DECAY: f32 = 1e-18;

#[inline(always)]
fn add_tap<S: Simd>(simd: S, weights: &[f32], channels: &[f32], sums: &mut [f32]) {
    let lanes = S::F32_LANES;
    let factors = weights.chunks_exact(lanes).zip(channels.chunks_exact(lanes));
    for (sum, (weights, channels)) in sums.chunks_exact_mut(lanes).zip(factors) {
        let (weights, channels) = (F32::load(simd, weights), F32::load(simd, channels));
        weights.mul_add(channels, F32::load(simd, sum)).store(sum);
    }
}

/// Applies SiLU, and gives the queries and the keys their lengths.
#[inline(always)]
fn activate<S: Simd>(simd: S, rule: &DeltaRule<Cpu>, channels: &mut [f32]) {
    for lanes in channels.chunks_exact_mut(S::F32_LANES) {
        silu(F32::load(simd, lanes)).store(lanes);
    }
    let DeltaShape { key_heads, key_pitch, .. } = rule.shape;
    for (index, head) in channels.chunks_exact_mut(key_pitch).take(2 * key_heads).enumerate() {
        let mut squares = F32::splat(simd, 0.0);
        for lanes in head.chunks_exact(S::F32_LANES) {
            squares = F32::load(simd, lanes).mul_add(F32::load(simd, lanes), squares);
        }
        let length = if index < key_heads { rule.query_length } else { 1.0 };
        let scale = length / (simd.reduce_sum_f32s(squares.raw) + LENGTH_EPSILON).sqrt();
        head.iter_mut().for_each(|value| *value *= scale);
    }
}

/// Writes each value head's decay and strength, from the logits of a row.
fn write_factors(rule: &DeltaRule<Cpu>, logits: &[f32], factors: &mut [f32]) {
    let (strengths, decays) = logits.split_at(logits.len() / 2);
    let heads = factors.chunks_exact_mut(DeltaShape::FACTORS).zip(rule.decays.chunks_exact(2));
    for (head, (factors, rate_and_bias)) in heads.enumerate() {
        let logit = decays[head] + rate_and_bias[1];
        let softplus = logit.max(0.0) + (-logit.abs()).exp().ln_1p();
        let decay = (-rate_and_bias[0] * softplus).exp();
        factors[0] = if decay < LEAST_DECAY { 0.0 } else { decay };
        factors[1] = 1.0 / (1.0 + (-strengths[head]).exp());
    }
}

pub(super) fn convolve(
    cpu: &Cpu,
    plan: &Plan,
    chunk: &Chunk,
    rule: &DeltaRule<Cpu>,
    product: &Product,
    SavedStates { lasting, passing }: &mut SavedStates<Cpu>,
    inputs: &mut Array<f32>,
) -> Result<()> {
    let (segments, shape) = (plan.segments(), rule.shape);
    let (channels, len) = (shape.channels(), shape.state_len());
    lasting.resize_keeping(segments.lasting * len)?;
    passing.resize(segments.passing * len)?;
    inputs.resize(chunk.rows.len() * shape.input_pitch())?;
    let states: Vec<_> = lasting.chunks_exact(len).chain(passing.chunks_exact(len)).collect();
    let before = &plan[segments.before][chunk.rows.clone()];
    let [_, strengths, decays] = shape.gate_columns();
    let logits = strengths.start..decays.end;
    inputs.par_chunks_mut(shape.input_pitch()).enumerate().try_for_each(|(row, inputs)| {
        let (sums, factors) = inputs.split_at_mut(channels);
        sums.fill(0.0);
        with_scratch(channels, |line| {
            // The taps follow the rows back to the chunk's start, and then read a saved window.
            let (mut source, mut place) = (row as u32, shape.matrices_len());
            for weights in rule.taps.chunks_exact(channels) {
                let values = if source == NO_STATE {
                    break;
                } else if source & SAVED != 0 {
                    place += channels;
                    &states[(source - SAVED) as usize][place - channels..place]
                } else {
                    copy_columns(product, source as usize, 0..channels, line);
                    source = before[source as usize];
                    &*line
                };
                vectorize!(cpu.isa, |simd| add_tap(simd, weights, values, sums));
            }
            vectorize!(cpu.isa, |simd| activate(simd, rule, sums));
            copy_columns(product, row, logits.clone(), line);
            write_factors(rule, &line[..logits.len()], factors);
        })
    })
}
