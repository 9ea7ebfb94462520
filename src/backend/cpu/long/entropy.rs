//! `matrix_entropy`: tridiagonalise the core, then take the determinants with a node in each lane.

use std::array::from_fn;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_transpose_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_transpose_on_the_left_in_place_with_conj as reflect,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, Mat, MatMut, MatRef, Par};
use pulp::Simd;

use super::Layout;
use crate::backend::cpu::Isa;
use crate::backend::cpu::isa::vectorize;
use crate::backend::cpu::lanes::F64;
use crate::backend::{NODES, REACH_ABOVE, REACH_BELOW};

/// The number of reflectors that are applied to the border at once.
const REFLECTORS: usize = 16;
/// The number of pivots that share a logarithm. Each is at most e^[`REACH_BELOW`] shifts, so their
/// product is finite.
const PIVOTS_A_LOG: usize = 16;

/// Each member's entropy.
pub(super) fn solve(isa: Isa, layout: Layout, matrix: &mut [f64], norms: &[f64]) -> Vec<f64> {
    let shared: f64 = norms[layout.problem.shared.range()].iter().sum();
    let own = layout.members().map(|(member, _)| norms[member.own.range()].iter().sum::<f64>());
    let traces: Vec<_> = own.map(|own| shared + own).collect();
    let Some(nodes) = Nodes::around(&traces) else { return vec![f64::NAN; traces.len()] };

    let (core, _, border, corner) =
        layout.matrix(matrix).split_at_mut(layout.core(), layout.core());
    let reduced = Reduced::new(core, border.rb());
    let shifts = from_fn(|node| nodes.shift(node));
    let mut log_dets = vec![[0.0; NODES]; traces.len()];
    vectorize!(isa, |simd| reduced.log_dets(simd, layout, corner.rb(), &shifts, &mut log_dets));
    traces.iter().zip(&log_dets).map(|(&trace, log_dets)| nodes.entropy(trace, log_dets)).collect()
}

/// The values of log t.
struct Nodes {
    lowest: f64,
    step: f64,
}

impl Nodes {
    /// Places the nodes around these traces. It gives `None` if no trace is finite and positive.
    fn around(traces: &[f64]) -> Option<Self> {
        let logs = traces.iter().map(|trace| trace.ln()).filter(|log| log.is_finite());
        let lowest = logs.clone().reduce(f64::min)? - REACH_BELOW;
        let highest = logs.reduce(f64::max)? + REACH_ABOVE;
        Some(Self { lowest, step: (highest - lowest) / (NODES - 1) as f64 })
    }

    fn shift(&self, node: usize) -> f64 {
        (self.lowest + node as f64 * self.step).exp()
    }

    fn entropy(&self, trace: f64, log_dets: &[f64; NODES]) -> f64 {
        // A member with a larger trace than the others leaves out the nodes below its own reach.
        let first = ((trace.ln() - REACH_BELOW - self.lowest) / self.step).round() as usize;
        let first = first.min(NODES - 2);
        let weight = |node| self.shift(node) / trace;
        let value = |node: usize| log_dets[node] - weight(node).recip().ln_1p();
        let inside: f64 = (first..NODES).map(|node| weight(node) * value(node)).sum();
        // Below the nodes the values go on in a line, and above them they fall as 1/t².
        let series = self.step.exp_m1().recip();
        let slope = value(first) - value(first + 1);
        let below = weight(first) * (value(first) + slope * (1.0 + series));
        let above = weight(NODES - 1) * value(NODES - 1);
        let entropy = self.step * (inside + series * (below + above));
        if entropy.is_finite() { entropy.max(0.0) } else { f64::NAN }
    }
}

/// A problem in the basis where its core is tridiagonal.
struct Reduced {
    diagonal: Vec<f64>,
    /// The entry to the left of each diagonal one; 0 for the first.
    beside: Vec<f64>,
    /// A column for each row of the border.
    border: Mat<f64>,
}

impl Reduced {
    fn new(mut core: MatMut<f64>, border: MatRef<f64>) -> Self {
        let (order, mut border) = (core.nrows(), border.transpose().to_owned());
        if order > 1 {
            let mut factors = Mat::zeros(REFLECTORS, order - 1);
            let mut scratch = MemBuffer::new(
                tridiag_in_place_scratch::<f64>(order, Par::Seq, Default::default())
                    .or(reflect_scratch::<f64>(order - 1, REFLECTORS, border.ncols())),
            );
            let stack = MemStack::new(&mut scratch);
            tridiag_in_place(core.rb_mut(), factors.as_mut(), Par::Seq, stack, Default::default());
            let reflectors = core.rb().submatrix(1, 0, order - 1, order - 1);
            let below = border.subrows_mut(1, order - 1);
            reflect(reflectors, factors.as_ref(), Conj::No, below, Par::Seq, stack);
        }
        let beside = |row| if row == 0 { 0.0 } else { core[(row, row - 1)] };
        Self {
            diagonal: (0..order).map(|row| core[(row, row)]).collect(),
            beside: (0..order).map(beside).collect(),
            border,
        }
    }

