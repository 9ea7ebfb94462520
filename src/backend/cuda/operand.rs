//! The two ends of a weight product. cuBLAS wants both factors in one type:
//!
//! | weights | `fast` | `exact` |
//! | --- | --- | --- |
//! | bf16 | scaled f16, and the weights too | a high and a low bf16 part |
//! | f16 | the same | a high and a low scaled f16 part |
//! | f32 | the same | f32 |
//! | quantised, or of several types | the same | f32 |
//!
//! The parts are stacked as rows of one product. Scaled f16 is divided by a power of two that takes
//! it into f16's range. In `fast` that is one [for the whole tensor](super::scaling) where possible,
//! which cuBLAS undoes as it multiplies. Otherwise each row has its own. Whatever reads the product
//! adds the parts, undoes the remaining scales and adds the bias: see `kernels/operand.cuh`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::runtime::{Buffer, Element, Ptr};
use super::split_f16::split_f16;
use crate::backend::{ALIGN, Magnitude, Memory};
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

/// What a matrix of f16 was divided by.
#[derive(Clone)]
pub(super) enum Scales {
    /// One scale serves the whole matrix. It is 1 for the other element types.
    Fixed(f32),
    /// Each row has a scale. A product shares the buffer of scales.
    Rows(Arc<Buffer<f32>>),
}

impl Scales {
    /// The scale that a product undoes by itself, and those that it leaves to its reader.
    pub fn split(&self) -> (f32, Option<Arc<Buffer<f32>>>) {
        match self {
            Self::Fixed(scale) => (*scale, None),
            Self::Rows(scales) => (1.0, Some(scales.clone())),
        }
    }
}

pub(crate) struct Operand {
    pub(super) element: Element,
    pub(super) parts: usize,
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) values: Buffer<u8>,
    pub(super) scales: Scales,
    /// The memory of the row scales, kept while the scale is fixed.
    row_scales: Arc<Buffer<f32>>,
    /// Rows in f32 that wait for their scales.
    unscaled: Buffer<f32>,
}

/// This mirrors `Operand` in `kernels/operand.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OperandView {
    pub values: Ptr<u8>,
    pub scales: Ptr<f32>,
    pub low: usize,
    pub width: u32,
    pub element: u32,
    pub inverse_scale: f32,
    padding: u32,
}

impl OperandView {
    /// The view of a matrix in one part. Its row scales, if it has any, start at `first_row`.
    pub fn new(
        (values, element): (Ptr<u8>, Element),
        width: usize,
        scales: &Scales,
        first_row: usize,
    ) -> Self {
        let (scale, row_scales) = scales.split();
        Self {
            values,
            scales: row_scales.map_or(Ptr::null(), |it| it.ptr().add(first_row)),
            width: width as u32,
            element: element as u32,
            inverse_scale: 1.0 / scale,
            ..Self::zeroed()
        }
    }
}

impl Operand {
    pub(super) fn new(cuda: &Cuda, weights: checkpoint::Element) -> Self {
        let (element, parts) = match (cuda.precision, weights.into()) {
            (Precision::Fast, _) => (Element::F16, 1),
            (Precision::Exact, Element::F32) => (Element::F32, 1),
            (Precision::Exact, half) => (half, 2),
        };
        let (values, row_scales, unscaled) = Default::default();
        let scales = Scales::Fixed(1.0);
        Self { element, parts, rows: 0, width: 0, values, scales, row_scales, unscaled }
    }

    /// Makes room, for a kernel that calls `store_operand_row`. `scale` is the fixed scale that the
    /// values allow, if any. Only a single part of f16 takes it.
    pub(super) fn resize(
        &mut self,
        cuda: &Cuda,
        [rows, width]: [usize; 2],
        scale: Option<f32>,
    ) -> Result<OperandView> {
        assert!(width.is_multiple_of(ALIGN));
        // The operand is left empty if making room fails.
        (self.rows, self.scales) = (0, Scales::Fixed(1.0));
        cuda.reserve(&mut self.values, self.parts * rows * width * self.element.bytes())?;
        if self.element == Element::F16 {
            self.scales = match scale.filter(|_| self.parts == 1) {
                Some(scale) => Scales::Fixed(scale),
                None => Scales::Rows(self.row_scales(cuda, rows)?),
            };
        }
        (self.rows, self.width) = (rows, width);
        let view = OperandView::new((self.values.ptr(), self.element), width, &self.scales, 0);
        Ok(OperandView { low: (self.parts - 1) * rows * width, ..view })
    }

    fn row_scales(&mut self, cuda: &Cuda, rows: usize) -> Result<Arc<Buffer<f32>>> {
        // A product that still has the old scales keeps them. In a block none does.
        let mut scales = Arc::into_inner(std::mem::take(&mut self.row_scales)).unwrap_or_default();
        cuda.reserve(&mut scales, rows)?;
        self.row_scales = Arc::new(scales);
        Ok(self.row_scales.clone())
    }

    /// Makes room, and has `write` queue a kernel that calls `store_operand`. Such a kernel cannot
    /// know a row's scale, so where one is needed it gets f32, which is scaled afterwards.
    pub(super) fn write_in_pieces(
        &mut self,
        cuda: &Cuda,
        [rows, width]: [usize; 2],
        scale: Option<f32>,
        write: impl FnOnce(OperandView) -> Result<()>,
    ) -> Result<()> {
        let view = self.resize(cuda, [rows, width], scale)?;
        if let Scales::Fixed(_) = self.scales {
            return write(view);
        }
        cuda.reserve(&mut self.unscaled, rows * width)?;
        let unscaled = (self.unscaled.ptr().cast(), Element::F32);
        write(OperandView::new(unscaled, width, &Scales::Fixed(1.0), 0))?;
        // SAFETY: both buffers have room for these rows.
        unsafe { split_f16(cuda, unscaled, rows, view) }
    }
}

#[derive(Default)]
pub(crate) struct Product {
    pub(super) parts: usize,
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) values: Buffer<u8>,
    /// The scale that the values were divided by, if they are f16. With `None` they are f32.
    pub(super) f16_scale: Option<f32>,
    pub(super) row_scales: Option<Arc<Buffer<f32>>>,
    pub(super) column_scales: Option<Arc<Buffer<f32>>>,
    pub(super) bias: Option<Arc<Buffer<f32>>>,
    /// The magnitudes of its queries, keys and values, if it holds those and they are known.
    pub(super) heads: Option<[Magnitude; 3]>,
}

/// This mirrors `Product` in `kernels/operand.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ProductView {
    values: Ptr<u8>,
    row_scales: Ptr<f32>,
    column_scales: Ptr<f32>,
    bias: Ptr<f32>,
    low: usize,
    width: usize,
    element: u32,
    scale: f32,
}

impl Product {
    pub(super) fn element(&self) -> Element {
        if self.f16_scale.is_some() { Element::F16 } else { Element::F32 }
    }

    /// Gives the view for a kernel, after checking the shape that the kernel relies on.
    pub(super) fn view(&self, rows: usize, width: usize) -> ProductView {
        assert_eq!([self.rows, self.width], [rows, width]);
        let [row_scales, column_scales, bias] = [&self.row_scales, &self.column_scales, &self.bias]
            .map(|buffer| buffer.as_deref().map_or(Ptr::null(), Buffer::ptr));
        ProductView {
            values: self.values.ptr(),
            row_scales,
            column_scales,
            bias,
            low: if self.parts == 2 { rows * width } else { 0 },
            width,
            element: self.element() as u32,
            scale: self.f16_scale.unwrap_or(1.0),
        }
    }
}
