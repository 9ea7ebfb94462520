//! The weight products.

use std::sync::Arc;

use super::Cuda;
use super::matrix::DeviceMatrix;
use super::operand::{Operand, Product};
use super::runtime::{Buffer, Gemm};
use crate::backend::{ALIGN, Matrix, Memory};
use crate::error::Result;

pub(crate) struct Weight {
    matrix: DeviceMatrix,
    bias: Option<Arc<Buffer<f32>>>,
}

impl Weight {
    pub(super) fn new(cuda: &Cuda, matrix: &Matrix, bias: Option<&[f32]>) -> Result<Self> {
        assert!(matrix.rows.is_multiple_of(ALIGN));
        assert!(bias.is_none_or(|bias| bias.len() == matrix.rows));
        Ok(Self {
            matrix: DeviceMatrix::new(cuda, matrix, cuda.factor_element(matrix.element))?,
            bias: bias.map(|bias| cuda.array(bias).map(Arc::new)).transpose()?,
        })
    }
}

pub(super) fn linear(
    cuda: &Cuda,
    input: &Operand,
    Weight { matrix, bias }: &Weight,
    product: &mut Product,
) -> Result<()> {
    assert_eq!((input.element, input.width), (matrix.element, matrix.columns));
    // It is empty if making room fails.
    let mut values = std::mem::take(product).values;
    cuda.reserve(&mut values, input.parts * input.rows * matrix.rows)?;
    *product = Product {
        parts: input.parts,
        rows: input.rows,
        width: matrix.rows,
        values,
        row_scales: input.scales.clone(),
        column_scales: matrix.scales.clone(),
        bias: bias.clone(),
    };
    let gemm = Gemm::plain(
        matrix.element,
        [input.parts * input.rows, matrix.rows, matrix.columns],
        [input.values.ptr(), matrix.values.ptr()],
        product.values.ptr(),
    );
    // SAFETY: the three are different buffers, each with room for its shape.
    unsafe { cuda.gpu.gemm(gemm) }
}
