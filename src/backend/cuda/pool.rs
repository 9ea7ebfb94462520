//! A span's states as one vector, or as their principal directions: `pool.cu` and `pca.cu`.

use super::operand::{QUAD, WARP};
use super::runtime::{Buffer, Ptr};
use super::{Batch, Cuda};
use crate::backend::{ALIGN, Pool, States};
use crate::error::Result;
use crate::plan::Selection;
use crate::probe::{PCA_DIRECTIONS, PCA_FLOOR, Pooling};

const THREADS: usize = 128;
const PCA_WARPS: usize = 16;

pub(super) fn run(
    cuda: &Cuda,
    batch: &Batch,
    Selection { rows, spans, longest }: Selection,
    &States { values, pitch }: &States<Cuda>,
    pool: Pool<Cuda>,
    to: &mut Buffer<f32>,
    offset: usize,
) -> Result<()> {
    assert!(pitch.is_multiple_of(ALIGN) && offset.is_multiple_of(ALIGN));
    assert!(batch.rows() * pitch <= values.capacity());
    assert!(offset + spans.len() * pool.vectors() * pitch <= to.capacity());
    match pool {
        Pool::By(pooling) => assert!(longest <= pooling.tokens()),
        Pool::Softmax(scores) => assert!(batch.rows() <= scores.capacity()),
    }
    let kernel = |name| {
        let grid = [spans.len(), pitch.div_ceil(QUAD * THREADS), 1];
        (cuda.gpu.kernel(name).grid(grid).block(THREADS))
            .arg(batch.ptr(spans))
            .arg(batch.ptr(rows))
            .arg(values.ptr())
            .arg(pitch as u32)
            .arg(to.ptr().add(offset))
    };
    let launch = match pool {
        Pool::By(Pooling::Last | Pooling::Mean) => kernel("pool_mean").arg(Ptr::<f32>::null()),
        Pool::Softmax(scores) => kernel("pool_mean").arg(scores.ptr()),
        Pool::By(Pooling::Max) => kernel("pool_max"),
        Pool::By(Pooling::Pca) => (kernel("pca").grid([spans.len(), 1, 1]).block(PCA_WARPS * WARP))
            .shared((PCA_WARPS + (longest + 1) * longest) * size_of::<f64>())
            .arg(PCA_DIRECTIONS as i32)
            .arg(PCA_FLOOR),
    };
    // SAFETY: a selection leads to its plan's rows, and every buffer is long enough.
    unsafe { launch.launch() }
}
