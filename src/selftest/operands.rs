//! Ways into and out of a backend's opaque operands and products, through its own operations.

use std::ops::Range;

use fastrand::Rng;
use half::{bf16, f16};

use super::inputs::noise;
use crate::backend::{ALIGN, Matrix, Norm, Purpose, Residual, Transformer, Update, Values};
use crate::checkpoint::{Element, Tensor};
use crate::error::Result;
use crate::spec::Precision;

const EPSILON: f32 = 1e-5;

/// The tolerance for an operation together with the ways into and out of it. A split operand keeps
/// 16 bits, and an f16 one keeps 11.
pub(super) fn tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::Exact => 3e-5,
        Precision::Fast => 2e-3,
    }
}

/// What a sum of 14,336 terms may lose besides. Tensor cores truncate their f32 sum after every 8
/// terms or more, each time by 2⁻²⁵ of it on average, and always towards zero.
pub(super) const LONG_SUM_ERROR: f64 = 14_336.0 / 8.0 / (1 << 25) as f64;

pub(super) fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// Rows of noise, padded with zeros.
pub(super) fn padded_noise(rng: &mut Rng, rows: usize, width: usize) -> Vec<f32> {
    let padding = vec![0.0; width.next_multiple_of(ALIGN) - width];
    (0..rows).flat_map(|_| [noise(rng, width), padding.clone()].concat()).collect()
}

/// A matrix whose values its element type holds exactly.
pub(super) struct Dense {
    pub values: Vec<f32>,
    pub columns: usize,
    element: Element,
    bytes: Vec<u8>,
}

impl Dense {
    pub fn new(element: Element, mut values: Vec<f32>, columns: usize) -> Self {
        let mut bytes = Vec::new();
        for value in &mut values {
            match element {
                Element::Bf16 => {
                    bytes.extend(bf16::from_f32(*value).to_le_bytes());
                    *value = bf16::from_f32(*value).to_f32();
                }
                Element::F16 => {
                    bytes.extend(f16::from_f32(*value).to_le_bytes());
                    *value = f16::from_f32(*value).to_f32();
                }
                Element::F32 => bytes.extend(value.to_le_bytes()),
            }
        }
        Self { values, columns, element, bytes }
    }

    pub fn into_tensor(self) -> Tensor<'static> {
        Tensor::plain(self.element, self.bytes)
    }

    pub fn load<T>(&self, load: impl FnOnce(&Matrix) -> T) -> T {
        let fill = |row: usize, to: &mut [u8]| {
            to.copy_from_slice(&self.bytes[row * to.len()..][..to.len()]);
        };
        let (rows, columns) = (self.values.len() / self.columns, self.columns);
        load(&Matrix { element: self.element, rows, columns, values: Values::Rows(&fill) })
    }
}

/// A norm on a backend, beside its plain loop.
pub(super) struct TwinNorm<B: Transformer> {
    pub norm: Norm<B>,
    weights: Vec<f32>,
}

impl<B: Transformer> TwinNorm<B> {
    pub fn new(backend: &B, rng: &mut Rng, width: usize, scale: f32) -> Result<Self> {
        let weights = padded_noise(rng, 1, width).iter().map(|it| it * scale).collect();
        Self::with(backend, weights, width)
    }

    pub fn with(backend: &B, weights: Vec<f32>, width: usize) -> Result<Self> {
        Ok(Self { norm: Norm::new(backend, &weights, width, EPSILON)?, weights })
    }

    pub fn plain(&self, rows: &[f64]) -> Vec<f64> {
        let normalize = |row: &[f64]| -> Vec<f64> {
            let mean = row.iter().map(|x| x * x).sum::<f64>() / self.norm.width as f64;
            let root = (mean + f64::from(EPSILON)).sqrt();
            row.iter().zip(&self.weights).map(|(x, &weight)| x * f64::from(weight) / root).collect()
        };
        rows.chunks(self.weights.len()).flat_map(normalize).collect()
    }

    /// Some rows of `values`, normalised.
    pub fn operand(
        &self,
        backend: &B,
        element: Element,
        values: &[f32],
        rows: Range<usize>,
    ) -> Result<B::Operand> {
        let (values, pitch) = (&mut backend.array(values)?, self.weights.len());
        let mut operand = backend.operand(element);
        backend.rms_norm(
            Residual { values, pitch, rows },
            None,
            Some((&self.norm, &mut operand)),
        )?;
        Ok(operand)
    }
}

pub(super) fn read_product<B: Transformer>(
    backend: &B,
    product: &B::Product,
    rows: usize,
    pitch: usize,
) -> Result<Vec<f64>> {
    let values = &mut backend.array(&vec![0.0; rows * pitch])?;
    let update = Update::plain(product);
    backend.rms_norm(Residual { values, pitch, rows: 0..rows }, Some(update), None)?;
    Ok(widen(&backend.read(values, rows * pitch)?))
}

/// The operand's values as a product, and as numbers.
pub(super) fn read_operand<B: Transformer>(
    backend: &B,
    operand: &B::Operand,
    element: Element,
    rows: usize,
    pitch: usize,
    purpose: Purpose<B>,
) -> Result<(B::Product, Vec<f64>)> {
    let one = Dense::new(element, vec![1.0], 1).bytes;
    let fill = |row: usize, to: &mut [u8]| {
        to.fill(0);
        to[row * one.len()..][..one.len()].copy_from_slice(&one);
    };
    let identity = Matrix { element, rows: pitch, columns: pitch, values: Values::Rows(&fill) };
    let identity = backend.weight(&identity, None, purpose)?;
    let mut product = B::Product::default();
    backend.linear(operand, &identity, &mut product)?;
    let values = read_product(backend, &product, rows, pitch)?;
    Ok((product, values))
}
