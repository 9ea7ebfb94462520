//! `hidden_score`: Cholesky of the core, then of each member's Schur complement.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, Par};

use super::Layout;

/// Each member's score and least pivot share, if it has them.
pub(super) fn solve(layout: Layout, matrix: &mut [f64], norms: &[f64]) -> Vec<Option<(f64, f64)>> {
    let missing = || layout.members().map(|_| None).collect();
    if layout.problem.factorised == 0 {
        return missing();
    }
    let (wide, shared) = (layout.problem.is_wide(), &norms[layout.problem.shared.range()]);
    let (mut core, _, mut border, mut corner) =
        layout.matrix(matrix).split_at_mut(layout.core(), layout.core());

    let of_core = if wide {
        let shifts: f64 = shared.iter().map(|&norm| layout.shift(norm).ln()).sum();
        factorise(core.rb_mut(), |_| 1.0).map(|(log_det, _)| (log_det + shifts, 1.0))
    } else {
        factorise(core.rb_mut(), |row| layout.shift(shared[row]))
            .map(|(log_det, pivots)| (log_det, least_share(layout, &pivots, shared)))
    };
    let Some((core_log_det, core_share)) = of_core else { return missing() };
    solve_lower_triangular_in_place(core.rb(), border.rb_mut().transpose_mut(), Par::Seq);

    let scores = layout.members().map(|(member, own)| {
        let rows = border.rb().subrows(own.start, own.len());
        let mut block = corner.rb_mut().submatrix_mut(own.start, own.start, own.len(), own.len());
        let sign = if wide { 1.0 } else { -1.0 };
        matmul(block.rb_mut(), Accum::Add, rows, rows.transpose(), sign, Par::Seq);
        let norms = &norms[member.own.range()];
        let (log_det, pivots) = factorise(block, |row| layout.shift(norms[row]))?;
        let score = (core_log_det + log_det) / (shared.len() + own.len()) as f64;
        let share = core_share.min(least_share(layout, &pivots, norms));
        (member.singular == 0 && score.is_finite()).then_some((score, share))
    });
    scores.collect()
}

/// Adds `shift` to the diagonal and factorises. Returns the log determinant and the pivots.
pub(crate) fn factorise(
    mut matrix: MatMut<f64>,
    shift: impl Fn(usize) -> f64,
) -> Option<(f64, Vec<f64>)> {
    let order = matrix.nrows();
    for row in 0..order {
        matrix[(row, row)] += shift(row);
    }
    let mut scratch =
        MemBuffer::new(cholesky_in_place_scratch::<f64>(order, Par::Seq, Default::default()));
    let stack = MemStack::new(&mut scratch);
    cholesky_in_place(matrix.rb_mut(), Default::default(), Par::Seq, stack, Default::default())
        .ok()?;
    let pivots: Vec<_> = (0..order).map(|row| matrix[(row, row)].powi(2)).collect();
    Some((pivots.iter().map(|pivot| pivot.ln()).sum(), pivots))
}

fn least_share(layout: Layout, pivots: &[f64], norms: &[f64]) -> f64 {
    let shares = pivots.iter().zip(norms).map(|(pivot, &norm)| pivot / (norm + layout.shift(norm)));
    shares.fold(1.0, f64::min)
}
