//! `hidden_score` of short spans.

use super::triangles::Wave;
use super::{Batch, Cuda};
use crate::error::Result;

pub(super) fn run(cuda: &Cuda, batch: &Batch, wave: Wave) -> Result<()> {
    let launch = wave.kernel(cuda, batch, "cholesky").arg(batch.wanted.ridge);
    // SAFETY: the wave has checked its buffers, and sized the block for the longest span.
    unsafe { launch.launch() }
}
