//! The mean of log A[j, j] over each span.

use super::operand::WARP;
use super::runtime::Buffer;
use super::{Batch, Cuda};
use crate::backend::Measures;
use crate::error::Result;

const THREADS: usize = 256;

pub(super) fn run(
    cuda: &Cuda,
    batch: &Batch,
    layer: usize,
    log_diagonal: &Buffer<f32>,
    measures: &mut Buffer<Measures>,
) -> Result<()> {
    let (spans, heads) = (batch.spans.len(), batch.dimensions.heads);
    assert!(batch.rows() * heads <= log_diagonal.capacity());
    assert!((layer + 1) * spans <= measures.capacity());
    let launch = (cuda.gpu.kernel("attention_score").grid([spans, 1, 1]).block(THREADS))
        .shared(THREADS / WARP * size_of::<f64>())
        .arg(batch.ptr(batch.spans))
        .arg(batch.ptr(batch.paths))
        .arg(log_diagonal.ptr())
        .arg(heads as u32)
        .arg(measures.ptr().add(layer * spans));
    // SAFETY: a plan's spans lead to its rows, and both buffers are long enough.
    unsafe { launch.launch() }
}
