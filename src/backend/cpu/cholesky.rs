//! `hidden_score` of short spans, by Cholesky with one matrix in each lane.

use pulp::Simd;

use super::isa::vectorize;
use super::lanes::{F64, f64_lanes};
use super::triangles::{Source, Triangles, solve_wave, start};
use super::{Cpu, Isa};
use crate::backend::{JITTER, Measures, ShortWave};
use crate::plan::Plan;

/// The number of rows that advance together, and share each load of an earlier row.
const ROWS: usize = 4;

pub(super) fn run(isa: Isa, plan: &Plan, wave: &ShortWave<Cpu>, measures: &mut [Measures]) {
    let ridge = plan.wanted.ridge;
    solve_wave(
        plan,
        wave,
        vectorize!(isa, |simd| f64_lanes(simd)),
        measures,
        |sources| vectorize!(isa, |simd| scores(simd, sources, ridge)),
        |measures, result| (measures.hidden, measures.pivot) = result,
    );
}

/// Each matrix's score, and its least pivot as a share of the diagonal entry.
#[inline(always)]
fn scores<S: Simd>(simd: S, sources: &[Source], ridge: f64) -> Vec<(f64, f64)> {
    let mut matrices = Triangles::gather(simd, sources);
    let mut diagonal = Vec::with_capacity(matrices.size);
    for row in 0..matrices.size {
        let entry = &mut matrices.entries[start(row) + row];
        *entry = *entry + entry.mul_add(F64::splat(simd, JITTER), F64::splat(simd, ridge));
        diagonal.push(*entry);
    }
    let pivots = factorise(simd, &mut matrices);

    let score = |(lane, source): (usize, &Source)| {
        let (mut log_determinant, mut least) = (0.0, 1.0f64);
        for (pivot, entry) in pivots.iter().zip(&diagonal).take(source.size()) {
            log_determinant += pivot.lane(lane).ln();
            least = least.min(pivot.lane(lane) / entry.lane(lane));
        }
        match log_determinant.is_finite() {
            true => (log_determinant / source.size() as f64, least),
            false => (f64::NAN, 1.0),
        }
    };
    sources.iter().enumerate().map(score).collect()
}

/// Returns the pivots, and leaves the factor with its diagonal inverted. A row depends only on
/// those before it, and each sum runs from left to right, so padding changes nothing.
#[inline(always)]
fn factorise<S: Simd>(simd: S, matrices: &mut Triangles<S>) -> Vec<F64<S>> {
    let Triangles { size, ref mut entries } = *matrices;
    let mut pivots = vec![F64::splat(simd, 0.0); size];
    for first in (0..size).step_by(ROWS) {
        for column in 0..size.min(first + ROWS) {
            // A row that is above the diagonal or past the end repeats its neighbour's work.
            let starts: [_; ROWS] =
                std::array::from_fn(|i| start((first + i).clamp(column, size - 1)));
            let earlier = &entries[start(column)..][..column];
            let rows: [_; ROWS] = std::array::from_fn(|i| &entries[starts[i]..][..column]);
            let mut sums: [_; ROWS] = std::array::from_fn(|i| entries[starts[i] + column]);
            for (k, &factor) in earlier.iter().enumerate() {
                for i in 0..ROWS {
                    sums[i] = rows[i][k].negate_mul_add(factor, sums[i]);
                }
            }

            let diagonal = start(column) + column;
            let inverse = if column < first {
                entries[diagonal]
            } else {
                pivots[column] = sums[0];
                F64::splat(simd, 1.0) / sums[0].sqrt()
            };
            for i in 0..ROWS {
                entries[starts[i] + column] = sums[i] * inverse;
            }
            entries[diagonal] = inverse;
        }
    }
    pivots
}
