//! Leads from the trait for probes and the head to the file of each operation.

use std::sync::Arc;

use super::operand::Product;
use super::{Array, Cpu, dense, dot_rows, pool, predict};
use crate::backend::{Dense, Pool, Prediction, Probing, States};
use crate::error::Result;
use crate::plan::{HeadTile, List, Plan, Selection};

impl Probing for Cpu {
    fn pool(
        &self,
        plan: &Arc<Plan>,
        selection: Selection,
        states: &States<Self>,
        pool: Pool<Self>,
        to: &mut Array<f32>,
        offset: usize,
    ) -> Result<()> {
        pool::run(plan, selection, states, &pool, &mut to[offset..]);
        Ok(())
    }

    fn dense(
        &self,
        input: &Array<f32>,
        rows: usize,
        layer: &Dense<Self>,
        output: &mut Array<f32>,
    ) -> Result<()> {
        output.resize(rows * layer.outputs)?;
        dense::run(self.isa, &input[..rows * layer.inputs], layer, output);
        Ok(())
    }

    fn dot_rows(
        &self,
        plan: &Arc<Plan>,
        rows: List<u32>,
        states: &States<Self>,
        layer: &Dense<Self>,
        adds: bool,
        logits: &mut Array<f32>,
    ) -> Result<()> {
        logits.resize(rows.len())?;
        dot_rows::run(self.isa, &plan[rows], states, layer, adds, logits);
        Ok(())
    }

    fn predict(
        &self,
        plan: &Arc<Plan>,
        tile: &HeadTile,
        logits: &Product,
        vocabulary: usize,
        cap: Option<f32>,
        predictions: &mut Array<Prediction>,
    ) -> Result<()> {
        predictions.resize(plan.head.queries.len())?;
        predict::run(self.isa, plan, tile, logits, vocabulary, cap, predictions)
    }
}
