//! The embedding.

use rayon::prelude::*;

use super::Array;
use super::operand::GRAIN;
use super::weight::widen;
use crate::backend::packed::RowLayout;
use crate::backend::{ALIGN, Matrix, Prediction};
use crate::checkpoint::Format;
use crate::error::Result;
use crate::plan::PREDICTED;

/// Packed rows, which all have one format.
pub(crate) struct Table {
    layout: RowLayout,
    bytes: Array<u8>,
}

impl Table {
    pub(super) fn new(matrix: &Matrix) -> Result<Self> {
        let layout = RowLayout::new(matrix.format(0), matrix.columns);
        let mut bytes = Array::zeros(matrix.rows * layout.bytes)?;
        let bands = bytes.par_chunks_mut(ALIGN * layout.bytes).enumerate();
        bands.for_each(|(band, bytes)| layout.pack(matrix, band * ALIGN, bytes));
        Ok(Self { layout, bytes })
    }

    pub(super) fn embed(
        &self,
        tokens: &[u32],
        last: &[Prediction],
        scale: f32,
        residual: &mut Array<f32>,
    ) -> Result<()> {
        let RowLayout { format, columns, bytes: size, .. } = self.layout;
        residual.resize(tokens.len() * columns)?;
        let states = residual.par_chunks_mut(columns).zip(tokens).with_min_len(GRAIN);
        states.for_each(|(state, &token)| {
            let token = token.checked_sub(PREDICTED).map_or(token, |at| last[at as usize].token);
            let bytes = &self.bytes[token as usize * size..][..size];
            match format {
                Format::Plain(element) => widen(element, bytes, state),
                Format::Quantised(scheme) => {
                    let row = self.layout.unpack(scheme, bytes);
                    state.iter_mut().zip(row.values(scheme)).for_each(|(to, value)| *to = value);
                }
            }
            state.iter_mut().for_each(|value| *value *= scale);
        });
        Ok(())
    }
}
