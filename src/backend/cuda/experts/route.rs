//! Chooses each row's experts.

use crate::backend::cuda::Cuda;
use crate::backend::cuda::operand::{Product, WARP};
use crate::backend::{Routes, Routing};
use crate::error::Result;

const WARPS: usize = 4;

pub(super) fn route(
    cuda: &Cuda,
    logits: &Product,
    routing: &Routing<Cuda>,
    routes: &mut Routes<Cuda>,
) -> Result<()> {
    let (rows, experts, active) = (logits.rows, routing.experts, routing.active);
    assert!(active <= experts.min(WARP) && experts <= routing.scales.capacity());
    routes.resize(cuda, rows, routing)?;
    let launch = (cuda.gpu.kernel("route").grid([rows.div_ceil(WARPS), 1, 1]).block(WARPS * WARP))
        .arg(logits.view(rows, routing.pitch()))
        .arg(rows as u32)
        .arg(experts as u32)
        .arg(active as u32)
        .arg(u32::from(routing.renormalizes))
        .arg(routing.scales.ptr())
        .arg(routing.shared_column().unwrap_or(0) as u32)
        .arg(routes.choices.ptr())
        .arg(routes.shared_weights.ptr());
    // SAFETY: the logits have these rows and columns, each expert has a scale, and the routes have
    // room for the rows.
    unsafe { launch.launch() }
}
