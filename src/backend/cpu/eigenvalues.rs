//! `matrix_entropy` of short spans: the eigenvalues of tridiagonal matrices, one in each lane, by
//! the root-free iteration of Pal, Walker and Kahan.
//!
//! A sweep runs from the first row to a lane's last, which splits off when it has converged. Each
//! lane has its own shift and its own last row, and what a sweep leaves past that is never read.
//! A floor under the couplings carries a sweep through a matrix that has split in its middle.

use pulp::Simd;

use super::householder::{FLOOR, Row, tridiagonalise};
use super::isa::vectorize;
use super::lanes::{F64, f64_lanes};
use super::triangles::{Source, Triangles, solve_wave};
use super::{Cpu, Isa};
use crate::backend::{Measures, ShortWave};
use crate::plan::Plan;

/// Dropping such a coupling moves an eigenvalue by at most 10⁻¹⁴ of the trace.
const NEGLIGIBLE: f64 = 1e-28;
/// Under this, a rotation is taken to be a quarter turn.
const VANISHING: f64 = 1e-200;
/// The most sweeps for each row, which is LAPACK's limit. A row usually takes two.
const SWEEPS_A_ROW: usize = 30;
/// A step waits for the division of the one before, so this many vectors take turns.
const INTERLEAVED: usize = 2;

pub(super) fn run(isa: Isa, plan: &Plan, wave: &ShortWave<Cpu>, measures: &mut [Measures]) {
    solve_wave(
        plan,
        wave,
        INTERLEAVED * vectorize!(isa, |simd| f64_lanes(simd)),
        measures,
        |sources| vectorize!(isa, |simd| entropies(simd, sources)),
        |measures, entropy| measures.entropy = entropy,
    );
}

#[inline(always)]
fn entropies<S: Simd>(simd: S, sources: &[Source]) -> Vec<f64> {
    let (zero, lanes) = (F64::splat(simd, 0.0), F64::<S>::LANES);
    let mut progress: Vec<_> = sources.iter().map(|it| Progress::new(it.size())).collect();
    let size = progress.iter().map(|it| it.rows).max().unwrap_or(0);
    let mut matrices: [Vec<Row<S>>; INTERLEAVED] = Default::default();
    for (rows, sources) in matrices.iter_mut().zip(sources.chunks(lanes)) {
        *rows = tridiagonalise(simd, Triangles::gather(simd, sources));
    }
    for rows in &mut matrices {
        rows.resize(size + 1, Row { diagonal: zero, coupling: zero });
    }

    loop {
        let (mut shifts, mut ends) = ([zero; INTERLEAVED], [zero; INTERLEAVED]);
        let mut longest = 0;
        for (index, progress) in progress.iter_mut().enumerate() {
            let (vector, lane) = (index / lanes, index % lanes);
            *shifts[vector].lane_mut(lane) = progress.deflate(&matrices[vector], lane);
            *ends[vector].lane_mut(lane) = progress.rows as f64;
            longest = longest.max(progress.rows);
        }
        if longest == 0 {
            return progress.iter().map(|it| it.entropy).collect();
        }

        let [first, second] = &mut matrices;
        let mut sweeps =
            [Sweep::new(first, shifts[0], ends[0]), Sweep::new(second, shifts[1], ends[1])];
        for row in 0..longest {
            sweeps[0].step(first, row);
            sweeps[1].step(second, row);
        }
    }
}

/// How far one lane has come.
struct Progress {
    /// The number of rows that have not split off.
    rows: usize,
    sweeps_left: usize,
    entropy: f64,
}

impl Progress {
    fn new(rows: usize) -> Self {
        Self { rows, sweeps_left: SWEEPS_A_ROW * rows, entropy: 0.0 }
    }

    /// Takes the eigenvalues that have converged, and returns Wilkinson's shift for the next one.
    #[inline(always)]
    fn deflate<S: Simd>(&mut self, rows: &[Row<S>], lane: usize) -> f64 {
        while let [before @ .., last] = &rows[..self.rows] {
            let last = last.diagonal.lane(lane);
            if last.is_nan() || self.sweeps_left == 0 {
                (self.rows, self.entropy) = (0, f64::NAN);
                break;
            }
            if let Some(before) = before.last().filter(|it| it.coupling.lane(lane) > NEGLIGIBLE) {
                self.sweeps_left -= 1;
                let coupling = before.coupling.lane(lane);
                let gap = 0.5 * (before.diagonal.lane(lane) - last);
                return last - coupling / (gap + (gap * gap + coupling).sqrt().copysign(gap));
            }
            if last > 0.0 {
                self.entropy -= last * last.ln();
            }
            self.rows -= 1;
        }
        0.0
    }
}

/// What a sweep carries from row to row, under the names of LAPACK's `dsterf`. `cosine` and `sine`
/// are squares.
struct Sweep<S: Simd> {
    shift: F64<S>,
    /// How many rows each lane has after the next step's.
    left: F64<S>,
    gamma: F64<S>,
    p: F64<S>,
    cosine: F64<S>,
    sine: F64<S>,
}

impl<S: Simd> Sweep<S> {
    #[inline(always)]
    fn new(rows: &[Row<S>], shift: F64<S>, end: F64<S>) -> Self {
        let (zero, one) = (F64::splat(shift.simd, 0.0), F64::splat(shift.simd, 1.0));
        let gamma = rows[0].diagonal - shift;
        Self { shift, left: end - one, gamma, p: gamma * gamma, cosine: one, sine: zero }
    }

    /// Finishes a row, and its coupling with the one before.
    #[inline(always)]
    fn step(&mut self, rows: &mut [Row<S>], row: usize) {
        let Self { shift, left, gamma, p, cosine, sine } = *self;
        let (zero, one) = (F64::splat(p.simd, 0.0), F64::splat(p.simd, 1.0));
        let (floor, vanishing) = (F64::splat(p.simd, FLOOR), F64::splat(p.simd, VANISHING));
        let (coupling, alpha) = (rows[row].coupling, rows[row + 1].diagonal);
        let coupling = left.if_above(zero, coupling.if_above(floor, coupling, floor), zero);

        // One division gives both 1 / r and 1 / p.
        let (r, divisor) = (p + coupling, p.if_above(vanishing, p, vanishing));
        let inverse = one / (r * divisor);
        let inverse_r = inverse * divisor;
        let numerator = coupling.negate_mul_add(gamma, p * (alpha - shift));
        self.gamma = numerator * inverse_r;
        self.p = p.if_above(vanishing, numerator * inverse * numerator, cosine * coupling);
        (self.cosine, self.sine, self.left) = (p * inverse_r, coupling * inverse_r, left - one);

        rows[row].diagonal = gamma + left.if_above(zero, alpha - self.gamma, shift);
        if row > 0 {
            rows[row - 1].coupling = sine * r;
        }
    }
}
