//! Forms a problem's matrices in f64.

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::reborrow::ReborrowMut;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::Layout;
use crate::backend::States;
use crate::backend::cpu::Cpu;
use crate::plan::long::{PADDING, TILE};

/// The number of terms of each sum that are widened to f64 at a time.
const DEPTH: usize = 192;
/// A product with a longer side is cut into tasks.
const TASK_SIDE: usize = 256;

fn state<'a>(states: &States<'a, Cpu>, row: u32) -> &'a [f32] {
    &states.values[row as usize * states.pitch..][..states.pitch]
}

/// Writes the squared norm of each row.
pub(super) fn norms(rows: &[u32], states: &States<Cpu>, norms: &mut [f64]) {
    let rows = rows.par_iter().zip(norms).with_min_len(TILE);
    rows.filter(|(row, _)| **row != PADDING).for_each(|(&row, norm)| {
        let mut sums = [0.0; 8];
        for values in state(states, row).as_chunks::<8>().0 {
            for (sum, &value) in sums.iter_mut().zip(values) {
                *sum += f64::from(value) * f64::from(value);
            }
        }
        *norm = sums.iter().sum();
    });
}

pub(super) fn form<'a>(
    layout: Layout,
    states: &States<Cpu>,
    norms: &[f64],
    hidden: Option<MatMut<'a, f64>>,
    entropy: Option<MatMut<'a, f64>>,
) {
    let rows = &layout.plan[layout.plan.long.rows];
    let (shared, width) = (layout.problem.shared.range(), layout.plan.dimensions.width);
    let own = layout.members().flat_map(|(member, _)| member.own.range());
    let states = shared.clone().chain(own).map(|at| &state(states, rows[at])[..width]);
    let states: Vec<_> = states.collect();

    if layout.problem.is_wide() {
        let (norms, (shared, own)) = (&norms[shared.clone()], states.split_at(shared.len()));
        rayon::join(
            || hidden.map(|to| wide(to, shared, own, |row| layout.shift(norms[row]).powf(-0.5))),
            || entropy.map(|to| wide(to, shared, own, |_| 1.0)),
        );
        return;
    }
    let mut matrices = hidden.into_iter().chain(entropy);
    let Some(mut first) = matrices.next() else { return };
    narrow(first.rb_mut(), &states, width);
    if let Some(mut second) = matrices.next() {
        second.copy_from_triangular_lower(first);
    }
}

fn narrow(mut matrix: MatMut<f64>, states: &[&[f32]], width: usize) {
    let mut widened = Vec::with_capacity(states.len() * DEPTH);
    for start in (0..width).step_by(DEPTH) {
        let columns = start..width.min(start + DEPTH);
        widened.clear();
        for state in states {
            widened.extend(state[columns.clone()].iter().map(|&value| f64::from(value)));
        }
        let factor = MatRef::from_row_major_slice(&widened, states.len(), columns.len());
        square(matrix.rb_mut(), if start == 0 { Accum::Replace } else { Accum::Add }, factor);
    }
}

/// Forms the matrix of a wide problem. Each shared row is multiplied by its `scale` first.
fn wide(matrix: MatMut<f64>, shared: &[&[f32]], own: &[&[f32]], scale: impl Fn(usize) -> f64) {
    let width = matrix.nrows() - own.len();
    let (mut core, _, mut border, mut corner) = matrix.split_at_mut(width, width);
    let mut widened = Vec::with_capacity(width * DEPTH);
    for (index, states) in shared.chunks(DEPTH).enumerate() {
        widened.clear();
        for (row, state) in (index * DEPTH..).zip(states) {
            let scale = scale(row);
            widened.extend(state.iter().map(|&value| f64::from(value) * scale));
        }
        let factor = MatRef::from_column_major_slice(&widened, width, states.len());
        square(core.rb_mut(), if index == 0 { Accum::Replace } else { Accum::Add }, factor);
    }
    for (row, state) in border.rb_mut().row_iter_mut().zip(own) {
        row.iter_mut().zip(*state).for_each(|(entry, &value)| *entry = value.into());
    }
    corner.fill(0.0);
}

/// The lower triangle of `factor factorᵀ`. Where it is cut depends on its size alone.
fn square(to: MatMut<f64>, mode: Accum, factor: MatRef<f64>) {
    if to.nrows() <= TASK_SIDE {
        let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        let right = factor.transpose();
        return triangular::matmul(to, lower, mode, factor, whole, right, whole, 1.0, Par::Seq);
    }
    let half = (to.nrows() / 2).next_multiple_of(TILE);
    let (first, _, between, second) = to.split_at_mut(half, half);
    let (top, bottom) = factor.split_at_row(half);
    rayon::join(
        || rayon::join(|| square(first, mode, top), || square(second, mode, bottom)),
        || product(between, mode, bottom, top),
    );
}

/// Computes `left rightᵀ`.
fn product(to: MatMut<f64>, mode: Accum, left: MatRef<f64>, right: MatRef<f64>) {
    if to.ncols() <= TASK_SIDE {
        return matmul(to, mode, left, right.transpose(), 1.0, Par::Seq);
    }
    let half = (to.ncols() / 2).next_multiple_of(TILE);
    let ((first, second), (top, bottom)) = (to.split_at_col_mut(half), right.split_at_row(half));
    rayon::join(|| product(first, mode, left, top), || product(second, mode, left, bottom));
}
