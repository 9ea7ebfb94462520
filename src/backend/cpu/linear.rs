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
use super::weight::{Storage, Weight, widen};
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
pub(super) const CHAIN: usize = 96;
/// The number of inputs that are multiplied at a time.
const DEPTH: usize = 6 * fixed::BLOCK;
/// The most rows in a task. Widening a panel costs about as much as two rows.
const TASK_ROWS: usize = 64 * ROWS;
/// Up to so many rows, each tile widens bf16 weights for itself. That repeats a little work, but
/// the products need not wait for a pass over the panel.
const FEW_ROWS: usize = 8 * ROWS;

/// The number of vectors in a strip. AVX-512 has twice the registers of the others.
const fn strip_vectors<S: Simd>(simd: S) -> usize {
    if lanes_of(simd) == 16 { 4 } else { 2 }
}

/// The number of outputs in a tile.
pub(super) fn strip_width(isa: Isa) -> usize {
    vectorize!(isa, |simd| strip_vectors(simd) * lanes_of(simd))
}

pub(super) struct Task<'a> {
    /// Whole tiles of an [`Operand`]'s rows, with its pitch.
    pub inputs: &'a [u32],
    /// Only so many of those rows have products that are read.
    pub rows: usize,
    pub pitch: usize,
    pub panel: Panel<'a>,
    /// The task's sums, laid out as `[row][PANEL]`.
    pub sums: &'a mut [f32],
}

/// One panel of a [`Weight`], with the number of its inputs.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    pub bytes: &'a [u8],
    pub width: usize,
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

/// `Σ rows[r][i] * columns[i]` for each row r, in the order of i.
#[inline(always)]
pub(super) fn tile<S: Simd, const R: usize, const V: usize>(
    simd: S,
    mut rows: [&[f32]; R],
    columns: impl ExactSizeIterator<Item = [S::f32s; V]>,
) -> [[F32<S>; V]; R] {
    let len = columns.len();
    for row in &mut rows {
        *row = &row[..len];
    }
    let mut totals = [[F32::splat(simd, 0.0); V]; R];
    for (at, columns) in (0..len).zip(columns) {
        for (totals, row) in totals.iter_mut().zip(rows) {
            let entry = F32::splat(simd, row[at]);
            for (total, &raw) in totals.iter_mut().zip(&columns) {
                *total = entry.mul_add(F32 { simd, raw }, *total);
            }
        }
    }
    totals
}

/// Adds one chain's products, for `R` rows and one strip, to their sums.
#[inline(always)]
fn add_chain<S: Simd, const V: usize, const R: usize>(
    simd: S,
    inputs: &[f32],
    pitch: usize,
    columns: impl ExactSizeIterator<Item = [S::f32s; V]>,
    sums: &mut [f32],
) {
    let mut rows = [inputs; R];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &inputs[index * pitch..];
    }
    for (row, totals) in tile(simd, rows, columns).into_iter().enumerate() {
        let sums = &mut sums[row * PANEL..][..V * S::F32_LANES];
        for (vector, total) in totals.into_iter().enumerate() {
            let sums = &mut sums[vector * S::F32_LANES..];
            (F32::load(simd, sums) + total).store(sums);
        }
    }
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
            let columns = weights.iter().copied().inspect(|_| ahead.fetch());
            add_chain::<S, V, R>(simd, &inputs[start..], pitch, columns, &mut sums[column..]);
        }
    }
}

/// Adds the f32 products over `depth` to a task's sums. `widened` has the panel's weights for those
/// inputs, as `[strip][input][output in the strip]`.
pub(super) fn multiply_widened(
    isa: Isa,
    task: &mut Task,
    widened: &[f32],
    ahead: Lookahead,
    depth: Range<usize>,
) {
    #[inline(always)]
    fn with<S: Simd, const V: usize>(
        simd: S,
        task: &mut Task,
        widened: &[f32],
        ahead: Lookahead,
        depth: Range<usize>,
    ) {
        let strips: &[[S::f32s; V]] = bytemuck::cast_slice(widened);
        let tiles = bytemuck::cast_slice::<u32, f32>(task.inputs).chunks_exact(ROWS * task.pitch);
        for (index, (inputs, sums)) in
            tiles.zip(task.sums.chunks_exact_mut(ROWS * PANEL)).enumerate()
        {
            fitted!(
                task.rows - index * ROWS,
                add_tile::<V>(simd, inputs, strips, ahead.of_tile(index), depth.clone(), sums)
            );
        }
    }
    vectorize!(isa, |simd| match strip_vectors(simd) {
        4 => with::<_, 4>(simd, task, widened, ahead, depth),
        _ => with::<_, 2>(simd, task, widened, ahead, depth),
    });
}

