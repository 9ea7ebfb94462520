//! Hands each operation of a mixture of experts to the file that launches it.

mod mix;
mod products;
mod route;
mod sort;

use self::products::{Outputs, Weights};
use super::Cuda;
use super::operand::{Operand, Product};
use crate::backend::{ExpertMlps, Experts, Matrix, Routes, Routing, SharedOutput};
use crate::error::Result;

impl Experts for Cuda {
    type ExpertWeights = Weights;
    type ExpertOutputs = Outputs;

    fn expert_weights(
        &self,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        experts: usize,
    ) -> Result<Weights> {
        Weights::new(self, matrix, bias, experts)
    }

    fn route(
        &self,
        logits: &Product,
        routing: &Routing<Self>,
        routes: &mut Routes<Self>,
    ) -> Result<()> {
        route::route(self, logits, routing, routes)
    }

    fn run_experts(
        &self,
        input: &Operand,
        routes: &Routes<Self>,
        experts: &ExpertMlps<Self>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        products::run_experts(self, input, routes, experts, outputs)
    }

    fn mix(
        &self,
        routes: &Routes<Self>,
        outputs: &Outputs,
        shared: Option<SharedOutput<Self>>,
        sum: &mut Product,
    ) -> Result<()> {
        mix::mix(self, routes, outputs, shared, sum)
    }
}
