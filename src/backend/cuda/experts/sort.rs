//! Sorts the choices by their experts, into tiles. The host never learns how many an expert has.

use bytemuck::{Pod, Zeroable};

use crate::backend::cuda::Cuda;
use crate::backend::cuda::operand::WARP;
use crate::backend::cuda::runtime::Buffer;
use crate::backend::{Memory, Routes};
use crate::error::Result;

/// The choices that are worth another warp of a thread block.
const WARP_CHOICES: usize = 8 * WARP;
const MAX_WARPS: usize = 32;

/// This mirrors `ExpertTile` in `kernels/choice.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ExpertTile {
    expert: u32,
    start: u32,
    len: u32,
}

#[derive(Default)]
pub(super) struct Sorted {
    /// The indices of the choices, those of the first expert first.
    pub order: Buffer<u32>,
    pub tiles: Buffer<ExpertTile>,
    /// The number of tiles, which is enough for any routes. Those that are left over are empty.
    pub tile_count: usize,
}

/// Sorts the choices into tiles of at most `tile_size`.
pub(super) fn sort(
    cuda: &Cuda,
    routes: &Routes<Cuda>,
    tile_size: usize,
    to: &mut Sorted,
) -> Result<()> {
    let choices = routes.rows * routes.active;
    to.tile_count = choices.min(choices / tile_size + routes.experts);
    cuda.reserve(&mut to.order, choices)?;
    // Fewer choices can have smaller tiles and so more of them, but then no more than this either.
    cuda.reserve(&mut to.tiles, to.tile_count.max(choices.min(2 * routes.experts)))?;
    let warps = choices.div_ceil(WARP_CHOICES).clamp(1, MAX_WARPS);
    let launch = (cuda.gpu.kernel("sort_choices").grid([routes.experts, 1, 1]).block(warps * WARP))
        .shared(2 * warps * size_of::<u32>())
        .arg(routes.choices.ptr())
        .arg(choices as u32)
        .arg(tile_size as u32)
        .arg(to.order.ptr())
        .arg(to.tiles.ptr());
    // SAFETY: the routes have so many choices, and there is room for their order and their tiles.
    unsafe { launch.launch() }
}
