//! A linear probe's logit for each of some rows of the states.

use super::operand::WARP;
use super::runtime::Buffer;
use super::{Batch, Cuda};
use crate::backend::{ALIGN, Dense, Memory, States};
use crate::error::Result;
use crate::plan::List;

const WARPS: usize = 4;

pub(super) fn run(
    cuda: &Cuda,
    batch: &Batch,
    rows: List<u32>,
    &States { values, pitch }: &States<Cuda>,
    Dense { centre, weights, bias, .. }: &Dense<Cuda>,
    adds: bool,
    logits: &mut Buffer<f32>,
) -> Result<()> {
    assert!(pitch.is_multiple_of(ALIGN) && pitch <= centre.capacity().min(weights.capacity()));
    assert!(batch[rows].iter().all(|&row| (row as usize + 1) * pitch <= values.capacity()));
    assert!(bias.capacity() > 0);
    // A buffer that is large enough keeps its values, as it is when it has the earlier logits.
    cuda.reserve(logits, rows.len())?;
    let grid = [rows.len().div_ceil(WARPS), 1, 1];
    let launch = (cuda.gpu.kernel("dot_rows").grid(grid).block(WARPS * WARP))
        .arg(batch.ptr(rows))
        .arg(rows.len() as u32)
        .arg(values.ptr())
        .arg(pitch as u32)
        .arg(centre.ptr())
        .arg(weights.ptr())
        .arg(bias.ptr())
        .arg(u32::from(adds))
        .arg(logits.ptr());
    // SAFETY: the states have all these rows, and every other buffer is long enough.
    unsafe { launch.launch() }
}
