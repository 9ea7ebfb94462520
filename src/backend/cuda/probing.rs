//! Leads from the trait for probes and the head to the file of each operation.

use super::operand::Product;
use super::runtime::Buffer;
use super::{Batch, Cuda, dense, dot_rows, pool, predict};
use crate::backend::{Dense, Pool, Prediction, Probing, States};
use crate::error::Result;
use crate::plan::{HeadTile, List, Selection};

impl Probing for Cuda {
    fn pool(
        &self,
        batch: &Batch,
        selection: Selection,
        states: &States<Self>,
        pool: Pool<Self>,
        to: &mut Buffer<f32>,
        offset: usize,
    ) -> Result<()> {
        pool::run(self, batch, selection, states, pool, to, offset)
    }

    fn dense(
        &self,
        input: &Buffer<f32>,
        rows: usize,
        layer: &Dense<Self>,
        output: &mut Buffer<f32>,
    ) -> Result<()> {
        dense::run(self, input, rows, layer, output)
    }

    fn dot_rows(
        &self,
        batch: &Batch,
        rows: List<u32>,
        states: &States<Self>,
        layer: &Dense<Self>,
        adds: bool,
        logits: &mut Buffer<f32>,
    ) -> Result<()> {
        dot_rows::run(self, batch, rows, states, layer, adds, logits)
    }

    fn predict(
        &self,
        batch: &Batch,
        tile: &HeadTile,
        logits: &Product,
        vocabulary: usize,
        cap: Option<f32>,
        predictions: &mut Buffer<Prediction>,
    ) -> Result<()> {
        predict::run(self, batch, tile, logits, vocabulary, cap, predictions)
    }
}
