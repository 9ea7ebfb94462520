//! The weight products. A task is one panel of outputs for a stretch of rows: the panel stays in
//! the second-level cache, a tile of rows in the first, and the tile's sums in registers.

use std::ops::Range;

use pulp::Simd;
use rayon::prelude::*;

use super::isa::{lanes_of, vectorize};
use super::lanes::F32;
use super::lookahead::Lookahead;
use super::operand::{Operand, Product};
use super::scratch::with_scratch;
use super::weight::{Weight, widen};
use super::{Cpu, Isa, fixed};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::spec::Precision;

/// The number of rows in a tile. With two vectors of sums each, they fill all but four of AVX2's
/// registers.
pub(super) const ROWS: usize = 6;
/// The number of outputs in a panel.
pub(super) const PANEL: usize = 64;
/// The terms that one f32 adds up before it joins the sum. Longer chains round enough to show in
/// the small pivots of a repeated word.
const CHAIN: usize = 96;
/// The number of inputs that are multiplied at a time.
const DEPTH: usize = 6 * fixed::BLOCK;
/// The most rows in a task. Widening a panel costs about as much as two rows.
const TASK_ROWS: usize = 64 * ROWS;

/// The number of vectors in a strip. AVX-512 has twice the registers of the others.
const fn strip_vectors<S: Simd>(simd: S) -> usize {
    if lanes_of(simd) == 16 { 4 } else { 2 }
}

/// The number of outputs in a tile.
pub(super) fn strip_width(isa: Isa) -> usize {
    vectorize!(isa, |simd| strip_vectors(simd) * lanes_of(simd))
}

pub(super) struct Task<'a> {
    /// Whole tiles of an [`Operand`]'s rows, with its pitch and width.
    pub inputs: &'a [u32],
    /// Only so many of those rows have products that are read.
    pub rows: usize,
    pub pitch: usize,
    pub width: usize,
    /// One panel of a [`Weight`].
    pub weights: &'a [u8],
    /// The task's sums, laid out as `[row][PANEL]`.
    pub sums: &'a mut [f32],
}

/// Calls `$tile::<_, V, R>` with the least R of 1, 3 and [`ROWS`] that holds so many rows. A row's
/// sums are the same in any tile, and one sequence that decodes alone does not pay for six.
macro_rules! fitted {
    ($rows:expr, $tile:ident::<$V:ident>($($argument:expr),*)) => {
        match $rows {
            1 => $tile::<_, $V, 1>($($argument),*),
            2 | 3 => $tile::<_, $V, 3>($($argument),*),
            _ => $tile::<_, $V, ROWS>($($argument),*),
        }
    };
}

pub(super) use fitted;

/// `Σ rows[r][i] * columns[i]` for each row r, in the order of i. It calls `each_turn` once for
/// each i.
#[inline(always)]
pub(super) fn tile<S: Simd, const R: usize, const V: usize>(
    simd: S,
    mut rows: [&[f32]; R],
    columns: &[[S::f32s; V]],
    mut each_turn: impl FnMut(),
) -> [[F32<S>; V]; R] {
    for row in &mut rows {
        *row = &row[..columns.len()];
    }
    let mut totals = [[F32::splat(simd, 0.0); V]; R];
    for (at, columns) in columns.iter().enumerate() {
        each_turn();
        for (totals, row) in totals.iter_mut().zip(rows) {
            let entry = F32::splat(simd, row[at]);
            for (total, &raw) in totals.iter_mut().zip(columns) {
                *total = entry.mul_add(F32 { simd, raw }, *total);
            }
        }
    }
    totals
}

/// Adds the f32 products of a tile's first `R` rows to their sums.
#[inline(always)]
fn add_tile<S: Simd, const V: usize, const R: usize>(
    simd: S,
    inputs: &[f32],
    strips: &[[S::f32s; V]],
    mut ahead: Lookahead,
    depth: Range<usize>,
    sums: &mut [f32],
) {
    let (strip, pitch) = (V * S::F32_LANES, inputs.len() / ROWS);
    for (weights, column) in strips.chunks_exact(depth.len()).zip((0..).step_by(strip)) {
        for (weights, start) in weights.chunks(CHAIN).zip(depth.clone().step_by(CHAIN)) {
            let mut rows = [inputs; R];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = &inputs[index * pitch + start..];
            }
            let totals = tile(simd, rows, weights, || ahead.fetch());
            for (row, totals) in totals.into_iter().enumerate() {
                let sums = &mut sums[row * PANEL + column..][..strip];
                for (vector, total) in totals.into_iter().enumerate() {
                    let sums = &mut sums[vector * S::F32_LANES..];
                    (F32::load(simd, sums) + total).store(sums);
                }
            }
        }
    }
}

