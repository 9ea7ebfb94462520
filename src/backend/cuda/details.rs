//! Values for each token, and the eigenvalues themselves.

use bytemuck::{Pod, Zeroable};

use super::operand::WARP;
use super::runtime::{Buffer, Launch, Ptr};
use super::{Batch, Cuda};
use crate::backend::{Detailing, Memory, ShortWave};
use crate::error::Result;
use crate::plan::DetailedSpan;

const WARPS: usize = 16;
const THREADS: usize = WARPS * WARP;

/// This mirrors `Wave` in `kernels/details.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wave {
    entries: Ptr<f64>,
    spans: Ptr<DetailedSpan>,
    lines: Ptr<u32>,
    scratch: Ptr<f64>,
    values: Ptr<f64>,
    entries_a_layer: usize,
    scratch_a_layer: usize,
    values_a_layer: usize,
    layers: usize,
}

impl Cuda {
    /// Starts a launch with a thread block for each matrix, and the wave as the first argument. It
    /// checks the buffers.
    fn each_matrix(
        &self,
        name: &'static str,
        batch: &Batch,
        wave: &ShortWave<Self>,
        scratch: &mut Buffer<f64>,
        to: &Buffer<f64>,
    ) -> Result<Launch<'_>> {
        let (details, layers, rows) = (&batch.details, wave.layers.len(), batch.details.rows.len());
        assert!(layers * details.short.entries <= wave.entries.capacity());
        assert!(wave.layers.end * rows <= to.capacity());
        self.reserve(scratch, layers * details.squares)?;
        let wave = Wave {
            entries: wave.entries.ptr(),
            spans: batch.ptr(details.spans),
            lines: batch.ptr(details.short.lines),
            scratch: scratch.ptr(),
            values: to.ptr().add(wave.layers.start * rows),
            entries_a_layer: details.short.entries,
            scratch_a_layer: details.squares,
            values_a_layer: rows,
            layers,
        };
        Ok(self
            .gpu
            .kernel(name)
            .grid([layers * details.spans.len(), 1, 1])
            .block(THREADS)
            .arg(wave))
    }
}

impl Detailing for Cuda {
    fn token_attention(
        &self,
        batch: &Batch,
        layer: usize,
        log_diagonal: &Buffer<f32>,
        to: &mut Buffer<f64>,
    ) -> Result<()> {
        let (rows, heads) = (batch.details.rows.len(), batch.dimensions.heads);
        assert!(batch.rows() * heads <= log_diagonal.capacity());
        assert!((layer + 1) * rows <= to.capacity());
        let launch = self.gpu.kernel("token_attention").grid([rows.div_ceil(THREADS), 1, 1]);
        let launch = (launch.block(THREADS).arg(batch.ptr(batch.details.rows)))
            .arg(log_diagonal.ptr())
            .arg(rows as u32)
            .arg(heads as u32)
            .arg(to.ptr().add(layer * rows));
        // SAFETY: the list has the plan's rows, and both buffers are long enough.
        unsafe { launch.launch() }
    }

    fn token_pivots(
        &self,
        batch: &Batch,
        wave: &ShortWave<Self>,
        scratch: &mut Buffer<f64>,
        to: &mut Buffer<f64>,
    ) -> Result<()> {
        let launch = (self.each_matrix("token_pivots", batch, wave, scratch, to)?)
            .shared(WARPS * size_of::<f64>())
            .arg(batch.pivots().min(batch.details.short.longest) as i32)
            .arg(batch.wanted.ridge);
        // SAFETY: the buffers hold every matrix's entries, copy and values.
        unsafe { launch.launch() }
    }

    fn spectrum(
        &self,
        batch: &Batch,
        wave: &ShortWave<Self>,
        scratch: &mut Buffer<f64>,
        to: &mut Buffer<f64>,
    ) -> Result<()> {
        let launch = (self.each_matrix("spectrum", batch, wave, scratch, to)?)
            .shared((WARPS + 2 * batch.details.short.longest) * size_of::<f64>())
            .arg(batch.dimensions.width as i32);
        // SAFETY: as above, and shared memory holds two vectors of the longest span.
        unsafe { launch.launch() }
    }
}
