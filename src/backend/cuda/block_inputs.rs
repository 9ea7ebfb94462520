//! The inputs that some models make for each block.

use super::Cuda;
use super::operand::{Operand, Product, ROW_THREADS, WARP, row_threads};
use super::rms_norm::NormView;
use super::runtime::Ptr;
use crate::backend::{ALIGN, Gating, InputOperations, InputRows, Norm};
use crate::error::Result;

/// Gives the first of the rows, after checking that they are all there.
fn first_row(InputRows { values, width, pitch, rows }: &InputRows<Cuda>) -> Ptr<f32> {
    assert!(width.is_multiple_of(ALIGN) && pitch.is_multiple_of(*width));
    assert!(rows.end * pitch <= values.capacity());
    values.ptr().add(rows.start * pitch)
}

impl InputOperations for Cuda {
    fn add_inputs(
        &self,
        product: &Product,
        norm: &Norm<Self>,
        inputs: InputRows<Self>,
    ) -> Result<()> {
        let (rows, width, pitch) = (inputs.rows.len(), inputs.width, inputs.pitch);
        let launch = (self.gpu.kernel("add_inputs").grid([rows, pitch / width, 1]).block(WARP))
            .arg(product.view(rows, pitch))
            .arg(NormView::new(Some(norm), width))
            .arg(width as i32)
            .arg(first_row(&inputs));
        // SAFETY: the product and the inputs have these rows at this pitch.
        unsafe { launch.launch() }
    }

    fn gate_input(
        &self,
        gates: &Product,
        gating: Gating,
        inputs: InputRows<Self>,
        block: usize,
        output: &mut Operand,
    ) -> Result<()> {
        let (rows, width, pitch) = (inputs.rows.len(), inputs.width, inputs.pitch);
        assert!(block * width < pitch);
        let launch = (self.gpu.kernel("gate_input").grid([rows, 1, 1]).block(row_threads(width)))
            .shared(ROW_THREADS / WARP * size_of::<f32>())
            .arg(gates.view(rows, width))
            .arg(gating)
            .arg(first_row(&inputs).add(block * width))
            .arg(pitch as i32)
            .arg(output.resize(self, [rows, width], None)?);
        // SAFETY: the gates, the block's inputs and the output have these rows at this width.
        unsafe { launch.launch() }
    }
}
