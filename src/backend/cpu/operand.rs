//! What goes into a weight product, and what comes out.

use rayon::prelude::*;

use super::isa::vectorize;
use super::linear::{PANEL, ROWS};
use super::scratch::with_scratch;
use super::{Array, Cpu, fixed};
use crate::backend::ALIGN;
use crate::error::Result;

/// The fewest rows that one task of a row-wise operation takes.
pub(super) const GRAIN: usize = 8;

/// Rows of f32, or of [block fixed point](fixed).
#[derive(Default)]
pub(crate) struct Operand {
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) pitch: usize,
    /// The rows, in whole tiles. Those after the last row hold whatever they held, and their
    /// products go unread.
    pub(super) words: Array<u32>,
    /// Scratch for an operation that does not make its output row by row.
    pub(super) staging: Array<f32>,
}

impl Cpu {
    /// Makes an operand in parallel. `fill` gets a row's index and its item, and writes its values.
    pub(super) fn write_operand<T: Send>(
        &self,
        operand: &mut Operand,
        width: usize,
        items: impl IndexedParallelIterator<Item = T>,
        fill: impl Fn(usize, T, &mut [f32]) + Sync,
    ) -> Result<()> {
        let is_fixed = self.is_fixed();
        let pitch = if is_fixed { fixed::words(width).next_multiple_of(ALIGN) } else { width };
        (operand.rows, operand.width, operand.pitch) = (items.len(), width, pitch);
        operand.words.resize(items.len().next_multiple_of(ROWS) * pitch)?;
        let rows = operand.words.par_chunks_mut(pitch).zip(items).enumerate().with_min_len(GRAIN);
        rows.try_for_each(|(row, (words, item))| {
            if !is_fixed {
                fill(row, item, bytemuck::cast_slice_mut(words));
                return Ok(());
            }
            with_scratch(width, |values| {
                fill(row, item, values);
                vectorize!(self.isa, |simd| fixed::encode(simd, values, words));
            })
        })
    }
}

/// The output of a weight product. It is stored as `[panel][row][PANEL]`, so that each task of the
/// product owns one stretch.
#[derive(Default)]
pub(crate) struct Product {
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) values: Array<f32>,
}

impl Product {
    /// A row's values, [`PANEL`] at a time. The last piece ends with the row.
    #[inline(always)]
    pub(super) fn pieces(&self, row: usize) -> impl Iterator<Item = &[f32]> {
        let panels = self.values.chunks_exact(self.rows.next_multiple_of(ROWS) * PANEL);
        let starts = (0..self.width).step_by(PANEL);
        panels
            .zip(starts)
            .map(move |(it, start)| &it[row * PANEL..][..PANEL.min(self.width - start)])
    }

    #[inline(always)]
    pub(super) fn copy_row(&self, row: usize, values: &mut [f32]) {
        for (values, piece) in values.chunks_mut(PANEL).zip(self.pieces(row)) {
            values.copy_from_slice(piece);
        }
    }
}
