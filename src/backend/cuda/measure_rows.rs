//! The magnitudes of a weight's rows, and of their products.

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::operand::WARP;
use super::rms_norm::NormView;
use super::runtime::{Buffer, Element, Ptr};
use crate::backend::{Magnitude, Norm};
use crate::error::Result;

const WARPS: usize = 4;

/// This mirrors `RowSize` in `kernels/measure_rows.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RowSize {
    pub entries: Magnitude,
    /// The magnitude of its products with the rows that the norm makes.
    pub product: Magnitude,
}

/// Measures each row of a weight, and waits for the device.
///
/// # Safety
/// `values` holds `rows` rows of `columns` elements.
pub(super) unsafe fn measure_rows(
    cuda: &Cuda,
    (values, element): (Ptr<u8>, Element),
    [rows, columns]: [usize; 2],
    norm: Option<&Norm<Cuda>>,
) -> Result<Vec<RowSize>> {
    assert!(rows.is_multiple_of(WARPS));
    let mut sizes = Buffer::default();
    sizes.reserve(&cuda.gpu, rows)?;
    let launch = (cuda.gpu.kernel("measure_rows").grid([rows / WARPS, 1, 1]).block(WARPS * WARP))
        .arg(values)
        .arg(element as u32)
        .arg(columns as u32)
        .arg(NormView::new(norm, columns))
        .arg(sizes.ptr());
    // SAFETY: the caller answers for the values, and each row has a size of its own.
    unsafe { launch.launch() }?;
    cuda.gpu.download(sizes.ptr(), rows)
}
