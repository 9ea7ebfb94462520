//! What `kernels/triangles.cuh` is told, and the shared memory that its matrices take.

use bytemuck::{Pod, Zeroable};

use super::operand::WARP;
use super::runtime::{Buffer, Launch, Ptr};
use super::{Batch, Cuda};
use crate::backend::{Measures, ShortWave};
use crate::plan::short::ShortSpan;

/// A block has a thread for each row.
const MOST_ROWS: usize = 256;

/// It points into the batch and the buffers that it was made from, and is used up by one operation.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Wave {
    entries: Ptr<f64>,
    spans: Ptr<ShortSpan>,
    lines: Ptr<u32>,
    measures: Ptr<Measures>,
    entries_a_layer: u32,
    measures_a_layer: u32,
    layers: u32,
    matrices: u32,
}

impl Wave {
    /// Checks that the buffers hold every matrix's entries and measures.
    pub fn new(batch: &Batch, wave: &ShortWave<Cuda>, measures: &mut Buffer<Measures>) -> Self {
        let (short, layers, spans) = (&batch.short, &wave.layers, batch.spans.len());
        assert!(layers.len() * short.entries <= wave.entries.capacity());
        assert!(layers.end * spans <= measures.capacity() && short.longest <= MOST_ROWS);
        Self {
            entries: wave.entries.ptr(),
            spans: batch.ptr(short.spans),
            lines: batch.ptr(short.lines),
            measures: measures.ptr().add(layers.start * spans),
            entries_a_layer: short.entries as u32,
            measures_a_layer: spans as u32,
            layers: layers.len() as u32,
            matrices: (layers.len() * short.spans.len()) as u32,
        }
    }

    pub fn matrices(&self) -> usize {
        self.matrices as usize
    }

    /// A block for each matrix, with the wave as the first argument. It is sized by the batch's
    /// longest short span, so that many small matrices share a multiprocessor.
    pub fn kernel<'a>(self, cuda: &'a Cuda, batch: &Batch, name: &'static str) -> Launch<'a> {
        let rows = batch.short.longest;
        let launch = cuda.gpu.kernel(name).grid([self.matrices(), 1, 1]);
        launch.block(rows.next_multiple_of(WARP)).shared(shared_bytes(rows)).arg(self)
    }
}

/// The triangle, and three numbers for each thread and for each warp that there could be.
fn shared_bytes(rows: usize) -> usize {
    let vectors = 3 * (rows.next_multiple_of(WARP) + MOST_ROWS / WARP);
    (rows * (rows + 1) / 2 + vectors) * size_of::<f64>()
}

/// The most rows of a matrix that fits so many bytes of shared memory.
pub(super) fn longest_span(shared_limit: usize) -> usize {
    (0..=MOST_ROWS).rfind(|&rows| shared_bytes(rows) <= shared_limit).unwrap_or(0)
}
