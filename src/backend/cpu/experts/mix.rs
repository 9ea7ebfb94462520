//! The weighted sum of the experts' outputs and the shared MLP's.

use pulp::Simd;
use rayon::prelude::*;

use super::products::Outputs;
use crate::backend::cpu::Cpu;
use crate::backend::cpu::isa::vectorize;
use crate::backend::cpu::linear::{PANEL, ROWS};
use crate::backend::cpu::operand::{GRAIN, Product};
use crate::backend::cpu::rms_norm::inverse_rms;
use crate::backend::cpu::scratch::with_scratch;
use crate::backend::{Norm, Routes, SharedOutput};
use crate::error::Result;

#[inline(always)]
fn add(sum: &mut [f32], weight: f32, values: &[f32]) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
}

#[inline(always)]
fn normalize<S: Simd>(simd: S, norm: &Norm<Cpu>, values: &mut [f32]) {
    let scale = inverse_rms(simd, norm, [&*values]);
    values.iter_mut().zip(&*norm.weights).for_each(|(value, weight)| *value *= scale * weight);
}

/// Leaves a row's sum in the first half of `scratch`.
#[inline(always)]
fn mix_row<S: Simd>(
    simd: S,
    routes: &Routes<Cpu>,
    outputs: &Outputs,
    shared: Option<&SharedOutput<Cpu>>,
    row: usize,
    scratch: &mut [f32],
) {
    let (sum, shared_row) = scratch.split_at_mut(outputs.width);
    sum.fill(0.0);
    for choice in row * routes.active..(row + 1) * routes.active {
        add(sum, routes.choices[choice].weight, &outputs.values[choice * outputs.width..]);
    }
    let Some(shared) = shared else { return };
    shared.product.copy_row(row, shared_row);
    if let Some([of_shared, of_experts]) = shared.norms {
        normalize(simd, of_shared, shared_row);
        normalize(simd, of_experts, sum);
    }
    add(sum, routes.shared_weights[row], shared_row);
}

pub(super) fn mix(
    cpu: &Cpu,
    routes: &Routes<Cpu>,
    outputs: &Outputs,
    shared: Option<SharedOutput<Cpu>>,
    sum: &mut Product,
) -> Result<()> {
    let (rows, width, shared) = (routes.rows, outputs.width, shared.as_ref());
    let panel_len = rows.next_multiple_of(ROWS) * PANEL;
    (sum.rows, sum.width) = (rows, width);
    sum.values.resize(width.div_ceil(PANEL) * panel_len)?;

    // A task has a few rows, and so a stretch of each of the product's panels.
    let mut tasks: Vec<Vec<&mut [f32]>> = (0..rows.div_ceil(GRAIN)).map(|_| Vec::new()).collect();
    for panel in sum.values.chunks_mut(panel_len) {
        tasks.iter_mut().zip(panel.chunks_mut(GRAIN * PANEL)).for_each(|(task, it)| task.push(it));
    }
    tasks.into_par_iter().enumerate().try_for_each(|(index, mut stretches)| {
        with_scratch(2 * width, |scratch| {
            for (at, row) in (index * GRAIN..rows).take(GRAIN).enumerate() {
                vectorize!(cpu.isa, |simd| mix_row(simd, routes, outputs, shared, row, scratch));
                for (stretch, piece) in stretches.iter_mut().zip(scratch[..width].chunks(PANEL)) {
                    stretch[at * PANEL..][..piece.len()].copy_from_slice(piece);
                }
            }
        })
    })
}
