//! The weighted sum of the experts' outputs and the shared MLP's.

use bytemuck::Zeroable;

use super::products::Outputs;
use crate::backend::cuda::Cuda;
use crate::backend::cuda::operand::{Product, ProductView, ROW_THREADS, WARP, row_threads};
use crate::backend::cuda::rms_norm::NormView;
use crate::backend::{Memory, Routes, SharedOutput};
use crate::error::Result;

pub(super) fn mix(
    cuda: &Cuda,
    routes: &Routes<Cuda>,
    outputs: &Outputs,
    shared: Option<SharedOutput<Cuda>>,
    sum: &mut Product,
) -> Result<()> {
    let (rows, width) = (routes.rows, outputs.width);
    assert!(rows * routes.active * width <= outputs.values.capacity());
    // The product is left empty if making room fails.
    let mut values = std::mem::take(sum).values;
    cuda.reserve(&mut values, rows * width * size_of::<f32>())?;
    *sum = Product { parts: 1, rows, width, values, ..Product::default() };

    let norms = shared.as_ref().and_then(|shared| shared.norms);
    let launch = (cuda.gpu.kernel("mix").grid([rows, 1, 1]).block(row_threads(width)))
        .shared(2 * ROW_THREADS / WARP * size_of::<f32>())
        .arg(routes.choices.ptr())
        .arg(routes.active as u32)
        .arg(outputs.values.ptr())
        .arg(width as i32)
        .arg(shared.map_or(ProductView::zeroed(), |shared| shared.product.view(rows, width)))
        .arg(routes.shared_weights.ptr())
        .arg(NormView::new(norms.map(|[of_shared, _]| of_shared), width))
        .arg(NormView::new(norms.map(|[_, of_experts]| of_experts), width))
        .arg(sum.values.ptr());
    // SAFETY: the routes, the outputs and the sum have these rows, and each view is null or was
    // made for their shape.
    unsafe { launch.launch() }
}
