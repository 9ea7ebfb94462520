//! The experts' products. cuBLAS would need each expert's number of rows on the host, and cannot
//! read quantised weights, so these are kernels of our own.

use bytemuck::{Pod, Zeroable};

use super::sort::{ExpertTile, Sorted, sort};
use crate::backend::cuda::Cuda;
use crate::backend::cuda::operand::{Operand, OperandView, WARP};
use crate::backend::cuda::runtime::{Buffer, Element, Ptr};
use crate::backend::cuda::scaling::row_scale;
use crate::backend::cuda::stored::{Band, StoredMatrix};
use crate::backend::{ALIGN, ExpertMlps, Gating, Matrix, Memory, Routes};
use crate::checkpoint;
use crate::error::Result;
use crate::spec::Precision;

const WARPS: usize = 4;
/// The bands of outputs that a warp has.
const WARP_BANDS: usize = 2;

/// One of the two ways in which `kernels/expert_products.cu` shares out its work.
struct Tiling {
    rows: usize,
    /// The bands of outputs that a thread block has.
    bands: usize,
    /// The kernel and its bytes of shared memory beside the bands, in `fast` and in `exact`.
    kernels: [(&'static str, usize); 2],
}

const FEW_ROWS: Tiling = Tiling {
    rows: 16,
    bands: WARP_BANDS,
    kernels: [("experts_16x1", 8 << 10), ("experts_16x2", 8 << 10)],
};
const MANY_ROWS: Tiling = Tiling {
    rows: 64,
    bands: WARPS * WARP_BANDS,
    kernels: [("experts_64x1", 16 << 10), ("experts_64x2", 32 << 10)],
};

/// One projection of every expert, in the formats that they came in.
pub(crate) struct Weights {
    matrix: StoredMatrix,
    experts: usize,
    /// In `fast`, what each row is divided by on its way to f16.
    scales: Option<Buffer<f32>>,
    bias: Option<Buffer<f32>>,
}

/// This mirrors `ExpertWeights` in `kernels/expert_products.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct WeightsView {
    bands: Ptr<Band>,
    scales: Ptr<f32>,
    bias: Ptr<f32>,
    expert_bands: u32,
    units: u32,
}

/// This mirrors `ExpertRows` in `kernels/expert_products.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RowsView {
    tiles: Ptr<ExpertTile>,
    order: Ptr<u32>,
    output: Ptr<f32>,
    choices_in_row: u32,
    is_gated: u32,
}

#[derive(Default)]
pub(crate) struct Outputs {
    pub(super) width: usize,
    /// A row for each choice.
    pub(super) values: Buffer<f32>,
    sorted: Sorted,
    /// The gated units of each choice.
    units: Option<Operand>,
}

impl Weights {
    pub(super) fn new(
        cuda: &Cuda,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        experts: usize,
    ) -> Result<Self> {
        assert!(matrix.rows.is_multiple_of(experts * ALIGN));
        assert!(bias.is_none_or(|bias| bias.len() == matrix.rows));
        let matrix = StoredMatrix::new(cuda, matrix)?;
        let scales = match cuda.precision {
            Precision::Exact => None,
            Precision::Fast => {
                let sizes = matrix.measure(cuda, None)?.into_iter();
                Some(
                    cuda.array(&sizes.map(|row| row_scale(row.entries.bound)).collect::<Vec<_>>())?,
                )
            }
        };
        Ok(Self { matrix, experts, scales, bias: bias.map(|bias| cuda.array(bias)).transpose()? })
    }

    /// The number of outputs that one expert has.
    fn outputs(&self) -> usize {
        self.matrix.rows / self.experts
    }

    /// Multiplies each choice's row of the input by its expert's weights.
    ///
    /// # Safety
    /// The choices were sorted for this tiling, and name only these experts. The input has a row
    /// for every `choices_in_row` of them. The output has a row of [`Self::outputs`] for each, or
    /// with `gating` of half as many.
    unsafe fn multiply(
        &self,
        cuda: &Cuda,
        (sorted, tiling): (&Sorted, &Tiling),
        (input, choices_in_row): (&Operand, usize),
        gating: Option<Gating>,
        output: Ptr<f32>,
    ) -> Result<()> {
        let is_exact = self.scales.is_none();
        assert!(is_exact || (input.element, input.parts) == (Element::F16, 1));
        assert_eq!(input.width, self.matrix.columns);
        let mut view =
            OperandView::new((input.values.ptr(), input.element), input.width, &input.scales, 0);
        view.low = (input.parts - 1) * input.rows * input.width;

        let [scales, bias] =
            [&self.scales, &self.bias].map(|it| it.as_ref().map_or(Ptr::null(), Buffer::ptr));
        let bands = self.outputs() / ALIGN;
        let weights = WeightsView {
            bands: self.matrix.bands.ptr(),
            scales,
            bias,
            expert_bands: bands as u32,
            units: (input.width / ALIGN) as u32,
        };
        let rows = RowsView {
            tiles: sorted.tiles.ptr(),
            order: sorted.order.ptr(),
            output,
            choices_in_row: choices_in_row as u32,
            is_gated: gating.is_some().into(),
        };
        let (kernel, room) = tiling.kernels[usize::from(is_exact)];
        let shared_bytes = WARPS * WARP_BANDS * size_of::<Band>() + room;
        let launch =
            cuda.gpu.kernel(kernel).grid([bands.div_ceil(tiling.bands), sorted.tile_count, 1]);
        let launch =
            launch.block(WARPS * WARP).shared(shared_bytes).arg(view).arg(weights).arg(rows);
        // SAFETY: the caller's promise.
        unsafe { launch.arg(gating.unwrap_or(Gating::zeroed())).launch() }
    }
}

pub(super) fn run_experts(
    cuda: &Cuda,
    input: &Operand,
    routes: &Routes<Cuda>,
    ExpertMlps { gate_up, gating, down }: &ExpertMlps<Cuda>,
    Outputs { width, values, sorted, units }: &mut Outputs,
) -> Result<()> {
    assert_eq!(
        [input.rows, gate_up.experts, down.experts],
        [routes.rows, routes.experts, routes.experts]
    );
    let choices = routes.rows * routes.active;
    let tiling = if choices <= FEW_ROWS.rows * routes.experts { &FEW_ROWS } else { &MANY_ROWS };
    sort(cuda, routes, tiling.rows, sorted)?;

    // The kernel writes the units in f32. In `fast` each row then gets a scale, which needs no
    // bound.
    let units = units.get_or_insert_with(|| Operand::new(cuda, checkpoint::Element::F32));
    units.write_in_pieces(cuda, [choices, gate_up.outputs() / 2], None, |to| {
        assert_eq!(to.element, Element::F32 as u32);
        let input = (input, routes.active);
        // SAFETY: the routes are these rows' and these experts', and `to` has room for the units.
        unsafe { gate_up.multiply(cuda, (sorted, tiling), input, Some(*gating), to.values.cast()) }
    })?;

    *width = down.outputs();
    cuda.reserve(values, choices * *width)?;
    // SAFETY: the units and the outputs both have a row for each choice.
    unsafe { down.multiply(cuda, (sorted, tiling), (units, 1), None, values.ptr()) }
}
