//! The Gram entries of short spans.

use super::operand::WARP;
use super::{Batch, Cuda};
use crate::backend::{ALIGN, Memory, ShortWave, States};
use crate::error::{Error, Result};
use crate::plan::short::{Short, TILE};

const WARPS: usize = 8;

pub(super) fn run(
    cuda: &Cuda,
    batch: &Batch,
    short: &Short,
    layer: usize,
    states: &States<Cuda>,
    wave: &mut ShortWave<Cuda>,
) -> Result<()> {
    assert!([&batch.short, &batch.details.short].iter().any(|own| std::ptr::eq(*own, short)));
    let values = batch.rows() * states.pitch;
    assert!(states.pitch.is_multiple_of(ALIGN) && values <= states.values.capacity());
    assert!(wave.layers.contains(&layer));
    // The kernel counts the states' 16-byte vectors in 32 bits, which saves it registers.
    if u32::try_from(values / 4).is_err() {
        return Err(Error::OutOfMemory("a batch's states take more than 64 GiB".into()));
    }
    cuda.reserve(&mut wave.entries, wave.layers.len() * short.entries)?;
    let launch = (cuda.gpu.kernel("gram").grid([short.tiles.len(), 1, 1]).block(WARPS * WARP))
        .shared(WARPS * TILE * TILE * size_of::<f64>())
        .arg(batch.ptr(short.tiles))
        .arg(batch.ptr(short.nodes))
        .arg(batch.ptr(short.columns))
        .arg(states.values.ptr())
        .arg((states.pitch / 4) as u32)
        .arg(wave.entries.ptr().add((layer - wave.layers.start) * short.entries));
    // SAFETY: the nodes lead to the plan's rows and to one layer's entries, and both buffers are
    // long enough.
    unsafe { launch.launch() }
}
