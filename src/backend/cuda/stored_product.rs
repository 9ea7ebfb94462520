//! Products with a [`StoredMatrix`]. A few rows are multiplied straight from its codes. For more,
//! it is widened into scratch memory that all weights share, and cuBLAS multiplies that.

use std::sync::{Arc, PoisonError};

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::operand::{OperandView, Scales, WARP};
use super::runtime::{Buffer, Element, Gemm, Ptr};
use super::scaling::{fixed_scale, row_scale};
use super::stored::StoredMatrix;
use super::widen::widen;
use crate::backend::{ALIGN, Magnitude, Matrix, Norm};
use crate::error::Result;

/// These are as in `kernels/stored_product.cu`.
const WARPS: usize = 8;
const PITCH: usize = ALIGN + 4;

/// The scratch memory. A larger matrix, such as a head, is widened and multiplied in pieces.
pub(super) struct Widened {
    values: Buffer<u8>,
    pub most_bytes: usize,
}

impl Default for Widened {
    fn default() -> Self {
        Self { values: Buffer::default(), most_bytes: 128 << 20 }
    }
}

/// This mirrors `Output` in `kernels/stored_product.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Output {
    values: Ptr<u8>,
    element: u32,
    alpha: f32,
    rows: u32,
    accumulates: u32,
}

/// Takes a matrix to the device in its formats, to be widened to `element`. For f16 it chooses the
/// scales, and returns what [`DeviceMatrix::in_f16`](super::matrix::DeviceMatrix::in_f16) does.
pub(super) fn load(
    cuda: &Cuda,
    matrix: &Matrix,
    element: Element,
    norm: Option<&Norm<Cuda>>,
) -> Result<(StoredMatrix, Scales, Vec<Magnitude>)> {
    let stored = StoredMatrix::new(cuda, matrix)?;
    // The scratch memory is taken now, so that no pass allocates it.
    let mut widened = cuda.widened.lock().unwrap_or_else(PoisonError::into_inner);
    widened.make_room(cuda, &stored, element)?;
    drop(widened);
    if element == Element::F32 {
        return Ok((stored, Scales::Fixed(1.0), Vec::new()));
    }
    let sizes = stored.measure(cuda, norm)?;
    let scales = match fixed_scale(Magnitude::of_all(sizes.iter().map(|row| row.entries))) {
        Some(scale) => Scales::Fixed(scale),
        None => {
            let scales: Vec<_> = sizes.iter().map(|row| row_scale(row.entries.bound)).collect();
            Scales::Rows(Arc::new(cuda.gpu.upload(&scales)?))
        }
    };
    Ok((stored, scales, sizes.iter().map(|row| row.product).collect()))
}

impl Widened {
    /// Makes room for a piece of the matrix, and gives its number of bands. The pieces are about
    /// equal, so that none is too small to fill the GPU.
    fn make_room(&mut self, cuda: &Cuda, matrix: &StoredMatrix, element: Element) -> Result<usize> {
        let (bands, band_bytes) = (matrix.rows / ALIGN, ALIGN * matrix.columns * element.bytes());
        let piece = bands.div_ceil(bands.div_ceil((self.most_bytes / band_bytes).max(1)));
        self.values.reserve(&cuda.gpu, piece * band_bytes).map(|()| piece)
    }
}

/// Queues `gemm` with this matrix, divided by its scales, as the weight.
///
/// # Safety
/// The operand and the product are as [`gemm`](super::runtime::Gpu::gemm) needs them.
pub(super) unsafe fn multiply(
    cuda: &Cuda,
    gemm: Gemm,
    matrix: &StoredMatrix,
    scales: &Scales,
) -> Result<()> {
    let Gemm { element, rows, outputs, inputs, .. } = gemm;
    assert_eq!([outputs, inputs, gemm.product_pitch], [matrix.rows, matrix.columns, matrix.rows]);
    let view =
        |values, scales, first_row| OperandView::new((values, element), inputs, scales, first_row);
    let (kernel, most_rows) = match element {
        Element::F16 => ("stored_product_f16", 32),
        Element::F32 => ("stored_product_f32", 8),
        Element::Bf16 => unreachable!("only a matrix of bf16 alone has an operand of bf16"),
    };
    if rows <= most_rows {
        let output = Output {
            values: gemm.product,
            element: gemm.result as u32,
            alpha: gemm.alpha,
            rows: rows as u32,
            accumulates: gemm.accumulate.into(),
        };
        let launch = (cuda.gpu.kernel(kernel).grid([outputs / ALIGN, 1, 1]).block(WARPS * WARP))
            .shared(WARPS * rows * PITCH * size_of::<f32>())
            .arg(matrix.bands.ptr())
            .arg(view(Ptr::null(), scales, 0))
            .arg(view(gemm.operand, &Scales::Fixed(1.0), 0))
            .arg(output);
        // SAFETY: the caller answers for the operand and the product, and each output has a band.
        return unsafe { launch.launch() };
    }
    // The lock keeps another thread's widening from coming between this one and its product.
    let mut widened = cuda.widened.lock().unwrap_or_else(PoisonError::into_inner);
    let step = widened.make_room(cuda, matrix, element)? * ALIGN;
    let weight = widened.values.ptr();
    (0..outputs).step_by(step).try_for_each(|first| {
        let end = outputs.min(first + step);
        let product = gemm.product.add(first * gemm.result.bytes());
        // SAFETY: the scratch memory has room for a piece, whose outputs are among the product's.
        unsafe {
            widen(cuda, matrix, first / ALIGN..end / ALIGN, view(weight, scales, first))?;
            cuda.gpu.gemm(Gemm { weight, product, outputs: end - first, ..gemm })
        }
    })
}
