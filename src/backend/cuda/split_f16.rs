//! Rows of any element type as scaled f16.

use super::Cuda;
use super::operand::{OperandView, ROW_THREADS, WARP, row_threads};
use super::runtime::{Element, Ptr};
use crate::error::Result;

/// # Safety
/// `from` holds `rows` rows as wide as those of `to`, which is f16 and has room for them and for
/// any scales. The two are the same memory, of one element size, or do not overlap.
pub(super) unsafe fn split_f16(
    cuda: &Cuda,
    (from, element): (Ptr<u8>, Element),
    rows: usize,
    to: OperandView,
) -> Result<()> {
    let launch = (cuda.gpu.kernel("split_f16").grid([rows, 1, 1]))
        .block(row_threads(to.width as usize))
        .shared(ROW_THREADS / WARP * size_of::<f32>())
        .arg(from)
        .arg(element as u32)
        .arg(to);
    // SAFETY: the caller's promise.
    unsafe { launch.launch() }
}
