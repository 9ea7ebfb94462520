//! The gated activation.

use super::Cuda;
use super::operand::{Operand, Product, QUAD, row_threads};
use crate::backend::Gating;
use crate::checkpoint::Activation;
use crate::error::Result;

pub(super) fn gate(
    cuda: &Cuda,
    product: &Product,
    activation: Activation,
    unit_scale: Option<f32>,
    output: &mut Operand,
) -> Result<()> {
    let (rows, units) = (product.rows, product.width / 2);
    output.write_in_pieces(cuda, [rows, units], unit_scale, |output| {
        let threads = row_threads(units);
        let launch = cuda.gpu.kernel("gate").grid([rows, units.div_ceil(QUAD * threads), 1]);
        let launch = launch.block(threads).arg(product.view(rows, 2 * units));
        // SAFETY: an operand's width is whole turns, and the product has two columns for each unit.
        unsafe { launch.arg(Gating::from(activation)).arg(output).launch() }
    })
}
