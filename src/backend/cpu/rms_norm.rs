//! The residual stream: its additions and its norms.

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::isa::vectorize;
use super::lanes::F32;
use super::linear::PANEL;
use super::operand::{GRAIN, Operand};
use crate::backend::{Norm, Residual, Update};
use crate::error::Result;

/// What a norm multiplies a row by, beside its weights.
#[inline(always)]
pub(super) fn inverse_rms<'a, S: Simd>(
    simd: S,
    norm: &Norm<Cpu>,
    pieces: impl IntoIterator<Item = &'a [f32]>,
) -> f32 {
    let mut squares = F32::splat(simd, 0.0);
    for piece in pieces {
        for lanes in piece.chunks_exact(S::F32_LANES) {
            let values = F32::load(simd, lanes);
            squares = values.mul_add(values, squares);
        }
    }
    1.0 / (simd.reduce_sum_f32s(squares.raw) / norm.width + norm.epsilon).sqrt()
}

/// Normalises each stretch of `values` that is as long as the norm's weights.
#[inline(always)]
pub(super) fn normalize<S: Simd>(simd: S, values: &mut [f32], norm: Option<&Norm<Cpu>>) {
    let Some(norm) = norm else { return };
    for piece in values.chunks_exact_mut(norm.weights.len()) {
        let scale = inverse_rms(simd, norm, [&*piece]);
        for (value, weight) in piece.iter_mut().zip(&*norm.weights) {
            *value = *value * scale * weight;
        }
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, update: &Update<Cpu>, row: usize, state: &mut [f32]) {
    let pieces = state.chunks_mut(PANEL).zip(update.product.pieces(row));
    let Update { scale, sum_scale, .. } = *update;
    let Some(norm) = update.norm else {
        for (state, piece) in pieces {
            state
                .iter_mut()
                .zip(piece)
                .for_each(|(sum, value)| *sum = (*sum + value * scale) * sum_scale);
        }
        return;
    };
    let scale = scale * inverse_rms(simd, norm, update.product.pieces(row));
    for ((state, piece), weights) in pieces.zip(norm.weights.chunks(PANEL)) {
        for ((sum, value), weight) in state.iter_mut().zip(piece).zip(weights) {
            *sum = (*sum + value * scale * weight) * sum_scale;
        }
    }
}

pub(super) fn rms_norm(
    cpu: &Cpu,
    Residual { values, pitch, rows }: Residual<Cpu>,
    update: Option<Update<Cpu>>,
    output: Option<(&Norm<Cpu>, &mut Operand)>,
) -> Result<()> {
    let states = values[rows.start * pitch..rows.end * pitch].par_chunks_mut(pitch);
    let update = |row, state: &mut [f32]| {
        if let Some(update) = &update {
            vectorize!(cpu.isa, |simd| add(simd, update, row, state));
        }
    };
    let Some((norm, operand)) = output else {
        states.enumerate().with_min_len(GRAIN).for_each(|(row, state)| update(row, state));
        return Ok(());
    };
    cpu.write_operand(operand, pitch, states, |row, state, normed| {
        update(row, state);
        vectorize!(cpu.isa, |simd| {
            let scale = inverse_rms(simd, norm, [&*state]);
            for ((normed, value), weight) in normed.iter_mut().zip(&*state).zip(&*norm.weights) {
                *normed = value * scale * weight;
            }
        });
    })
}
