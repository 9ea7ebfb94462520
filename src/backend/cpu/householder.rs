//! Householder's reduction to tridiagonal form, with one matrix in each lane.
//!
//! Step i reflects row i onto its last off-diagonal entry, which takes `v wᵀ + w vᵀ` from the rows
//! before it. That update waits for the next step's product with those rows, so a step passes over
//! the triangle once. The last row goes first, and a row of padding reflects nothing.

use pulp::Simd;

use super::lanes::F64;
use super::triangles::{Triangles, start};

/// The least square of an off-diagonal entry that is divided by, in a matrix of trace 1.
pub(super) const FLOOR: f64 = 1e-60;

/// A row of a tridiagonal matrix whose trace is 1.
#[derive(Clone, Copy)]
pub(super) struct Row<S: Simd> {
    pub diagonal: F64<S>,
    /// The square of the entry that couples it to the next row.
    pub coupling: F64<S>,
}

/// What a pass over the triangle needs for one row or column.
#[derive(Clone, Copy)]
struct Vectors<S: Simd> {
    /// The update that is waiting.
    v: F64<S>,
    w: F64<S>,
    /// This step's reflector, and its product with the updated matrix.
    next: F64<S>,
    product: F64<S>,
}

impl<S: Simd> Vectors<S> {
    #[inline(always)]
    fn update(&self, entry: F64<S>, column: &Self) -> F64<S> {
        self.v.negate_mul_add(column.w, self.w.negate_mul_add(column.v, entry))
    }
}

/// Reduces each lane's matrix to tridiagonal form. A lane whose trace is zero or not finite gets a
/// NaN on its diagonal.
#[inline(always)]
pub(super) fn tridiagonalise<S: Simd>(simd: S, matrices: Triangles<S>) -> Vec<Row<S>> {
    let Triangles { size, mut entries } = matrices;
    let [zero, half, one] = [F64::splat(simd, 0.0), F64::splat(simd, 0.5), F64::splat(simd, 1.0)];
    let mut trace = zero;
    for row in 0..size {
        trace = trace + entries[start(row) + row];
    }
    let floor = F64::splat(simd, FLOOR) * trace * trace;

    let mut rows = vec![Row { diagonal: zero, coupling: zero }; size];
    let mut vectors = vec![Vectors { v: zero, w: zero, next: zero, product: zero }; size];
    for last in (0..size).rev() {
        let (before, row) = entries.split_at_mut(start(last));
        let (own, vectors) = (vectors[last], &mut vectors[..last]);
        rows[last].diagonal = own.update(row[last], &own) / trace;
        let mut square = zero;
        for (column, &entry) in vectors.iter_mut().zip(&*row) {
            (column.next, column.product) = (own.update(entry, column), zero);
            square = column.next.mul_add(column.next, square);
        }
        let Some(Vectors { next: edge, .. }) = vectors.last_mut() else { break };
        rows[last - 1].coupling = square / (trace * trace);

        // The reflection is I − scale · v vᵀ.
        let norm = edge.if_above(zero, square.sqrt(), zero - square.sqrt());
        let scale = square.if_above(floor, one / norm.mul_add(*edge, square), zero);
        *edge = *edge + norm;

        for first in (0..last - 1).step_by(2) {
            update_and_multiply::<S, 2>(&mut before[start(first)..], first, vectors);
        }
        if last % 2 == 1 {
            update_and_multiply::<S, 1>(&mut before[start(last - 1)..], last - 1, vectors);
        }

        let mut overlap = zero;
        for it in &mut *vectors {
            it.product = it.product * scale;
            overlap = it.next.mul_add(it.product, overlap);
        }
        let overlap = overlap * scale * half;
        for it in vectors {
            (it.v, it.w) = (it.next, overlap.negate_mul_add(it.next, it.product));
        }
    }
    rows
}

/// Updates `ROWS` rows from `first`, with which `entries` starts, and adds their part of the
/// product. Each entry stands for its mirror image too.
#[inline(always)]
fn update_and_multiply<S: Simd, const ROWS: usize>(
    mut entries: &mut [F64<S>],
    first: usize,
    vectors: &mut [Vectors<S>],
) {
    let rows: [_; ROWS] = std::array::from_fn(|i| {
        let row;
        (row, entries) = std::mem::take(&mut entries).split_at_mut(first + i + 1);
        row
    });
    let (columns, rest) = vectors.split_at_mut(first);
    let mut own: [_; ROWS] = std::array::from_fn(|i| rest[i]);
    for (j, column) in columns.iter_mut().enumerate() {
        let mut held = *column;
        for i in 0..ROWS {
            visit(&mut rows[i][j], &mut own[i], &mut held);
        }
        column.product = held.product;
    }
    for i in 0..ROWS {
        for (entry, column) in rows[i][first..].iter_mut().zip(&mut rest[..i]) {
            visit(entry, &mut own[i], column);
        }
        let entry = own[i].update(rows[i][first + i], &own[i]);
        rows[i][first + i] = entry;
        rest[i].product = entry.mul_add(own[i].next, own[i].product);
    }
}

#[inline(always)]
fn visit<S: Simd>(entry: &mut F64<S>, row: &mut Vectors<S>, column: &mut Vectors<S>) {
    let updated = row.update(*entry, column);
    row.product = updated.mul_add(column.next, row.product);
    column.product = updated.mul_add(row.next, column.product);
    *entry = updated;
}
