//! The two ends of a weight product. cuBLAS wants both factors in one type, so the weights decide
//! the operand's form:
//!
//! | weights | `fast` | `exact` |
//! | --- | --- | --- |
//! | bf16 | bf16 | a high and a low bf16 part |
//! | f16 | scaled f16 | a high and a low scaled f16 part |
//! | f32 | scaled f16, and the weights too | f32 |
//!
//! The parts are stacked as rows of one product. In scaled f16 each row is divided by a power of
//! two that takes it into f16's range. Whatever reads the product adds the parts, undoes the scales
//! and adds the bias: see `kernels/operand.cuh`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::runtime::{Buffer, Element, Ptr};
use super::split_f16::split_f16;
use crate::backend::{ALIGN, Memory};
use crate::checkpoint;
use crate::error::Result;
use crate::spec::Precision;

/// The values that a thread takes at a time.
pub(super) const QUAD: usize = 4;
pub(super) const WARP: usize = 32;
/// The launch bound of the kernels that work row by row.
pub(super) const ROW_THREADS: usize = 256;

/// The threads of a block that works on a row of this width.
pub(super) fn row_threads(width: usize) -> usize {
    (width / QUAD).next_multiple_of(WARP).min(ROW_THREADS)
}

impl From<checkpoint::Element> for Element {
    fn from(element: checkpoint::Element) -> Self {
        match element {
            checkpoint::Element::Bf16 => Self::Bf16,
            checkpoint::Element::F16 => Self::F16,
            checkpoint::Element::F32 => Self::F32,
        }
    }
}

impl Cuda {
    /// How many 16-bit parts stand for an activation.
    pub(super) fn parts(&self) -> usize {
        match self.precision {
            Precision::Exact => 2,
            Precision::Fast => 1,
        }
    }

    /// The type of both factors, for weights that the checkpoint has in this one.
    pub(super) fn factor_element(&self, weights: checkpoint::Element) -> Element {
        match (weights.into(), self.precision) {
            (Element::F32, Precision::Fast) => Element::F16,
            (element, _) => element,
        }
    }
}

pub(crate) struct Operand {
    pub(super) element: Element,
    pub(super) parts: usize,
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) values: Buffer<u8>,
    /// For each row, in f16. The product shares them.
    pub(super) scales: Option<Arc<Buffer<f32>>>,
    /// Rows in f32 that wait for their scales.
    unscaled: Buffer<f32>,
}

/// `Operand` in `kernels/operand.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OperandView {
    pub values: Ptr<u8>,
    pub scales: Ptr<f32>,
    pub low: usize,
    pub width: u32,
    pub element: u32,
}

impl OperandView {
    /// Of one part, without scales.
    pub fn plain(values: Ptr<u8>, width: usize, element: Element) -> Self {
        Self { values, width: width as u32, element: element as u32, ..Self::zeroed() }
    }
}

impl Operand {
    pub(super) fn new(cuda: &Cuda, weights: checkpoint::Element) -> Self {
        let element = cuda.factor_element(weights);
        let parts = if element == Element::F32 { 1 } else { cuda.parts() };
        let (values, unscaled) = Default::default();
        Self { element, parts, rows: 0, width: 0, values, scales: None, unscaled }
    }

    /// Makes room, for a kernel that calls `store_operand_row`.
    pub(super) fn resize(&mut self, cuda: &Cuda, rows: usize, width: usize) -> Result<OperandView> {
        assert!(width.is_multiple_of(ALIGN));
        // It is empty if making room fails.
        self.rows = 0;
        cuda.reserve(&mut self.values, self.parts * rows * width * self.element.bytes())?;
        let mut view = OperandView::plain(self.values.ptr(), width, self.element);
        view.low = (self.parts - 1) * rows * width;
        if self.element == Element::F16 {
            // A product that still has the old scales keeps them. In a block none does.
            let mut scales = self.scales.take().and_then(Arc::into_inner).unwrap_or_default();
            cuda.reserve(&mut scales, rows)?;
            view.scales = scales.ptr();
            self.scales = Some(Arc::new(scales));
        }
        (self.rows, self.width) = (rows, width);
        Ok(view)
    }

    /// Makes room, and has `write` queue a kernel that calls `store_operand`. Such a kernel cannot
    /// know a row's scale, so in place of f16 it gets f32, which is scaled afterwards.
    pub(super) fn write_in_pieces(
        &mut self,
        cuda: &Cuda,
        [rows, width]: [usize; 2],
        write: impl FnOnce(OperandView) -> Result<()>,
    ) -> Result<()> {
        let view = self.resize(cuda, rows, width)?;
        if self.element != Element::F16 {
            return write(view);
        }
        cuda.reserve(&mut self.unscaled, rows * width)?;
        write(OperandView::plain(self.unscaled.ptr().cast(), width, Element::F32))?;
        // SAFETY: `resize` made room for these rows.
        unsafe { split_f16(cuda, &self.unscaled, rows, view) }
    }
}

#[derive(Default)]
pub(crate) struct Product {
    pub(super) parts: usize,
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) values: Buffer<f32>,
    pub(super) row_scales: Option<Arc<Buffer<f32>>>,
    pub(super) column_scales: Option<Arc<Buffer<f32>>>,
    pub(super) bias: Option<Arc<Buffer<f32>>>,
}

/// `Product` in `kernels/operand.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ProductView {
    values: Ptr<f32>,
    row_scales: Ptr<f32>,
    column_scales: Ptr<f32>,
    bias: Ptr<f32>,
    low: usize,
    width: usize,
}

impl Product {
    /// For a kernel that relies on this shape.
    pub(super) fn view(&self, rows: usize, width: usize) -> ProductView {
        assert_eq!([self.rows, self.width], [rows, width]);
        let [row_scales, column_scales, bias] = [&self.row_scales, &self.column_scales, &self.bias]
            .map(|buffer| buffer.as_deref().map_or(Ptr::null(), Buffer::ptr));
        let low = if self.parts == 2 { rows * width } else { 0 };
        ProductView { values: self.values.ptr(), row_scales, column_scales, bias, low, width }
    }
}
