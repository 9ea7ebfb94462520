//! The weight products.

use std::sync::Arc;

use super::Cuda;
use super::matrix::DeviceMatrix;
use super::operand::{Operand, Product, Scales};
use super::runtime::{Buffer, Element, Gemm, Ptr};
use super::scaling::fixed_scale;
use super::stored::StoredMatrix;
use super::stored_product;
use crate::backend::{ALIGN, Magnitude, Matrix, Memory, Purpose, Residual};
use crate::error::Result;
use crate::spec::Precision;

pub(crate) struct Weight {
    outputs: usize,
    inputs: usize,
    /// The type in which it is multiplied, and what it is divided by on the way there.
    element: Element,
    scales: Scales,
    values: Values,
    bias: Option<Arc<Buffer<f32>>>,
    pub(super) results: Results,
}

enum Values {
    /// Row-major values, as cuBLAS takes them.
    Dense(Buffer<u8>),
    /// Rows that are narrower than that, and are widened for each product.
    Stored(StoredMatrix),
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
        let norm = match purpose {
            Purpose::General => None,
            Purpose::Heads { norm, .. } | Purpose::Gate { norm, .. } => Some(norm),
        };
        let dense = |DeviceMatrix { element, values, scales, .. }, products| {
            (element, Values::Dense(values), scales, products)
        };
        let stored = |element| -> Result<_> {
            let (stored, scales, products) = stored_product::load(cuda, matrix, element, norm)?;
            Ok((element, Values::Stored(stored), scales, products))
        };
        let (element, values, scales, products) = match cuda.precision {
            Precision::Exact if matrix.is_uniform() => {
                dense(DeviceMatrix::new(cuda, matrix)?, Vec::new())
            }
            Precision::Exact => stored(Element::F32)?,
            Precision::Fast if matrix.has_quantised_rows() => stored(Element::F16)?,
            Precision::Fast => {
                let (matrix, products) = DeviceMatrix::in_f16(cuda, matrix, norm)?;
                dense(matrix, products)
            }
        };
        let results = match cuda.precision {
            Precision::Exact => Results::default(),
            Precision::Fast => Results::new(&products, bias, purpose),
        };
        let bias = bias.map(|bias| cuda.array(bias).map(Arc::new)).transpose()?;
        let (outputs, inputs) = (matrix.rows, matrix.columns);
        Ok(Self { outputs, inputs, element, scales, values, bias, results })
    }

    /// The product with `input` into f32, with the fixed scales undone. [`Self::multiply`] says
    /// where the weight is.
    fn gemm(&self, input: &Operand, product: Ptr<f32>) -> Gemm {
        assert_eq!((input.element, input.width), (self.element, self.inputs));
        let shape = [input.parts * input.rows, self.outputs, self.inputs];
        let alpha = input.scales.split().0 * self.scales.split().0;
        Gemm {
            alpha,
            ..Gemm::plain(self.element, shape, [input.values.ptr(), Ptr::null()], product)
        }
    }

    /// Queues a product that [`Self::gemm`] has described.
    ///
    /// # Safety
    /// Its operand and its product are different buffers, each with room for its shape.
    unsafe fn multiply(&self, cuda: &Cuda, gemm: Gemm) -> Result<()> {
        // SAFETY: the caller's promise, and the weight has the shape.
        unsafe {
            match &self.values {
                Values::Dense(values) => cuda.gpu.gemm(Gemm { weight: values.ptr(), ..gemm }),
                Values::Stored(matrix) => {
                    stored_product::multiply(cuda, gemm, matrix, &self.scales)
                }
            }
        }
    }

    /// Whether the product alone gives the true values, the bias apart.
    fn needs_no_reader(&self, input: &Operand) -> bool {
        let scales = [&input.scales, &self.scales];
        input.parts == 1 && matches!(scales, [Scales::Fixed(_), Scales::Fixed(_)])
    }
}

pub(super) fn linear(
    cuda: &Cuda,
    input: &Operand,
    weight: &Weight,
    product: &mut Product,
) -> Result<()> {
    let Weight { outputs, scales, bias, results, .. } = weight;
    // The product is left empty if making room fails.
    let mut next = Product {
        parts: input.parts,
        rows: input.rows,
        width: *outputs,
        values: std::mem::take(product).values,
        f16_scale: results.product_scale.filter(|_| weight.needs_no_reader(input)),
        row_scales: input.scales.split().1,
        column_scales: scales.split().1,
        bias: bias.clone(),
        heads: results.heads,
    };
    let result = next.element();
    cuda.reserve(&mut next.values, next.parts * next.rows * next.width * result.bytes())?;
    *product = next;
    let gemm = weight.gemm(input, product.values.ptr().cast());
    let alpha = gemm.alpha / product.f16_scale.unwrap_or(1.0);
    // SAFETY: the two are different buffers, each with room for its shape.
    unsafe { weight.multiply(cuda, Gemm { result, alpha, ..gemm }) }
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
    assert_eq!([rows.len(), pitch], [input.rows, weight.outputs]);
    assert!(rows.end * pitch <= values.capacity());
    let gemm = weight.gemm(input, values.ptr().add(rows.start * pitch));
    // SAFETY: the two are different buffers, and the residual has these rows.
    unsafe { weight.multiply(cuda, Gemm { accumulate: true, ..gemm }) }.map(|()| true)
}
