//! Tokens, their log-probabilities and the entropy, from rows of logits.

use super::operand::{Product, WARP};
use super::runtime::Buffer;
use super::{Batch, Cuda};
use crate::backend::{Memory, Prediction};
use crate::error::Result;
use crate::plan::{HeadTile, Query};

const THREADS: usize = 512;

pub(super) fn run(
    cuda: &Cuda,
    batch: &Batch,
    tile: &HeadTile,
    logits: &Product,
    vocabulary: usize,
    cap: Option<f32>,
    predictions: &mut Buffer<Prediction>,
) -> Result<()> {
    let queries = &batch[batch.head.queries][tile.queries.clone()];
    assert!((1..=logits.width).contains(&vocabulary));
    assert!(queries.iter().all(|query| tile.rows.contains(&(query.row as usize))));
    assert!(queries.iter().all(|it| it.kind == Query::SAMPLED || it.value < vocabulary as u64));
    cuda.reserve(predictions, batch.head.queries.len())?;
    let launch = (cuda.gpu.kernel("predict").grid([queries.len(), 1, 1]).block(THREADS))
        .shared(THREADS / WARP * size_of::<u64>())
        .arg(batch.ptr(batch.head.queries).add(tile.queries.start))
        .arg(logits.view(tile.rows.len(), logits.width))
        .arg(tile.rows.start as u32)
        .arg(vocabulary as u32)
        .arg(cap.unwrap_or(0.0))
        .arg(predictions.ptr());
    // SAFETY: each query's row and token are among the logits, and each has a place of its own.
    unsafe { launch.launch() }
}