/// Adds the f32 products over `depth` to a task's sums. `V` vectors make a strip.
#[inline(always)]
fn multiply<S: Simd, const V: usize>(
    simd: S,
    task: &mut Task,
    depth: Range<usize>,
    element: Element,
    widened: &mut [f32],
) {
    let (strip, line) = (V * S::F32_LANES, V * S::F32_LANES * element.bytes());
    let stored = task.weights.chunks_exact(task.width * line);
    for (stored, widened) in stored.zip(widened.chunks_exact_mut(depth.len() * strip)) {
        widen(element, &stored[depth.start * line..depth.end * line], widened);
    }
    let strips: &[[S::f32s; V]] = bytemuck::cast_slice(widened);
    let tiles = bytemuck::cast_slice::<u32, f32>(task.inputs).chunks_exact(ROWS * task.pitch);
    let ahead = Lookahead::new(task, depth.start, line);
    for (index, (inputs, sums)) in tiles.zip(task.sums.chunks_exact_mut(ROWS * PANEL)).enumerate() {
        fitted!(
            task.rows - index * ROWS,
            add_tile::<V>(simd, inputs, strips, ahead.of_tile(index), depth.clone(), sums)
        );
    }
}

/// Does what [`multiply`] does for one row and bf16 weights, which it widens in registers. A pass
/// through scratch memory would take longer than that row's products.
#[inline(always)]
fn multiply_row<S: Simd, const V: usize>(simd: S, task: &mut Task, depth: Range<usize>) {
    let (strip, line) = (V * S::F32_LANES, V * S::F32_LANES * Element::Bf16.bytes());
    let row: &[f32] = bytemuck::cast_slice(&task.inputs[depth.clone()]);
    let strips = task.weights.chunks_exact(task.width * line);
    for (stored, sums) in strips.zip(task.sums.chunks_exact_mut(strip)) {
        for (row, stored) in
            row.chunks(CHAIN).zip(stored[depth.start * line..].chunks(CHAIN * line))
        {
            let mut totals = [F32::splat(simd, 0.0); V];
            for (&entry, stored) in row.iter().zip(stored.chunks_exact(line)) {
                let mut widened = [0.0; PANEL];
                widen(Element::Bf16, stored, &mut widened[..strip]);
                for (total, weights) in totals.iter_mut().zip(widened.chunks_exact(S::F32_LANES)) {
                    *total = F32::splat(simd, entry).mul_add(F32::load(simd, weights), *total);
                }
            }
            for (total, sums) in totals.into_iter().zip(sums.chunks_exact_mut(S::F32_LANES)) {
                (F32::load(simd, sums) + total).store(sums);
            }
        }
    }
}

impl Cpu {
    /// Gives the fixed-point kernel, or `None` where the products are f32.
    pub(super) fn fixed_kernel(&self) -> Option<fixed::Kernel> {
        fixed::kernel(self.isa).filter(|_| self.precision == Precision::Fast)
    }

    fn accumulate(&self, task: &mut Task, depth: Range<usize>, element: Element) -> Result<()> {
        if let Some(kernel) = self.fixed_kernel() {
            kernel(self.isa, task, depth);
            return Ok(());
        }
        if task.rows == 1 && element == Element::Bf16 {
            vectorize!(self.isa, |simd| match strip_vectors(simd) {
                4 => multiply_row::<_, 4>(simd, task, depth),
                _ => multiply_row::<_, 2>(simd, task, depth),
            });
            return Ok(());
        }
        with_scratch(depth.len() * PANEL, |widened| {
            vectorize!(self.isa, |simd| match strip_vectors(simd) {
                4 => multiply::<_, 4>(simd, task, depth, element, widened),
                _ => multiply::<_, 2>(simd, task, depth, element, widened),
            });
        })
    }

    pub(super) fn multiply(
        &self,
        input: &Operand,
        weight: &Weight,
        to: &mut Product,
    ) -> Result<()> {
        assert_eq!(input.width, weight.inputs);
        let Operand { pitch, width, .. } = *input;
        let (rows, panels) = (input.rows.next_multiple_of(ROWS), weight.outputs.div_ceil(PANEL));
        (to.rows, to.width) = (input.rows, weight.outputs);
        to.values.resize(panels * rows * PANEL)?;

        // The rows are cut into enough tasks that the threads finish together.
        let stretches = (12 * rayon::current_num_threads()).div_ceil(panels);
        let stretches = stretches.min(rows.div_ceil(8 * ROWS)).max(rows.div_ceil(TASK_ROWS));
        let stretch = rows.div_ceil(stretches).next_multiple_of(ROWS);
        let weights = weight.bytes.par_chunks(weight.bytes.len() / panels);
        let weights = weights.zip(weight.bias.par_chunks(PANEL));
        let panels = to.values.par_chunks_mut(rows * PANEL).zip(weights).with_max_len(1);
        panels.try_for_each(|(sums, (weights, bias))| {
            let tasks =
                sums.par_chunks_mut(stretch * PANEL).zip(input.words.par_chunks(stretch * pitch));
            tasks.enumerate().with_max_len(1).try_for_each(|(index, (sums, inputs))| {
                sums.chunks_exact_mut(PANEL).for_each(|row| row.copy_from_slice(&bias[..PANEL]));
                let rows = stretch.min(input.rows - index * stretch);
                let task = &mut Task { inputs, rows, pitch, width, weights, sums };
                (0..width).step_by(DEPTH).try_for_each(|start| {
                    self.accumulate(task, start..width.min(start + DEPTH), weight.element)
                })
            })
        })
    }
}
