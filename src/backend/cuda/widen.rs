//! Stored rows as f32 or as scaled f16.

use std::ops::Range;

use super::Cuda;
use super::operand::{OperandView, ROW_THREADS};
use super::runtime::Element;
use super::stored::StoredMatrix;
use crate::error::Result;

/// Writes the rows of some whole bands. If `to` has row scales, it reads them.
///
/// # Safety
/// `to` has room for the rows, and has any scale of theirs.
pub(super) unsafe fn widen(
    cuda: &Cuda,
    matrix: &StoredMatrix,
    bands: Range<usize>,
    to: OperandView,
) -> Result<()> {
    assert!(bands.end <= matrix.bands.capacity() && to.width as usize == matrix.columns);
    assert!(to.element != Element::Bf16 as u32 && to.low == 0);
    // A band has as many units as a row has columns.
    let grid = [bands.len(), matrix.columns.div_ceil(ROW_THREADS), 1];
    let launch = cuda.gpu.kernel("widen_bands").grid(grid).block(ROW_THREADS);
    // SAFETY: the caller's promise.
    unsafe { launch.arg(matrix.bands.ptr().add(bands.start)).arg(to).launch() }
}