    /// Each member's log det(I + G/t) at each t of `shifts`, by L D Lᵀ of G + t I. A pivot is kept
    /// as its excess over t, which a large t would round away.
    #[inline(always)]
    fn log_dets<S: Simd>(
        &self,
        simd: S,
        layout: Layout,
        corner: MatRef<f64>,
        shifts: &[f64; NODES],
        log_dets: &mut [[f64; NODES]],
    ) {
        let (zero, one) = (F64::splat(simd, 0.0), F64::splat(simd, 1.0));
        let order = self.diagonal.len();
        let (mut excesses, mut links, mut inverses) =
            (vec![zero; order], vec![zero; order], vec![zero; order]);
        let (mut solved, mut block) = (Vec::new(), Vec::new());
        for node in (0..NODES).step_by(F64::<S>::LANES) {
            let shift = F64::load(simd, &shifts[node..]);
            let mut inverse = zero;
            for row in 0..order {
                let beside = F64::splat(simd, self.beside[row]);
                links[row] = zero - beside * inverse;
                excesses[row] = links[row].mul_add(beside, F64::splat(simd, self.diagonal[row]));
                inverse = one / (excesses[row] + shift);
                inverses[row] = inverse;
            }
            let mut of_core = [0.0; NODES];
            add_logs(&excesses, shift, &mut of_core);

            let scale = if layout.problem.is_wide() { shift } else { zero - one };
            for ((_, own), log_dets) in layout.members().zip(&mut *log_dets) {
                solved.resize(own.len() * order, zero);
                block.clear();
                for (i, column) in own.clone().enumerate() {
                    let (mut last, row) = (zero, &mut solved[i * order..][..order]);
                    let entries = self.border.col_as_slice(column).iter().zip(&links);
                    for ((&entry, link), to) in entries.zip(row) {
                        last = link.mul_add(last, F64::splat(simd, entry));
                        *to = last;
                    }
                    for j in 0..=i {
                        let (left, right) = (&solved[i * order..], &solved[j * order..]);
                        let entry = F64::splat(simd, corner[(column, own.start + j)]);
                        block
                            .push(weighted_dot(simd, &inverses, left, right).mul_add(scale, entry));
                    }
                }
                eliminate(&mut block, own.len(), shift);
                log_dets[node..][..F64::<S>::LANES].copy_from_slice(&of_core[..F64::<S>::LANES]);
                add_logs(&block[..own.len()], shift, &mut log_dets[node..]);
            }
        }
    }
}

#[inline(always)]
fn weighted_dot<S: Simd>(simd: S, weights: &[F64<S>], left: &[F64<S>], right: &[F64<S>]) -> F64<S> {
    // Four sums take turns, so that none waits for the one before.
    let mut sums = [F64::splat(simd, 0.0); 4];
    for ((&weight, &left), &right) in weights.iter().zip(left).zip(right) {
        sums = [sums[1], sums[2], sums[3], (weight * left).mul_add(right, sums[0])];
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

/// Factorises a lower triangle, packed by rows, plus `shift`. Leaves the pivots' excesses in front.
#[inline(always)]
fn eliminate<S: Simd>(block: &mut [F64<S>], order: usize, shift: F64<S>) {
    let at = |row: usize, column: usize| row * (row + 1) / 2 + column;
    for pivot in 0..order {
        for row in pivot + 1..order {
            let factor = block[at(row, pivot)] / (block[at(pivot, pivot)] + shift);
            for column in pivot + 1..=row {
                block[at(row, column)] = block[at(row, column)] - factor * block[at(column, pivot)];
            }
        }
        block[pivot] = block[at(pivot, pivot)];
    }
}

/// Adds Σ log(1 + excess/shift) of each lane to the start of `sums`.
#[inline(always)]
fn add_logs<S: Simd>(excesses: &[F64<S>], shift: F64<S>, sums: &mut [f64]) {
    let inverse = F64::splat(shift.simd, 1.0) / shift;
    for excesses in excesses.chunks(PIVOTS_A_LOG) {
        // This holds the product minus 1.
        let mut product = F64::splat(shift.simd, 0.0);
        for &excess in excesses {
            let share = excess * inverse;
            product = product.mul_add(share, product + share);
        }
        let mut lanes = [0.0; NODES];
        product.store(&mut lanes);
        for (sum, lane) in sums.iter_mut().zip(&lanes[..F64::<S>::LANES]) {
            *sum += lane.ln_1p();
        }
    }
}
