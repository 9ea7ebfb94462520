//! The MLP's gated activation.

use std::f32::consts::{FRAC_2_PI, LOG2_E};

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::exp::exp2;
use super::isa::vectorize;
use super::lanes::F32;
use super::linear::PANEL;
use super::operand::{Operand, Product};
use crate::backend::ALIGN;
use crate::checkpoint::Activation;
use crate::error::Result;

#[inline(always)]
fn gate_row<S: Simd>(simd: S, product: &Product, row: usize, by: Activation, units: &mut [f32]) {
    // Both are x · sigmoid(ax + bx³), because 1 + tanh z = 2 sigmoid(2z).
    let (a, b) = match by {
        Activation::Silu => (1.0, 0.0),
        Activation::GeluTanh => (2.0 * FRAC_2_PI.sqrt(), 2.0 * FRAC_2_PI.sqrt() * 0.044715),
    };
    let (a, b) = (F32::splat(simd, -LOG2_E * a), F32::splat(simd, -LOG2_E * b));
    for (piece, units) in product.pieces(row).zip(units.chunks_mut(PANEL / 2)) {
        for (turn, units) in piece.chunks_exact(2 * ALIGN).zip(units.chunks_exact_mut(ALIGN)) {
            for at in (0..ALIGN).step_by(S::F32_LANES) {
                let (x, up) = (F32::load(simd, &turn[at..]), F32::load(simd, &turn[ALIGN + at..]));
                let divisor = F32::splat(simd, 1.0) + exp2(x * (b * x).mul_add(x, a));
                (x / divisor * up).store(&mut units[at..]);
            }
        }
    }
}

pub(super) fn gate(cpu: &Cpu, product: &Product, by: Activation, to: &mut Operand) -> Result<()> {
    cpu.write_operand(to, product.width / 2, (0..product.rows).into_par_iter(), |row, _, units| {
        vectorize!(cpu.isa, |simd| gate_row(simd, product, row, by, units));
    })
}
