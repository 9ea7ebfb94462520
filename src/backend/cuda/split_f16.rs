//! Rows of f32 as scaled f16.

use super::Cuda;
use super::operand::{OperandView, ROW_THREADS, WARP, row_threads};
use super::runtime::Buffer;
use crate::error::Result;

/// # Safety
/// `to` is f16, and has room for `rows` rows and their scales.
pub(super) unsafe fn split_f16(
    cuda: &Cuda,
    from: &Buffer<f32>,
    rows: usize,
    to: OperandView,
) -> Result<()> {
    let width = to.width as usize;
    assert!(rows * width <= from.capacity());
    let launch = cuda.gpu.kernel("split_f16").grid([rows, 1, 1]).block(row_threads(width));
    let launch = launch.shared(ROW_THREADS / WARP * size_of::<f32>()).arg(from.ptr()).arg(to);
    // SAFETY: `from` has the rows, and the caller answers for `to`.
    unsafe { launch.launch() }
}
