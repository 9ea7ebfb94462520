//! The MLP's gated activation.

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::exp::exp2;
use super::isa::vectorize;
use super::lanes::F32;
use super::linear::PANEL;
use super::operand::{Operand, Product};
use crate::backend::{ALIGN, Gating};
use crate::error::Result;

/// Cuts `x` to at most `limit`. This avoids `min`, which would hide a NaN.
#[inline(always)]
fn at_most<S: Simd>(x: F32<S>, limit: F32<S>) -> F32<S> {
    let is_above = x.simd.less_than_f32s(limit.raw, x.raw);
    F32 { raw: x.simd.select_f32s(is_above, limit.raw, x.raw), ..x }
}

#[inline(always)]
pub(super) fn units<S: Simd>(by: Gating, gates: F32<S>, ups: F32<S>) -> F32<S> {
    let simd = gates.simd;
    let (a, b) = (F32::splat(simd, -by.linear), F32::splat(simd, -by.cubic));
    let (limit, offset) = (F32::splat(simd, by.limit), F32::splat(simd, by.offset));
    let (zero, one) = (F32::splat(simd, 0.0), F32::splat(simd, 1.0));
    let x = at_most(gates, limit);
    let ups = offset - at_most(zero - at_most(ups, limit), limit);
    x / (one + exp2(x * (b * x).mul_add(x, a))) * ups
}

#[inline(always)]
fn gate_row<S: Simd>(simd: S, product: &Product, row: usize, by: Gating, to: &mut [f32]) {
    for (piece, to) in product.pieces(row).zip(to.chunks_mut(PANEL / 2)) {
        for (turn, to) in piece.chunks_exact(2 * ALIGN).zip(to.chunks_exact_mut(ALIGN)) {
            for at in (0..ALIGN).step_by(S::F32_LANES) {
                let (gates, ups) =
                    (F32::load(simd, &turn[at..]), F32::load(simd, &turn[ALIGN + at..]));
                units(by, gates, ups).store(&mut to[at..]);
            }
        }
    }
}

pub(super) fn gate(
    cpu: &Cpu,
    product: &Product,
    by: impl Into<Gating>,
    to: &mut Operand,
) -> Result<()> {
    let by = by.into();
    cpu.write_operand(to, product.width / 2, (0..product.rows).into_par_iter(), |row, _, values| {
        vectorize!(cpu.isa, |simd| gate_row(simd, product, row, by, values));
    })
}
