//! The norm of each head's output, and its gate.

use pulp::Simd;
use rayon::prelude::*;

use super::{copy_columns, silu};
use crate::backend::cpu::Cpu;
use crate::backend::cpu::isa::vectorize;
use crate::backend::cpu::lanes::F32;
use crate::backend::cpu::operand::{Operand, Product};
use crate::backend::cpu::rms_norm::inverse_rms;
use crate::backend::{DeltaRule, Norm};
use crate::error::Result;

/// Replaces a head's gates by its result.
#[inline(always)]
fn gate_head<S: Simd>(simd: S, norm: &Norm<Cpu>, output: &[f32], gates: &mut [f32]) {
    let scale = F32::splat(simd, inverse_rms(simd, norm, [output]));
    for at in (0..output.len()).step_by(S::F32_LANES) {
        let normed = F32::load(simd, &output[at..]) * scale * F32::load(simd, &norm.weights[at..]);
        (normed * silu(F32::load(simd, &gates[at..]))).store(&mut gates[at..]);
    }
}

pub(super) fn gated_norm(
    cpu: &Cpu,
    DeltaRule { shape, norm, .. }: &DeltaRule<Cpu>,
    product: &Product,
    outputs: &[f32],
    gated: &mut Operand,
) -> Result<()> {
    let (rows, pitch, [gates, ..]) = (product.rows, shape.value_pitch, shape.gate_columns());
    cpu.write_operand(gated, shape.values(), (0..rows).into_par_iter(), |row, _, heads| {
        copy_columns(product, row, gates.clone(), heads);
        for (head, gates) in heads.chunks_exact_mut(pitch).enumerate() {
            let output = &outputs[(head * rows + row) * pitch..][..pitch];
            vectorize!(cpu.isa, |simd| gate_head(simd, norm, output, gates));
        }
    })
}
