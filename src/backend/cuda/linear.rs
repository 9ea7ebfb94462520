//! The weight products.

use std::sync::Arc;

use super::Cuda;
use super::matrix::DeviceMatrix;
use super::operand::{Operand, Product, Scales};
use super::runtime::{Buffer, Gemm, Ptr};
use super::scaling::fixed_scale;
use crate::backend::{ALIGN, Magnitude, Matrix, Memory, Purpose, Residual};
use crate::error::Result;
use crate::spec::Precision;

pub(crate) struct Weight {
    matrix: DeviceMatrix,
    bias: Option<Arc<Buffer<f32>>>,
    pub(super) results: Results,
}

/// What is known of a weight's results before there are any. In `exact`, nothing is.
#[derive(Default)]
pub(super) struct Results {
    /// The scale at which the product, without its bias, can be f16.
    pub product_scale: Option<f32>,
    /// The magnitudes of the queries, the keys and the values.
    pub heads: Option<[Magnitude; 3]>,
    /// The scale at which the gated units can be f16.
    pub unit_scale: Option<f32>,
}

impl Results {
    fn new(products: &[Magnitude], bias: Option<&[f32]>, purpose: Purpose<Cuda>) -> Self {
        let column = |at: usize| products[at].plus(bias.map_or(0.0, |bias| bias[at]));
        match purpose {
            Purpose::General => Self::default(),
            Purpose::Heads { queries, keys, .. } => {
                let kinds = [0..queries, queries..queries + keys, queries + keys..products.len()];
                // Each kind of head gets its own magnitude, because keys and values may be only a
                // small share of the columns.
                let plain = kinds.clone().map(|it| Magnitude::of_all(it.map(|at| products[at])));
                let heads = Some(kinds.map(|it| Magnitude::of_all(it.map(column))));
                Self {
                    product_scale: fixed_scale(Magnitude::of_all(plain)),
                    heads,
                    unit_scale: None,
                }
            }
            Purpose::Gate { is_normalized_later, .. } => {
                let product_scale = fixed_scale(Magnitude::of_all(products.iter().copied()));
                // No activation makes its argument larger.
                let gates = (0..products.len()).filter(|at| at % (2 * ALIGN) < ALIGN);
                let units = Magnitude::of_all(gates.map(|at| column(at).times(column(at + ALIGN))));
                // One massive entry of the residual makes a row's other entries small, and its
                // units small by the square of that. Beside the residual they may then be lost, but
                // not if a norm brings them back.
                let unit_scale = fixed_scale(units).filter(|_| !is_normalized_later);
                Self { product_scale, heads: None, unit_scale }
            }
        }
    }
}

impl Weight {
    pub(super) fn new(
        cuda: &Cuda,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        purpose: Purpose<Cuda>,
    ) -> Result<Self> {
        assert!(matrix.rows.is_multiple_of(ALIGN));
        assert!(bias.is_none_or(|bias| bias.len() == matrix.rows));
        let (matrix, results) = match cuda.precision {
            Precision::Exact => (DeviceMatrix::new(cuda, matrix)?, Results::default()),
            Precision::Fast => {
                let norm = match purpose {
                    Purpose::General => None,
                    Purpose::Heads { norm, .. } | Purpose::Gate { norm, .. } => Some(norm),
                };
                let (matrix, products) = DeviceMatrix::in_f16(cuda, matrix, norm)?;
                (matrix, Results::new(&products, bias, purpose))
            }
        };
        let bias = bias.map(|bias| cuda.array(bias).map(Arc::new)).transpose()?;
        Ok(Self { matrix, bias, results })
    }

    /// The product with `input` into f32, with the fixed scales undone.
    fn gemm(&self, input: &Operand, product: Ptr<f32>) -> Gemm {
        let Self { matrix, .. } = self;
        assert_eq!((input.element, input.width), (matrix.element, matrix.columns));
        let shape = [input.parts * input.rows, matrix.rows, matrix.columns];
        let factors = [input.values.ptr(), matrix.values.ptr()];
        let alpha = input.scales.split().0 * matrix.scales.split().0;
        Gemm { alpha, ..Gemm::plain(matrix.element, shape, factors, product) }
    }

    /// Whether cuBLAS alone gives the product's true values, the bias apart.
    fn needs_no_reader(&self, input: &Operand) -> bool {
        let scales = [&input.scales, &self.matrix.scales];
        input.parts == 1 && matches!(scales, [Scales::Fixed(_), Scales::Fixed(_)])
    }
}

pub(super) fn linear(
    cuda: &Cuda,
    input: &Operand,
    weight: &Weight,
    product: &mut Product,
) -> Result<()> {
    let Weight { matrix, bias, results } = weight;
    // The product is left empty if making room fails.
    let mut next = Product {
        parts: input.parts,
        rows: input.rows,
        width: matrix.rows,
        values: std::mem::take(product).values,
        f16_scale: results.product_scale.filter(|_| weight.needs_no_reader(input)),
        row_scales: input.scales.split().1,
        column_scales: matrix.scales.split().1,
        bias: bias.clone(),
        heads: results.heads,
    };
    let result = next.element();
    cuda.reserve(&mut next.values, next.parts * next.rows * next.width * result.bytes())?;
    *product = next;
    let gemm = weight.gemm(input, product.values.ptr().cast());
    let alpha = gemm.alpha / product.f16_scale.unwrap_or(1.0);
    // SAFETY: the three are different buffers, each with room for its shape.
    unsafe { cuda.gpu.gemm(Gemm { result, alpha, ..gemm }) }
}

pub(super) fn accumulate(
    cuda: &Cuda,
    input: &Operand,
    weight: &Weight,
    Residual { values, pitch, rows }: Residual<Cuda>,
) -> Result<bool> {
    if weight.bias.is_some() || !weight.needs_no_reader(input) {
        return Ok(false);
    }
    assert_eq!([rows.len(), pitch], [input.rows, weight.matrix.rows]);
    assert!(rows.end * pitch <= values.capacity());
    let gemm = weight.gemm(input, values.ptr().add(rows.start * pitch));
    // SAFETY: the three are different buffers, and the residual has these rows.
    unsafe { cuda.gpu.gemm(Gemm { accumulate: true, ..gemm }) }.map(|()| true)
}
