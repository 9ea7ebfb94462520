//! The operations of a mixture of experts, each of which has a file of its own.

mod mix;
mod products;
mod route;

use self::products::Outputs;
use super::Cpu;
use super::operand::{Operand, Product};
use super::weight::Weight;
use crate::backend::{ExpertMlps, Experts, Matrix, Routes, Routing, SharedOutput};
use crate::error::Result;

impl Experts for Cpu {
    type ExpertWeights = Vec<Weight>;
    type ExpertOutputs = Outputs;

    fn expert_weights(
        &self,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        experts: usize,
    ) -> Result<Vec<Weight>> {
        products::weights(self, matrix, bias, experts)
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
