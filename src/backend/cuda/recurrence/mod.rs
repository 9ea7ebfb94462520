//! The operations of a gated DeltaNet. Each launches the kernel that has its name.

use bytemuck::{Pod, Zeroable};

use super::operand::{Operand, Product, ProductView, QUAD, ROW_THREADS, WARP, row_threads};
use super::rms_norm::NormView;
use super::runtime::{Buffer, Ptr};
use super::{Batch, Cuda};
use crate::backend::{
    ALIGN, DeltaRule, DeltaShape, LENGTH_EPSILON, Memory, Recurrence, SavedStates, TAPS,
};
use crate::error::Result;
use crate::plan::{Chunk, Segments};

/// The heads that a block of `convolve` takes, a warp for each.
const HEADS_A_BLOCK: usize = 4;
/// The threads of `recur` for each column of its slice.
const THREADS_A_COLUMN: usize = 4;
/// The shared memory of `recur`: two tiles of eight rows, as that kernel lays them out.
const TILES_BYTES: usize = 2 * 8 * (2 * 128 + QUAD + 32) * size_of::<f32>();

/// This mirrors `Shape` in `kernels/recurrence.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ShapeView {
    key_heads: i32,
    key_pitch: i32,
    value_heads: i32,
    value_pitch: i32,
    channels: i32,
    input_pitch: i32,
    strengths: i32,
    decays: i32,
}

impl ShapeView {
    fn new(shape: DeltaShape) -> Self {
        assert!(shape.key_pitch.max(shape.value_pitch) <= WARP * QUAD);
        let [_, strengths, decays] = shape.gate_columns();
        Self {
            key_heads: shape.key_heads as i32,
            key_pitch: shape.key_pitch as i32,
            value_heads: shape.value_heads as i32,
            value_pitch: shape.value_pitch as i32,
            channels: shape.channels() as i32,
            input_pitch: shape.input_pitch() as i32,
            strengths: strengths.start as i32,
            decays: decays.start as i32,
        }
    }
}

/// This mirrors `States` in `kernels/recurrence.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StatesView {
    lasting: Ptr<f32>,
    passing: Ptr<f32>,
    lasting_count: u32,
    matrices_len: u32,
    len: usize,
}

impl StatesView {
    fn new(states: &SavedStates<Cuda>, segments: &Segments, shape: DeltaShape) -> Self {
        let (SavedStates { lasting, passing }, len) = (states, shape.state_len());
        assert!(segments.lasting * len <= lasting.capacity());
        assert!(segments.passing * len <= passing.capacity());
        Self {
            lasting: lasting.ptr(),
            passing: passing.ptr(),
            lasting_count: segments.lasting as u32,
            matrices_len: shape.matrices_len() as u32,
            len,
        }
    }
}

fn product_view(product: &Product, rows: usize, shape: DeltaShape) -> ProductView {
    let [.., last] = shape.gate_columns();
    product.view(rows, last.end)
}

impl Recurrence for Cuda {
    fn convolve(
        &self,
        batch: &Batch,
        chunk: &Chunk,
        rule: &DeltaRule<Self>,
        product: &Product,
        states: &mut SavedStates<Self>,
        inputs: &mut Buffer<f32>,
    ) -> Result<()> {
        let (segments, shape, rows) = (batch.segments(), rule.shape, chunk.rows.len());
        // Only a batch's first chunk can make the states grow.
        if segments.lasting * shape.state_len() > states.lasting.capacity() {
            states.lasting.refit(&self.gpu, segments.lasting * shape.state_len())?;
        }
        self.reserve(states.passing, segments.passing * shape.state_len())?;
        self.reserve(inputs, rows * shape.input_pitch())?;
        assert!(TAPS * shape.channels() <= rule.taps.capacity());
        assert!(2 * shape.value_heads <= rule.decays.capacity());
        let heads = 2 * shape.key_heads + shape.value_heads;
        let launch = (self.gpu.kernel("convolve"))
            .grid([rows, heads.div_ceil(HEADS_A_BLOCK), 1])
            .block(HEADS_A_BLOCK * WARP)
            .arg(product_view(product, rows, shape))
            .arg(batch.ptr(segments.before).add(chunk.rows.start))
            .arg(ShapeView::new(shape))
            .arg(StatesView::new(states, segments, shape))
            .arg(rule.taps.ptr())
            .arg(rule.query_length)
            .arg(LENGTH_EPSILON)
            .arg(rule.decays.ptr())
            .arg(inputs.ptr());
        // SAFETY: the chunk is the batch's, so what comes before its rows is one of them or one of
        // the batch's states. Each buffer has been checked against the shape.
        unsafe { launch.launch() }
    }

    fn recur(
        &self,
        batch: &Batch,
        chunk: &Chunk,
        rule: &DeltaRule<Self>,
        product: &Product,
        inputs: &Buffer<f32>,
        states: &mut SavedStates<Self>,
        outputs: &mut Buffer<f32>,
    ) -> Result<()> {
        let (segments, shape, rows) = (batch.segments(), rule.shape, chunk.rows.len());
        assert!(rows * shape.input_pitch() <= inputs.capacity());
        self.reserve(outputs, rows * shape.values())?;
        let slice = if shape.value_pitch.is_multiple_of(2 * ALIGN) { 2 * ALIGN } else { ALIGN };
        segments.waves(chunk).iter().try_for_each(|wave| {
            let launch = (self.gpu.kernel("recur"))
                .grid([shape.value_pitch / slice, shape.value_heads, wave.len()])
                .block(slice * THREADS_A_COLUMN)
                .shared(TILES_BYTES)
                .arg(batch.ptr(segments.list).add(wave.start))
                .arg(ShapeView::new(shape))
                .arg(StatesView::new(states, segments, shape))
                .arg(inputs.ptr())
                .arg(product_view(product, rows, shape))
                .arg(outputs.ptr());
            // SAFETY: the wave's segments keep to the chunk's rows and to the batch's states, and
            // each buffer has room for those.
            unsafe { launch.launch() }
        })
    }

    fn gated_norm(
        &self,
        DeltaRule { shape, norm, .. }: &DeltaRule<Self>,
        product: &Product,
        outputs: &Buffer<f32>,
        gated: &mut Operand,
    ) -> Result<()> {
        let (rows, width) = (product.rows, shape.values());
        assert!(rows * width <= outputs.capacity());
        let launch = (self.gpu.kernel("gated_norm").grid([rows, 1, 1]).block(row_threads(width)))
            .shared((ROW_THREADS / WARP + shape.value_heads) * size_of::<f32>())
            .arg(outputs.ptr())
            .arg(product_view(product, rows, *shape))
            .arg(ShapeView::new(*shape))
            .arg(NormView::new(Some(norm), shape.value_pitch))
            .arg(gated.resize(self, [rows, width], None)?);
        // SAFETY: the outputs have these rows, and each view was made for their shape.
        unsafe { launch.launch() }
    }
}
