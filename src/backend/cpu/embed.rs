//! The embedding.

use rayon::prelude::*;

use super::Array;
use super::operand::GRAIN;
use super::weight::{fill_row, widen};
use crate::backend::{Matrix, Prediction};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::plan::PREDICTED;

pub(crate) struct Table {
    element: Element,
    pitch: usize,
    bytes: Array<u8>,
}

impl Table {
    pub(super) fn new(matrix: &Matrix) -> Result<Self> {
        let Matrix { element, rows, columns: pitch, .. } = *matrix;
        let mut bytes = Array::zeros(rows * pitch * element.bytes())?;
        let rows = bytes.par_chunks_mut(pitch * element.bytes()).enumerate();
        rows.for_each(|(row, bytes)| fill_row(matrix, row, bytes));
        Ok(Self { element, pitch, bytes })
    }

    pub(super) fn embed(
        &self,
        tokens: &[u32],
        last: &[Prediction],
        scale: f32,
        residual: &mut Array<f32>,
    ) -> Result<()> {
        residual.resize(tokens.len() * self.pitch)?;
        let size = self.pitch * self.element.bytes();
        let states = residual.par_chunks_mut(self.pitch).zip(tokens).with_min_len(GRAIN);
        states.for_each(|(state, &token)| {
            let token = token.checked_sub(PREDICTED).map_or(token, |at| last[at as usize].token);
            widen(self.element, &self.bytes[token as usize * size..][..size], state);
            state.iter_mut().for_each(|value| *value *= scale);
        });
        Ok(())
    }
}
