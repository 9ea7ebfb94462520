//! The mean of log A[j, j] over a span's rows and all query heads.

use rayon::prelude::*;

use crate::backend::Measures;
use crate::plan::Plan;

/// The number of spans in a task. A span is too little work for a task of its own.
const SPANS_A_TASK: usize = 16;

/// Writes each span's attention score. `measures` are those of one layer.
pub(super) fn run(plan: &Plan, log_diagonal: &[f32], measures: &mut [Measures]) {
    let heads = plan.dimensions.heads;
    let sum_of = |&row: &u32| -> f64 {
        log_diagonal[row as usize * heads..][..heads].iter().map(|&it| f64::from(it)).sum()
    };
    measures.par_iter_mut().enumerate().with_min_len(SPANS_A_TASK).for_each(|(span, measures)| {
        let rows = plan.rows_of(span);
        let mean = rows.iter().map(sum_of).sum::<f64>() / (rows.len() * heads) as f64;
        measures.attention = if mean.is_finite() { mean } else { f64::NAN };
    });
}
