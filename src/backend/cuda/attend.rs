//! Attention, with its log diagonal.

use std::f32::consts::LOG2_E;

use super::heads::{HeadsView, Layout, instance};
use super::operand::Operand;
use super::runtime::{Buffer, Element, Ptr};
use super::{Batch, Cuda};
use crate::backend::{Attention, Heads, Memory};
use crate::error::Result;
use crate::plan::{Chunk, Dimensions};

/// The kernels' names, by head size and then by the number of parts.
const KERNELS: [[&str; 2]; 5] = [
    ["attend_32x1", "attend_32x2"],
    ["attend_64x1", "attend_64x2"],
    ["attend_128x1", "attend_128x2"],
    ["attend_256x1", "attend_256x2"],
    ["attend_512x1", "attend_512x2"],
];
const DIAGONAL_KERNELS: [&str; 4] =
    ["attend_diagonal_32", "attend_diagonal_64", "attend_diagonal_128", "attend_diagonal_256"];
const THREADS: usize = 128;
/// The number of (row, head) pairs in a tile.
pub(super) const PAIRS: usize = 64;
/// The widest head whose context one thread block computes whole. A wider one is cut into slices.
const WIDEST_WHOLE: usize = 256;

/// The shared memory of a thread block, as `Shape` in the kernel lays it out. It is at most
/// 97.5 KiB, which every supported chip offers.
fn shared_bytes(size: usize, parts: usize, has_values: bool) -> usize {
    let width = size * parts;
    let (queries, keys) =
        (if size > WIDEST_WHOLE { 0 } else { PAIRS }, (8192 / width).clamp(16, 64));
    (queries + keys + usize::from(has_values) * keys) * (width + 8) * size_of::<u16>()
}

pub(super) fn attend(
    cuda: &Cuda,
    batch: &Batch,
    chunk: &Chunk,
    attention: &Attention<Cuda>,
    store: &Heads<Cuda>,
    context: &mut Operand,
    log_diagonal: Option<&mut Buffer<f32>>,
) -> Result<()> {
    let Dimensions { heads, kv_heads, .. } = batch.dimensions;
    assert!(batch.tuning.attention_pairs <= PAIRS && attention.window > 0);
    let form = store.queries.form;
    let layout = Layout::new(batch, chunk, attention, form);
    let log_diagonal = match log_diagonal {
        Some(buffer) => cuda.reserve(buffer, batch.rows() * heads).map(|()| buffer.ptr())?,
        None => Ptr::null(),
    };
    // The kernels for one part write f16, whatever the operand's type.
    assert!(layout.parts == 2 || (context.element, context.parts) == (Element::F16, 1));
    let shape = [chunk.rows.len(), heads * attention.head_width];
    let slices =
        if layout.size > WIDEST_WHOLE { layout.size * layout.parts / WIDEST_WHOLE } else { 1 };
    let sinks = attention.sinks.as_ref().inspect(|sinks| assert!(heads <= sinks.capacity()));
    context.write_in_pieces(cuda, shape, form.value_scale(), |context| {
        let launch = (cuda.gpu.kernel(KERNELS[instance(layout.size)][layout.parts - 1]))
            .grid([chunk.tiles.len() * kv_heads, slices, 1])
            .block(THREADS)
            .shared(shared_bytes(layout.size, layout.parts, true))
            .arg(batch.ptr(batch.tiles).add(chunk.tiles.start))
            .arg(batch.ptr(batch.paths))
            .arg(layout.view(store))
            .arg(i32::try_from(attention.window).unwrap_or(i32::MAX))
            .arg(u32::from(batch.causal))
            .arg(attention.cap.map_or(0.0, |cap| cap * LOG2_E))
            .arg(sinks.map_or(Ptr::null(), Buffer::ptr))
            .arg(context)
            .arg(log_diagonal);
        // SAFETY: the chunk is the batch's, so its tiles keep to its rows and their paths to the
        // batch's slots. The heads, the context and the log diagonal have room for those.
        unsafe { launch.launch() }
    })
}

/// Computes only the log diagonal, from heads as [`HeadsView::without_values`] has them.
pub(super) fn diagonal(
    cuda: &Cuda,
    batch: &Batch,
    size: usize,
    window: usize,
    queries_and_keys: [&Buffer<f32>; 2],
    log_diagonal: &mut Buffer<f32>,
) -> Result<()> {
    let Dimensions { heads, kv_heads, .. } = batch.dimensions;
    assert!(batch.tuning.attention_pairs <= PAIRS && batch.causal && window > 0);
    cuda.reserve(log_diagonal, batch.rows() * heads)?;
    let launch = (cuda.gpu.kernel(DIAGONAL_KERNELS[instance(size)]))
        .grid([batch.tiles.len() * kv_heads, 1, 1])
        .block(THREADS)
        .shared(shared_bytes(size, 2, false))
        .arg(batch.ptr(batch.tiles))
        .arg(batch.ptr(batch.paths))
        .arg(HeadsView::without_values(batch, size, queries_and_keys))
        .arg(i32::try_from(window).unwrap_or(i32::MAX))
        .arg(log_diagonal.ptr());
    // SAFETY: the batch's tiles keep to its rows, and their paths to its slots. The heads and the
    // log diagonal have room for those.
    unsafe { launch.launch() }
}
