//! Hands each of the transformer's operations to the file that launches it.

use super::heads::{Keys, Queries};
use super::linear::Weight;
use super::operand::{Operand, Product};
use super::runtime::Buffer;
use super::stored::StoredMatrix;
use super::{Batch, Cuda, attend, embed, gate, linear, rms_norm, rotate};
use crate::backend::{
    Attention, Heads, Matrix, Norm, Prediction, Purpose, Residual, Transformer, Update,
};
use crate::checkpoint::{Activation, Element};
use crate::error::Result;
use crate::plan::Chunk;
use crate::spec::Precision;

impl Transformer for Cuda {
    type Table = StoredMatrix;
    type Weight = Weight;
    type Operand = Operand;
    type Product = Product;
    type Queries = Queries;
    type Keys = Keys;

    fn exact(&self) -> Self {
        Self::on(self.gpu.clone(), self.ordinal, Precision::Exact)
    }

    fn table(&self, matrix: &Matrix) -> Result<StoredMatrix> {
        StoredMatrix::new(self, matrix)
    }

    fn weight(
        &self,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        purpose: Purpose<Self>,
    ) -> Result<Weight> {
        Weight::new(self, matrix, bias, purpose)
    }

    fn operand(&self, element: Element) -> Operand {
        Operand::new(self, element)
    }

    fn embed(
        &self,
        batch: &Batch,
        last: &Buffer<Prediction>,
        table: &StoredMatrix,
        scale: f32,
        residual: &mut Buffer<f32>,
    ) -> Result<()> {
        embed::embed(self, batch, last, table, scale, residual)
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
        linear::linear(self, input, weight, product)
    }

    fn accumulate(&self, input: &Operand, weight: &Weight, to: Residual<Self>) -> Result<bool> {
        linear::accumulate(self, input, weight, to)
    }

    fn gate(
        &self,
        input: &Operand,
        weight: &Weight,
        activation: Activation,
        scratch: &mut Product,
        output: &mut Operand,
    ) -> Result<()> {
        linear::linear(self, input, weight, scratch)?;
        gate::gate(self, scratch, activation, weight.results.unit_scale, output)
    }

    fn rotate(
        &self,
        batch: &Batch,
        chunk: &Chunk,
        attention: &Attention<Self>,
        qkv: &Product,
        heads: &mut Heads<Self>,
    ) -> Result<()> {
        rotate::rotate(self, batch, chunk, attention, qkv, heads)
    }

    fn attend(
        &self,
        batch: &Batch,
        chunk: &Chunk,
        attention: &Attention<Self>,
        heads: &Heads<Self>,
        context: &mut Operand,
        log_diagonal: Option<&mut Buffer<f32>>,
    ) -> Result<()> {
        attend::attend(self, batch, chunk, attention, heads, context, log_diagonal)
    }
}
