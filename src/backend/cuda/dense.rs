//! One layer of a probe's MLP.

use super::Cuda;
use super::operand::WARP;
use super::runtime::Buffer;
use crate::backend::{ALIGN, Dense, Memory};
use crate::error::Result;

const WARPS: usize = 4;
const ROWS: usize = 8;

pub(super) fn run(
    cuda: &Cuda,
    input: &Buffer<f32>,
    rows: usize,
    &Dense { inputs, outputs, ref centre, ref weights, ref bias, relu }: &Dense<Cuda>,
    output: &mut Buffer<f32>,
) -> Result<()> {
    assert!(inputs.is_multiple_of(ALIGN) && inputs <= centre.capacity());
    assert!(rows * inputs <= input.capacity());
    assert!(outputs * inputs <= weights.capacity() && outputs <= bias.capacity());
    cuda.reserve(output, rows * outputs)?;
    let grid = [rows.div_ceil(ROWS), outputs.div_ceil(WARPS), 1];
    let launch = (cuda.gpu.kernel("dense").grid(grid).block(WARPS * WARP))
        .arg(input.ptr())
        .arg(centre.ptr())
        .arg(weights.ptr())
        .arg(bias.ptr())
        .arg(rows as u32)
        .arg(inputs as u32)
        .arg(outputs as u32)
        .arg(u32::from(relu))
        .arg(output.ptr());
    // SAFETY: every buffer is long enough for these sizes.
    unsafe { launch.launch() }
}
