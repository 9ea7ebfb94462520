//! The transformer's operations, each of which has a file of its own.

use std::sync::Arc;

use super::embed::Table;
use super::operand::{Operand, Product};
use super::weight::Weight;
use super::{Array, Cpu, attend, gate, rms_norm, rotate};
use crate::backend::{
    Attention, Heads, Matrix, Norm, Prediction, Purpose, Residual, Transformer, Update,
};
use crate::checkpoint::{Activation, Element};
use crate::error::Result;
use crate::plan::{Chunk, Plan};
use crate::spec::Precision;

impl Transformer for Cpu {
    type Table = Table;
    type Weight = Weight;
    type Operand = Operand;
    type Product = Product;
    type Queries = Array<f32>;
    type Keys = Array<f32>;

    fn exact(&self) -> Self {
        Self::with(self.isa, Precision::Exact)
    }

    fn table(&self, matrix: &Matrix) -> Result<Table> {
        Table::new(matrix)
    }

    fn weight(&self, matrix: &Matrix, bias: Option<&[f32]>, _: Purpose<Self>) -> Result<Weight> {
        self.pack(matrix, bias)
    }

    fn operand(&self, _: Element) -> Operand {
        Operand::default()
    }

    fn embed(
        &self,
        plan: &Arc<Plan>,
        last: &Array<Prediction>,
        table: &Table,
        scale: f32,
        to: &mut Array<f32>,
    ) -> Result<()> {
        table.embed(&plan[plan.tokens], last, scale, to)
    }

    fn rms_norm(
        &self,
        residual: Residual<Self>,
        update: Option<Update<Self>>,
        output: Option<(&Norm<Self>, &mut Operand)>,
    ) -> Result<()> {
        rms_norm::rms_norm(self, residual, update, output)
    }

    fn linear(&self, input: &Operand, weight: &Weight, product: &mut Product) -> Result<()> {
        self.multiply(input, weight, product)
    }

    fn gate(
        &self,
        input: &Operand,
        weight: &Weight,
        activation: Activation,
        scratch: &mut Product,
        output: &mut Operand,
    ) -> Result<()> {
        self.multiply(input, weight, scratch)?;
        gate::gate(self, scratch, activation, output)
    }

    fn rotate(
        &self,
        plan: &Arc<Plan>,
        chunk: &Chunk,
        attention: &Attention<Self>,
        qkv: &Product,
        heads: &mut Heads<Self>,
    ) -> Result<()> {
        rotate::rotate(self, plan, chunk, attention, qkv, heads)
    }

    fn attend(
        &self,
        plan: &Arc<Plan>,
        chunk: &Chunk,
        attention: &Attention<Self>,
        heads: &Heads<Self>,
        context: &mut Operand,
        log_diagonal: Option<&mut Array<f32>>,
    ) -> Result<()> {
        attend::attend(self, plan, chunk, attention, heads, context, log_diagonal)
    }
}
