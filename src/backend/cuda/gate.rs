//! The gated activation.

use std::f64::consts::{FRAC_2_PI, LOG2_E};

use super::Cuda;
use super::operand::{Operand, Product, QUAD, row_threads};
use crate::checkpoint::Activation;
use crate::error::Result;

pub(super) fn gate(
    cuda: &Cuda,
    product: &Product,
    activation: Activation,
    unit_scale: Option<f32>,
    output: &mut Operand,
) -> Result<()> {
    // These are the coefficients of x and x³ inside the sigmoid. GELU's follow from
    // (1 + tanh y) / 2 = sigmoid(2 y).
    let coefficients = match activation {
        Activation::Silu => [1.0, 0.0],
        Activation::GeluTanh => [1.0, 0.044715].map(|it| it * 2.0 * FRAC_2_PI.sqrt()),
    };
    let [linear, cubic] = coefficients.map(|it| (it * LOG2_E) as f32);
    let (rows, units) = (product.rows, product.width / 2);
    output.write_in_pieces(cuda, [rows, units], unit_scale, |output| {
        let threads = row_threads(units);
        let launch = cuda.gpu.kernel("gate").grid([rows, units.div_ceil(QUAD * threads), 1]);
        let launch = launch.block(threads).arg(product.view(rows, 2 * units));
        // SAFETY: an operand's width is whole turns, and the product has two columns for each unit.
        unsafe { launch.arg(linear).arg(cubic).arg(output).launch() }
    })
}