/// Does what [`add_tile`] does, straight from a panel of bf16 weights, which it widens in registers.
#[inline(always)]
fn add_bf16_tile<S: Simd, const V: usize, const R: usize>(
    simd: S,
    inputs: &[f32],
    panel: Panel,
    mut ahead: Lookahead,
    depth: Range<usize>,
    sums: &mut [f32],
) {
    let (strip, pitch) = (V * S::F32_LANES, inputs.len() / ROWS);
    let line = strip * Element::Bf16.bytes();
    for (stored, column) in panel.bytes.chunks_exact(panel.width * line).zip((0..).step_by(strip)) {
        for start in depth.clone().step_by(CHAIN) {
            let lines =
                stored[start * line..depth.end.min(start + CHAIN) * line].chunks_exact(line);
            let columns = lines.map(
                #[inline(always)]
                |stored| {
                    ahead.fetch();
                    let mut widened = [simd.splat_f32s(0.0); V];
                    widen(Element::Bf16, stored, bytemuck::cast_slice_mut(&mut widened));
                    widened
                },
            );
            add_chain::<S, V, R>(simd, &inputs[start..], pitch, columns, &mut sums[column..]);
        }
    }
}

/// Does what [`multiply_widened`] does for bf16 weights, without a pass through scratch memory.
#[inline(always)]
fn multiply_bf16<S: Simd, const V: usize>(simd: S, task: &mut Task, depth: Range<usize>) {
    let panel = task.panel;
    let ahead = Lookahead::new(task, depth.start, V * S::F32_LANES * Element::Bf16.bytes());
    let tiles = bytemuck::cast_slice::<u32, f32>(task.inputs).chunks_exact(ROWS * task.pitch);
    for (index, (inputs, sums)) in tiles.zip(task.sums.chunks_exact_mut(ROWS * PANEL)).enumerate() {
        fitted!(
            task.rows - index * ROWS,
            add_bf16_tile::<V>(simd, inputs, panel, ahead.of_tile(index), depth.clone(), sums)
        );
    }
}

impl Cpu {
    /// Whether the products are in [block fixed point](fixed), and not in f32.
    pub(super) fn is_fixed(&self) -> bool {
        self.precision == Precision::Fast && fixed::is_faster(self.isa)
    }

    /// Adds the products over `depth` with a panel of strips to a task's sums.
    fn accumulate(&self, task: &mut Task, depth: Range<usize>, element: Element) -> Result<()> {
        let (Panel { bytes, width }, strip) = (task.panel, strip_width(self.isa));
        if self.is_fixed() {
            let ahead = Lookahead::new(task, depth.start, strip * size_of::<u32>());
            let strips = fixed::Strips { bytes, first: 0, len: width };
            fixed::run(self.isa, fixed::Multiply { task, strips, ahead, depth });
            return Ok(());
        }
        if task.rows <= FEW_ROWS && element == Element::Bf16 {
            vectorize!(self.isa, |simd| match strip_vectors(simd) {
                4 => multiply_bf16::<_, 4>(simd, task, depth),
                _ => multiply_bf16::<_, 2>(simd, task, depth),
            });
            return Ok(());
        }
        with_scratch(depth.len() * PANEL, |widened| {
            let line = strip * element.bytes();
            let strips = bytes.chunks_exact(width * line);
            let strips = strips.zip(widened.chunks_exact_mut(depth.len() * strip));
            vectorize!(self.isa, |_simd| for (stored, widened) in strips {
                widen(element, &stored[depth.start * line..depth.end * line], widened);
            });
            let ahead = Lookahead::new(task, depth.start, line);
            multiply_widened(self.isa, task, widened, ahead, depth);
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
        let panels = to.values.par_chunks_mut(rows * PANEL).zip(weight.bias.par_chunks(PANEL));
        panels.enumerate().with_max_len(1).try_for_each(|(panel, (sums, bias))| {
            let bytes = weight.panel(panel);
            let tasks =
                sums.par_chunks_mut(stretch * PANEL).zip(input.words.par_chunks(stretch * pitch));
            tasks.enumerate().with_max_len(1).try_for_each(|(index, (sums, inputs))| {
                sums.chunks_exact_mut(PANEL).for_each(|row| row.copy_from_slice(&bias[..PANEL]));
                let rows = stretch.min(input.rows - index * stretch);
                let task = &mut Task { inputs, rows, pitch, panel: Panel { bytes, width }, sums };
                match &weight.storage {
                    Storage::Strips(element) => (0..width).step_by(DEPTH).try_for_each(|start| {
                        self.accumulate(task, start..width.min(start + DEPTH), *element)
                    }),
                    Storage::Slivers(slivers) => {
                        slivers.with_panel(panel, bytes, |it| self.multiply_slivers(task, it))
                    }
                }
            })
        })
    }
}
