//! The operations of a gated DeltaNet. The outputs of its rule are `[value head][row]`.

mod convolve;
mod gated_norm;
mod recur;

use std::f32::consts::LOG2_E;
use std::ops::Range;
use std::sync::Arc;

use pulp::Simd;

use super::exp::exp2;
use super::lanes::F32;
use super::operand::{Operand, Product};
use super::{Array, Cpu};
use crate::backend::{DeltaRule, Recurrence, SavedStates};
use crate::error::Result;
use crate::plan::{Chunk, Plan};

/// Copies some columns of a product's row.
#[inline(always)]
fn copy_columns(product: &Product, row: usize, columns: Range<usize>, to: &mut [f32]) {
    let mut start = 0;
    for piece in product.pieces(row) {
        let (first, end) = (columns.start.max(start), columns.end.min(start + piece.len()));
        if first < end {
            to[first - columns.start..end - columns.start]
                .copy_from_slice(&piece[first - start..end - start]);
        }
        start += piece.len();
    }
}

#[inline(always)]
fn silu<S: Simd>(x: F32<S>) -> F32<S> {
    x / (F32::splat(x.simd, 1.0) + exp2(x * F32::splat(x.simd, -LOG2_E)))
}

impl Recurrence for Cpu {
    fn convolve(
        &self,
        plan: &Arc<Plan>,
        chunk: &Chunk,
        rule: &DeltaRule<Self>,
        product: &Product,
        states: &mut SavedStates<Self>,
        inputs: &mut Array<f32>,
    ) -> Result<()> {
        convolve::convolve(self, plan, chunk, rule, product, states, inputs)
    }

    fn recur(
        &self,
        plan: &Arc<Plan>,
        chunk: &Chunk,
        rule: &DeltaRule<Self>,
        product: &Product,
        inputs: &Array<f32>,
        states: &mut SavedStates<Self>,
        outputs: &mut Array<f32>,
    ) -> Result<()> {
        let waves = plan.segments().waves(chunk);
        let segments = &plan[plan.segments().list][waves[0].start..waves[waves.len() - 1].end];
        recur::recur(self, segments, rule.shape, product, inputs, states, outputs)
    }

    fn gated_norm(
        &self,
        rule: &DeltaRule<Self>,
        product: &Product,
        outputs: &Array<f32>,
        gated: &mut Operand,
    ) -> Result<()> {
        gated_norm::gated_norm(self, rule, product, outputs, gated)
    }
}
