//! The operations on the inputs that some models make for each block from the token alone.

use std::ops::Range;

use super::{Gating, Memory, Norm, Transformer};
use crate::error::Result;

/// The inputs of all blocks. That of block b in row i is `values[i * pitch + b * width..][..width]`.
pub(crate) struct InputRows<'a, B: Memory> {
    pub values: &'a mut B::Array<f32>,
    pub width: usize,
    pub pitch: usize,
    /// The rows to work on.
    pub rows: Range<usize>,
}

pub(crate) trait InputOperations: Transformer {
    /// Normalises each block's piece of the product by itself, and adds it to that block's input.
    fn add_inputs(
        &self,
        product: &Self::Product,
        norm: &Norm<Self>,
        inputs: InputRows<Self>,
    ) -> Result<()>;

    /// Writes `activation(gates) * input` for one block's input.
    fn gate_input(
        &self,
        gates: &Self::Product,
        gating: Gating,
        inputs: InputRows<Self>,
        block: usize,
        output: &mut Self::Operand,
    ) -> Result<()>;
}
