//! The engine's results in the forms that `gramlens_fit` takes.

use gramlens_fit::probes::cost::ModelSize;
use gramlens_fit::train::Table;

use crate::backend::cpu::pool_span;
use crate::checkpoint::Description;
use crate::probe::Pooling;
use crate::scores::Scores;

/// This is the message for states that fit neither in memory nor on the disk.
pub(crate) const NO_ROOM: &str =
    "cannot keep the states in a temporary file; TMPDIR chooses its directory";

/// Pools a span's states on the host, as the pass would.
pub(crate) fn pool(pooling: Pooling, span: &[f32], width: usize) -> Vec<f32> {
    let rows: Vec<_> = span.chunks(width).collect();
    let mut pooled = vec![0.0; pooling.vectors() * width];
    pool_span(pooling, &rows, &mut pooled);
    pooled
}

/// Reads a result's value for each column of the table.
pub(crate) fn row(table: &Table, scores: &Scores) -> Vec<Option<f64>> {
    table.columns().iter().map(|&(score, layer)| scores.value(score, layer)).collect()
}

pub(crate) fn model_size(model: &Description) -> ModelSize {
    let (width, blocks) = (model.width, model.blocks.len());
    ModelSize { width, blocks, row_flops: model.row_flops(blocks), head_flops: model.head_flops() }
}
