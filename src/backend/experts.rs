//! The operations of a mixture of experts.
//!
//! A *choice* is one row with one of its experts. With k active experts, row r has the choices from
//! `r * k` on, in the order of their logits.

use std::f64::consts::{FRAC_2_PI, LOG2_E};

use bytemuck::{Pod, Zeroable};

use super::{ALIGN, Matrix, Memory, Norm, Transformer};
use crate::checkpoint::{Activation, Clamp};
use crate::error::Result;

/// How a gate g and an up projection u make a unit:
/// `g / (1 + 2^-(linear g + cubic g³)) * (u + offset)`, after g and the magnitude of u are cut to
/// `limit`. This mirrors `Gating` in `kernels/gate.cuh`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Gating {
    pub linear: f32,
    pub cubic: f32,
    pub limit: f32,
    pub offset: f32,
}

impl From<Activation> for Gating {
    fn from(activation: Activation) -> Self {
        // GELU's coefficients follow from (1 + tanh y) / 2 = sigmoid(2 y).
        let coefficients = match activation {
            Activation::Silu => [1.0, 0.0],
            Activation::GeluTanh => [1.0, 0.044715].map(|it| it * 2.0 * FRAC_2_PI.sqrt()),
        };
        let [linear, cubic] = coefficients.map(|it| (it * LOG2_E) as f32);
        Self { linear, cubic, limit: f32::INFINITY, offset: 0.0 }
    }
}

impl From<Clamp> for Gating {
    fn from(Clamp { slope, limit }: Clamp) -> Self {
        Self { linear: (f64::from(slope) * LOG2_E) as f32, cubic: 0.0, limit, offset: 1.0 }
    }
}

/// How a row's logits become its choices.
pub(crate) struct Routing<B: Memory> {
    pub experts: usize,
    /// The number of experts that a row takes, which is at most 32.
    pub active: usize,
    /// Whether the softmax is over the chosen logits alone.
    pub renormalizes: bool,
    /// A factor of each expert's weight.
    pub scales: B::Array<f32>,
    /// Whether one more logit follows the experts' and their padding. Its sigmoid is the weight of
    /// the shared MLP, which is otherwise 1.
    pub weighs_shared: bool,
}

impl<B: Memory> Routing<B> {
    /// The column of the shared MLP's logit, if it has one.
    pub fn shared_column(&self) -> Option<usize> {
        self.weighs_shared.then(|| self.experts.next_multiple_of(ALIGN))
    }

    /// The width of a row of logits, with its padding.
    pub fn pitch(&self) -> usize {
        self.shared_column().map_or(self.experts, |column| column + 1).next_multiple_of(ALIGN)
    }
}

/// This mirrors `Choice` in `kernels/choice.cuh`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Choice {
    pub expert: u32,
    pub weight: f32,
}

/// Where a chunk's rows go. Only [`Experts::route`] writes this.
pub(crate) struct Routes<B: Memory> {
    pub(super) rows: usize,
    pub(super) experts: usize,
    pub(super) active: usize,
    pub choices: B::Array<Choice>,
    /// Each row's weight of the shared MLP.
    pub shared_weights: B::Array<f32>,
}

impl<B: Memory> Default for Routes<B> {
    fn default() -> Self {
        let (choices, shared_weights) = Default::default();
        Self { rows: 0, experts: 0, active: 0, choices, shared_weights }
    }
}

impl<B: Memory> Routes<B> {
    /// Makes room for so many rows. It is left empty if that fails.
    pub(super) fn resize(&mut self, backend: &B, rows: usize, routing: &Routing<B>) -> Result<()> {
        self.rows = 0;
        backend.reserve(&mut self.choices, rows * routing.active)?;
        backend.reserve(&mut self.shared_weights, rows)?;
        (self.rows, self.experts, self.active) = (rows, routing.experts, routing.active);
        Ok(())
    }
}

/// The experts, each of which is `down(gating(gate_up(x)))`. As for [`Transformer::gate`], an
/// expert's rows of `gate_up` are [`ALIGN`] of the gate and [`ALIGN`] of the up projection in turn.
pub(crate) struct ExpertMlps<B: Experts> {
    pub gate_up: B::ExpertWeights,
    pub gating: Gating,
    pub down: B::ExpertWeights,
}

/// The output of the MLP that every row takes.
pub(crate) struct SharedOutput<'a, B: Transformer> {
    pub product: &'a B::Product,
    /// The norms of this output and of the experts' sum, which come before the two are added.
    pub norms: Option<&'a [Norm<B>; 2]>,
}

pub(crate) trait Experts: Transformer {
    /// One projection of every expert.
    type ExpertWeights: Send + Sync;
    /// An expert's output for each choice, and the memory in which those are made.
    type ExpertOutputs: Default + Send;

    /// Loads a matrix that has the rows of so many experts in turn, and perhaps a bias for each
    /// row.
    fn expert_weights(
        &self,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        experts: usize,
    ) -> Result<Self::ExpertWeights>;

    /// Gives each row the experts with its largest logits, and their weights. Of equal logits the
    /// lower expert's comes first. A NaN comes before any number, and makes the row's weights NaN.
    fn route(
        &self,
        logits: &Self::Product,
        routing: &Routing<Self>,
        routes: &mut Routes<Self>,
    ) -> Result<()>;

    /// Sorts the choices by their experts, and takes each one's row of `input` through its expert.
    fn run_experts(
        &self,
        input: &Self::Operand,
        routes: &Routes<Self>,
        experts: &ExpertMlps<Self>,
        outputs: &mut Self::ExpertOutputs,
    ) -> Result<()>;

    /// Writes each row's weighted sum: of its choices' outputs in their order, then of the shared
    /// one.
    fn mix(
        &self,
        routes: &Routes<Self>,
        outputs: &Self::ExpertOutputs,
        shared: Option<SharedOutput<Self>>,
        sum: &mut Self::Product,
    ) -> Result<()>;
}
