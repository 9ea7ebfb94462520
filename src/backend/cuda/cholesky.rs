//! `hidden_score` of short spans.

use super::triangles::Class;
use super::{Batch, Cuda};
use crate::error::Result;

pub(super) fn run(cuda: &Cuda, batch: &Batch, class: Class) -> Result<()> {
    let launch = class.kernel(cuda, "cholesky").arg(batch.wanted.ridge);
    // SAFETY: the class has checked its buffers, and sized the block for the longest span.
    unsafe { launch.launch() }
}
