//! Compares each request's original with its variants.

use super::runtime::Buffer;
use super::{Batch, Cuda};
use crate::backend::{Measures, Memory, Outcome};
use crate::error::Result;

const THREADS: usize = 128;

pub(super) fn run(
    cuda: &Cuda,
    batch: &Batch,
    measures: &Buffer<Measures>,
    outcomes: &mut Buffer<Outcome>,
) -> Result<()> {
    let (wanted, spans, count) = (&batch.wanted, batch.spans.len(), batch.outcomes());
    assert!(wanted.layers() * spans <= measures.capacity());
    cuda.reserve(outcomes, count)?;
    let [hidden, entropy, attention] =
        [wanted.hidden, wanted.entropy, wanted.attention].map(u32::from);
    let launch =
        (cuda.gpu.kernel("normalize").grid([count.div_ceil(THREADS), 1, 1]).block(THREADS))
            .arg(batch.ptr(batch.requests))
            .arg(batch.ptr(batch.sequences))
            .arg(measures.ptr())
            .arg(spans as u32)
            .arg(wanted.layers() as u32)
            .arg(count as u32)
            .arg(hidden | entropy << 1 | attention << 2)
            .arg(outcomes.ptr());
    // SAFETY: a plan's requests lead to its spans, and both buffers are long enough.
    unsafe { launch.launch() }
}
