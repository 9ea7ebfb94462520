//! The residual addition and the norm after it.

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::operand::{Operand, OperandView, ProductView, ROW_THREADS, WARP, row_threads};
use super::runtime::Ptr;
use super::scaling::fixed_scale;
use crate::backend::{ALIGN, Norm, Residual, Update};
use crate::error::Result;

/// This mirrors `Norm` in `kernels/norm.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct NormView {
    weights: Ptr<f32>,
    width: f32,
    epsilon: f32,
}

impl NormView {
    /// Makes the view for a kernel that reads `pitch` weights.
    pub fn new(norm: Option<&Norm<Cuda>>, pitch: usize) -> Self {
        norm.map_or(Self::zeroed(), |norm| {
            assert!(pitch <= norm.weights.capacity());
            Self { weights: norm.weights.ptr(), width: norm.width, epsilon: norm.epsilon }
        })
    }
}

pub(super) fn rms_norm(
    cuda: &Cuda,
    Residual { values, pitch, rows }: Residual<Cuda>,
    update: Option<Update<Cuda>>,
    output: Option<(&Norm<Cuda>, &mut Operand)>,
) -> Result<()> {
    assert!(pitch.is_multiple_of(ALIGN) && rows.end * pitch <= values.capacity());
    let (product, update_norm, [scale, sum_scale]) = match update {
        Some(it) => (it.product.view(rows.len(), pitch), it.norm, [it.scale, it.sum_scale]),
        None => (ProductView::zeroed(), None, [1.0; 2]),
    };
    let (output_norm, operand) = match output {
        Some((norm, operand)) => {
            (Some(norm), operand.resize(cuda, [rows.len(), pitch], fixed_scale(norm.magnitude))?)
        }
        None => (None, OperandView::zeroed()),
    };
    let kept = if output_norm.is_some() { pitch } else { 0 };
    let launch = (cuda.gpu.kernel("rms_norm").grid([rows.len(), 1, 1]).block(row_threads(pitch)))
        .shared((3 * ROW_THREADS / WARP + kept) * size_of::<f32>())
        .arg(values.ptr().add(rows.start * pitch))
        .arg(pitch as i32)
        .arg(product)
        .arg(NormView::new(update_norm, pitch))
        .arg(scale)
        .arg(sum_scale)
        .arg(NormView::new(output_norm, pitch))
        .arg(operand);
    // SAFETY: the residual has these rows, and each view is null or was made for their shape.
    unsafe { launch.launch() }
}
