//! Matrices in the order in which the products read them. None is kept wider than it came.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use super::isa::vectorize;
use super::linear::{PANEL, strip_width};
use super::{Array, Cpu, fixed};
use crate::backend::{ALIGN, Matrix};
use crate::checkpoint::{Element, Format};
use crate::error::Result;

/// A weight matrix, stored as `[panel][strip][input][output in the strip]` with zeros after the
/// last output. In fixed point, each word of a row stands for an input.
pub(crate) struct Weight {
    pub(super) element: Element,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) bytes: Array<u8>,
    /// The bias, padded to whole panels. It is all zeros if the weight has none.
    pub(super) bias: Vec<f32>,
}

/// Writes one row of a matrix. `bytes` must be aligned to the element.
pub(super) fn fill_row(matrix: &Matrix, row: usize, bytes: &mut [u8]) {
    if matrix.format(row / ALIGN) == Format::Plain(matrix.element) {
        matrix.read_plain(row, bytes);
    } else {
        bytes.copy_from_slice(bytemuck::cast_slice(&matrix.row_values(row)));
    }
}

#[inline(always)]
pub(super) fn widen(element: Element, bytes: &[u8], values: &mut [f32]) {
    match element {
        Element::Bf16 => {
            // This avoids `half`'s conversion, which checks for NaN.
            for (value, entry) in values.iter_mut().zip(bytemuck::cast_slice::<u8, bf16>(bytes)) {
                *value = f32::from_bits(u32::from(entry.to_bits()) << 16);
            }
        }
        Element::F16 => bytemuck::cast_slice::<u8, f16>(bytes).convert_to_f32_slice(values),
        Element::F32 => values.copy_from_slice(bytemuck::cast_slice(bytes)),
    }
}

/// Writes a row as one column of its strip.
fn scatter<T: Pod>(row: &[u8], panel: &mut [u8], output: usize, strip: usize) {
    let (row, panel): (&[T], &mut [T]) =
        (bytemuck::cast_slice(row), bytemuck::cast_slice_mut(panel));
    let lines = panel[output / strip * strip * row.len()..].chunks_exact_mut(strip);
    let column = output % strip;
    lines.zip(row).for_each(|(line, &entry)| line[column] = entry);
}

impl Cpu {
    pub(super) fn pack(&self, matrix: &Matrix, bias: Option<&[f32]>) -> Result<Weight> {
        let Matrix { element, rows: outputs, columns: inputs, .. } = *matrix;
        let (is_fixed, strip) = (self.fixed_kernel().is_some(), strip_width(self.isa));
        let row_bytes = if is_fixed { 4 * fixed::words(inputs) } else { inputs * element.bytes() };
        let mut bytes = Array::zeros(outputs.next_multiple_of(PANEL) * row_bytes)?;
        bytes.par_chunks_mut(PANEL * row_bytes).enumerate().try_for_each(|(index, panel)| {
            let mut row = Array::zeros(inputs * element.bytes())?;
            let (mut values, mut words) = (vec![0.0; inputs], vec![0; fixed::words(inputs)]);
            for output in 0..PANEL.min(outputs - index * PANEL) {
                fill_row(matrix, index * PANEL + output, &mut row);
                if is_fixed {
                    vectorize!(self.isa, |simd| {
                        widen(element, &row, &mut values);
                        fixed::encode(simd, &values, &mut words);
                    });
                    scatter::<u32>(bytemuck::cast_slice(&words), panel, output, strip);
                } else if element == Element::F32 {
                    scatter::<u32>(&row, panel, output, strip);
                } else {
                    scatter::<u16>(&row, panel, output, strip);
                }
            }
            Ok(())
        })?;
        let mut bias = bias.unwrap_or_default().to_vec();
        bias.resize(outputs.next_multiple_of(PANEL), 0.0);
        Ok(Weight { element, outputs, inputs, bytes, bias })
    }
}
