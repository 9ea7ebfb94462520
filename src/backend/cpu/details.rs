//! Values for each token, and the eigenvalues themselves, with faer: one matrix in each task.

use std::sync::Arc;

use faer::{Mat, Side};
use rayon::prelude::*;

use super::long::factorise;
use super::{Array, Cpu};
use crate::backend::{Detailing, JITTER, ShortWave};
use crate::error::Result;
use crate::plan::Plan;

/// `solve` gets the lower triangle of a span's first `most` rows, and gives a value for each of
/// them. Those that it does not give are NaN.
fn solve_each(
    plan: &Plan,
    wave: &ShortWave<Cpu>,
    most: usize,
    to: &mut [f64],
    solve: impl Fn(Mat<f64>) -> Option<Vec<f64>> + Sync,
) {
    let (details, short) = (&plan.details, &plan.details.short);
    let layers = to.par_chunks_mut(details.rows.len()).skip(wave.layers.start);
    layers.zip(wave.entries.par_chunks(short.entries)).for_each(|(to, entries)| {
        let solved = plan[details.spans].par_iter().map(|span| {
            let lines = &plan[short.lines][span.lines.range()];
            let entry = |i: usize, j| if j <= i { entries[lines[i] as usize + j] } else { 0.0 };
            let matrix = Mat::from_fn(lines.len().min(most), lines.len().min(most), entry);
            (span.first as usize, matrix.is_all_finite().then(|| solve(matrix)).flatten())
        });
        to.fill(f64::NAN);
        for (first, values) in solved.collect::<Vec<_>>() {
            let values = values.unwrap_or_default();
            to[first..][..values.len()].copy_from_slice(&values);
        }
    });
}

impl Detailing for Cpu {
    fn token_attention(
        &self,
        plan: &Arc<Plan>,
        layer: usize,
        log_diagonal: &Array<f32>,
        to: &mut Array<f64>,
    ) -> Result<()> {
        let (rows, heads) = (&plan[plan.details.rows], plan.dimensions.heads);
        for (mean, &row) in to[layer * rows.len()..].iter_mut().zip(rows) {
            let values = &log_diagonal[row as usize * heads..][..heads];
            *mean = values.iter().map(|&it| f64::from(it)).sum::<f64>() / heads as f64;
        }
        Ok(())
    }

    fn token_pivots(
        &self,
        plan: &Arc<Plan>,
        wave: &ShortWave<Self>,
        _scratch: &mut Array<f64>,
        to: &mut Array<f64>,
    ) -> Result<()> {
        solve_each(plan, wave, plan.pivots(), to, |mut matrix| {
            let shift = |entry: &f64| plan.wanted.ridge + JITTER * entry;
            let shifts: Vec<_> = matrix.diagonal().column_vector().iter().map(shift).collect();
            let (_, pivots) = factorise(matrix.as_mut(), |row| shifts[row])?;
            Some(pivots.into_iter().map(f64::ln).collect())
        });
        Ok(())
    }

    fn spectrum(
        &self,
        plan: &Arc<Plan>,
        wave: &ShortWave<Self>,
        _scratch: &mut Array<f64>,
        to: &mut Array<f64>,
    ) -> Result<()> {
        solve_each(plan, wave, usize::MAX, to, |matrix| {
            let falling = matrix.self_adjoint_eigenvalues(Side::Lower).ok()?.into_iter().rev();
            let width = plan.dimensions.width;
            Some(
                falling
                    .enumerate()
                    .map(|(at, it)| if at < width { it.max(0.0) } else { 0.0 })
                    .collect(),
            )
        });
        Ok(())
    }
}
