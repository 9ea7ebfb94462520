//! What `kernels/triangles.cuh` is told, and the shared memory that its matrices take.

use bytemuck::{Pod, Zeroable};

use super::operand::WARP;
use super::runtime::{Buffer, Launch, Ptr};
use super::{Batch, Cuda};
use crate::backend::{Measures, ShortWave};
use crate::plan::short::ShortSpan;

/// The most rows of a matrix. A block has a thread for each row.
const MOST_ROWS: usize = 256;
const SMALLEST_CLASS: u32 = 64;

/// This mirrors `Wave` in `kernels/triangles.cuh`. It points into the batch and the buffers that it
/// was made from, and is used up by one operation.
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

/// The matrices of one range of sizes, which run in one launch. Its longest span sizes every thread
/// block, so a few long spans must not share a launch with many short ones.
pub(super) struct Class {
    pub wave: Wave,
    pub rows: usize,
}

impl Class {
    /// Checks that the buffers hold every matrix's entries and measures.
    pub fn all<'a>(
        batch: &'a Batch,
        wave: &'a ShortWave<Cuda>,
        measures: &'a mut Buffer<Measures>,
    ) -> impl Iterator<Item = Self> + 'a {
        let (short, layers, spans) = (&batch.short, &wave.layers, batch.spans.len());
        assert!(layers.len() * short.entries <= wave.entries.capacity());
        assert!(layers.end * spans <= measures.capacity() && short.longest <= MOST_ROWS);
        let class = |span: &ShortSpan| span.lines.len.max(SMALLEST_CLASS).next_power_of_two();
        let mut first = 0;
        batch[short.spans].chunk_by(move |a, b| class(a) == class(b)).map(move |members| {
            let wave = Wave {
                entries: wave.entries.ptr(),
                spans: batch.ptr(short.spans).add(first),
                lines: batch.ptr(short.lines),
                measures: measures.ptr().add(layers.start * spans),
                entries_a_layer: short.entries as u32,
                measures_a_layer: spans as u32,
                layers: layers.len() as u32,
                matrices: (layers.len() * members.len()) as u32,
            };
            first += members.len();
            Self { wave, rows: members[0].lines.len as usize }
        })
    }

    pub fn matrices(&self) -> usize {
        self.wave.matrices as usize
    }

    /// Starts a launch with a thread block for each matrix, and the wave as the first argument.
    pub fn kernel<'a>(&self, cuda: &'a Cuda, name: &'static str) -> Launch<'a> {
        let launch = cuda.gpu.kernel(name).grid([self.matrices(), 1, 1]);
        launch
            .block(self.rows.next_multiple_of(WARP))
            .shared(shared_bytes(self.rows))
            .arg(self.wave)
    }
}

/// The shared memory for the triangle, and for three numbers for each thread and each warp that
/// there could be.
fn shared_bytes(rows: usize) -> usize {
    let vectors = 3 * (rows.next_multiple_of(WARP) + MOST_ROWS / WARP);
    (rows * (rows + 1) / 2 + vectors) * size_of::<f64>()
}

/// The most rows of a matrix that fits so many bytes of shared memory.
pub(super) fn longest_span(shared_limit: usize) -> usize {
    (0..=MOST_ROWS).rfind(|&rows| shared_bytes(rows) <= shared_limit).unwrap_or(0)
}
