//! Seeded weights, made on the device.

use super::Cuda;
use super::operand::{QUAD, ROW_THREADS};
use super::runtime::Buffer;
use crate::backend::Random;
use crate::error::Result;

/// Fills the buffer with bf16.
pub(super) fn randomize(cuda: &Cuda, random: Random, to: &mut Buffer<u8>) -> Result<()> {
    let len = to.capacity() / size_of::<half::bf16>();
    assert!(len.is_multiple_of(QUAD));
    let blocks = len.div_ceil(QUAD * ROW_THREADS);
    let launch = cuda.gpu.kernel("randomize").grid([blocks, 1, 1]).block(ROW_THREADS);
    let launch = launch.arg(random.seed).arg(random.amplitude).arg(len).arg(to.ptr());
    // SAFETY: the kernel writes `len` entries, which are whole quads.
    unsafe { launch.launch() }
}
