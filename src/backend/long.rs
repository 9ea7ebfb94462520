//! The operations on long spans, whose matrices [`plan::long`](crate::plan::long) describes.
//!
//! Both statistics come from log determinants of G + D, for a diagonal D. A member's is the core's
//! plus that of its Schur complement, so the cubic work is done once for a problem.
//!
//! - `hidden_score` has D = ridge + [`JITTER`](super::JITTER) · diag G. A wide problem uses
//!   det(D + S Sᵀ) = det D · det(I + Sᵀ D⁻¹ S), so its core is weighted.
//! - `matrix_entropy` is (1/T) ∫ [log det(I + G/t) − log(1 + T/t)] dt over t > 0, with T = trace G.
//!   The core is reduced to a band, after which a determinant takes linear time. The trapezoid rule
//!   in log t converges geometrically, because the integrand is analytic.

use std::ops::Range;

use super::{Measures, Memory, States};
use crate::error::Result;
use crate::plan::Plan;
use crate::plan::long::Problem;

/// The number of values of t, the *nodes*, at which the integrand is computed. A problem's nodes
/// are evenly spaced in log t, and reach far enough for every member.
pub(crate) const NODES: usize = 48;
/// How far the nodes reach below log T. A smaller shift would drown in the rounding of G.
pub(crate) const REACH_BELOW: f64 = 26.0;
/// How far the nodes reach above log T. Beyond both ends the sum is continued in closed form.
pub(crate) const REACH_ABOVE: f64 = 12.0;

/// Some problems at some layers, to be factorised together. A *job* is one problem at one layer.
#[derive(Clone, Debug)]
pub(crate) struct Jobs {
    /// The problems' indices in the plan. The range is not empty.
    pub problems: Range<usize>,
    pub layers: Range<usize>,
}

impl Jobs {
    pub fn problems<'a>(&self, plan: &'a Plan) -> &'a [Problem] {
        &plan[plan.long.problems][self.problems.clone()]
    }

    /// The problems' part of [`Long::rows`](crate::plan::long::Long::rows).
    pub fn rows(&self, plan: &Plan) -> Range<usize> {
        let problems = self.problems(plan);
        problems[0].shared.range().start..problems[problems.len() - 1].border.range().end
    }

    /// How many numbers one layer's matrices take, for one statistic.
    pub fn layer_len<B: LongSpans>(&self, plan: &Plan) -> usize {
        self.problems(plan).iter().map(B::matrix_len).sum()
    }

    /// Whether there are matrices for `hidden_score`.
    pub fn factorised(&self, plan: &Plan) -> bool {
        self.problems(plan).iter().any(|problem| problem.factorised != 0)
    }
}

/// What [`Jobs`] keep of the states. Each array goes layer by layer.
pub(crate) struct Matrices<B: Memory> {
    /// The squared norm of each of [`Long::rows`](crate::plan::long::Long::rows).
    pub norms: B::Array<f64>,
    /// A matrix for each problem, of [`LongSpans::matrix_len`]. Factorising destroys it.
    pub hidden: B::Array<f64>,
    pub entropy: B::Array<f64>,
}

impl<B: LongSpans> Matrices<B> {
    pub fn new() -> Self {
        Self { norms: Default::default(), hidden: Default::default(), entropy: Default::default() }
    }

    /// Makes room for all the layers of `jobs`, so only the first of them can make an array grow.
    pub fn reserve(&mut self, backend: &B, plan: &Plan, jobs: &Jobs) -> Result<()> {
        let len = jobs.layers.len() * jobs.layer_len::<B>(plan);
        backend.reserve(&mut self.norms, jobs.layers.len() * plan.long.rows.len())?;
        backend.reserve(&mut self.hidden, if jobs.factorised(plan) { len } else { 0 })?;
        backend.reserve(&mut self.entropy, if plan.wanted.entropy { len } else { 0 })
    }
}

pub(crate) trait LongSpans: Memory {
    /// How many numbers a problem's matrix takes.
    fn matrix_len(problem: &Problem) -> usize;

    /// How many jobs it takes to keep the device busy, however large they are.
    fn least_jobs(&self) -> usize;

    /// Forms the wanted matrices of one of the jobs' layers.
    fn long_gram(
        &self,
        batch: &Self::Batch,
        jobs: &Jobs,
        layer: usize,
        states: &States<Self>,
        matrices: &mut Matrices<Self>,
    ) -> Result<()>;

    /// Writes each member's `hidden` and `pivot`. A wide problem never forms the pivots of its
    /// shared rows, so there the least is over the member's own.
    fn long_hidden(
        &self,
        batch: &Self::Batch,
        jobs: &Jobs,
        matrices: &mut Matrices<Self>,
        measures: &mut Self::Array<Measures>,
    ) -> Result<()>;

    /// Writes each member's `entropy`.
    fn long_entropy(
        &self,
        batch: &Self::Batch,
        jobs: &Jobs,
        matrices: &mut Matrices<Self>,
        measures: &mut Self::Array<Measures>,
    ) -> Result<()>;
}
