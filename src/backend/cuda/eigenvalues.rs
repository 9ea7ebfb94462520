//! `matrix_entropy` of short spans: `householder` for each matrix, then `eigenvalues` for all.

use super::Cuda;
use super::operand::WARP;
use super::runtime::Buffer;
use super::triangles::Class;
use crate::backend::Memory;
use crate::error::Result;

pub(super) fn run(cuda: &Cuda, class: Class, tridiagonals: &mut Buffer<[f64; 2]>) -> Result<()> {
    let (rows, matrices) = (class.rows, class.matrices());
    cuda.reserve(tridiagonals, rows * matrices)?;
    let launch = class.kernel(cuda, "householder").arg(tridiagonals.ptr());
    // SAFETY: the class has checked its buffers and sized the block, and the output has room.
    unsafe { launch.launch() }?;

    let launch = (cuda.gpu.kernel("eigenvalues").grid([matrices.div_ceil(WARP), 1, 1]).block(WARP))
        .shared(rows * WARP * size_of::<[f64; 2]>())
        .arg(class.wave)
        .arg(tridiagonals.ptr());
    // SAFETY: as above, and shared memory holds the longest span's rows for each lane.
    unsafe { launch.launch() }
}
