//! The embedding.

use super::operand::row_threads;
use super::runtime::Buffer;
use super::stored::StoredMatrix;
use super::{Batch, Cuda};
use crate::backend::{Memory, Prediction};
use crate::error::Result;
use crate::plan::PREDICTED;

pub(super) fn embed(
    cuda: &Cuda,
    batch: &Batch,
    last: &Buffer<Prediction>,
    table: &StoredMatrix,
    scale: f32,
    residual: &mut Buffer<f32>,
) -> Result<()> {
    assert!(batch[batch.tokens].iter().all(|&token| match token.checked_sub(PREDICTED) {
        Some(index) => (index as usize) < last.capacity(),
        None => (token as usize) < table.rows,
    }));
    let (rows, width) = (batch.rows(), table.columns);
    cuda.reserve(residual, rows * width)?;
    let launch = (cuda.gpu.kernel("embed").grid([rows, 1, 1]).block(row_threads(width)))
        .arg(batch.ptr(batch.tokens))
        .arg(last.ptr())
        .arg(table.bands.ptr())
        .arg(width as i32)
        .arg(scale)
        .arg(residual.ptr());
    // SAFETY: every token has a row in the table, as has any that `predict` gave, and the residual
    // has room.
    unsafe { launch.launch() }
}
