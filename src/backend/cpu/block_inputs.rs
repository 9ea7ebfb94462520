//! The inputs that some models make for each block.

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::gate::units;
use super::isa::vectorize;
use super::lanes::F32;
use super::operand::{GRAIN, Operand, Product};
use super::rms_norm::normalize;
use super::scratch::with_scratch;
use crate::backend::{Gating, InputOperations, InputRows, Norm};
use crate::error::Result;

#[inline(always)]
fn gate_row<S: Simd>(simd: S, by: Gating, gates: &mut [f32], input: &[f32]) {
    for (gates, input) in gates.chunks_exact_mut(S::F32_LANES).zip(input.chunks_exact(S::F32_LANES))
    {
        units(by, F32::load(simd, gates), F32::load(simd, input)).store(gates);
    }
}

impl InputOperations for Cpu {
    fn add_inputs(
        &self,
        product: &Product,
        norm: &Norm<Self>,
        inputs: InputRows<Self>,
    ) -> Result<()> {
        let InputRows { values, width, pitch, rows } = inputs;
        assert_eq!([product.width, norm.weights.len()], [pitch, width]);
        let rows = values[rows.start * pitch..rows.end * pitch].par_chunks_mut(pitch);
        rows.enumerate().with_min_len(GRAIN).try_for_each(|(row, inputs)| {
            with_scratch(pitch, |added| {
                product.copy_row(row, added);
                vectorize!(self.isa, |simd| normalize(simd, added, Some(norm)));
                inputs.iter_mut().zip(added).for_each(|(sum, added)| *sum += *added);
            })
        })
    }

    fn gate_input(
        &self,
        gates: &Product,
        gating: Gating,
        InputRows { values, width, pitch, rows }: InputRows<Self>,
        block: usize,
        output: &mut Operand,
    ) -> Result<()> {
        let rows = values[rows.start * pitch..rows.end * pitch].par_chunks(pitch);
        self.write_operand(output, width, rows, |row, inputs, units| {
            gates.copy_row(row, units);
            vectorize!(self.isa, |simd| gate_row(simd, gating, units, &inputs[block * width..]));
        })
    }
}
