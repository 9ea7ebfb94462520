//! The rotary embedding, and the store of keys and values.

use super::heads::{Form, Layout, instance};
use super::operand::{Product, QUAD};
use super::rms_norm::NormView;
use super::{Batch, Cuda};
use crate::backend::{Attention, Heads};
use crate::error::Result;
use crate::plan::{Chunk, Dimensions};

const KERNELS: [&str; 4] = ["rotate_32", "rotate_64", "rotate_128", "rotate_256"];
const THREADS: usize = 128;

pub(super) fn rotate(
    cuda: &Cuda,
    batch: &Batch,
    chunk: &Chunk,
    attention: &Attention<Cuda>,
    qkv: &Product,
    store: &mut Heads<Cuda>,
) -> Result<()> {
    let Dimensions { heads, kv_heads, .. } = batch.dimensions;
    let Attention { head_width, ref rope_table, ref head_norms, .. } = *attention;
    let last = batch[batch.positions][chunk.rows.clone()].iter().copied().fold(0, u32::max);
    assert!((last as usize + 1) * head_width <= rope_table.capacity());
    let form = Form::choose(attention, qkv.heads);
    store.queries.form = form;
    let layout = Layout::new(batch, chunk, attention, form);
    layout.reserve(cuda, store)?;

    let norm = |at: usize| NormView::new(head_norms.as_ref().map(|norms| &norms[at]), head_width);
    let (rows, lanes) = (chunk.rows.len(), (heads + kv_heads) * layout.size / (2 * QUAD));
    let launch = (cuda.gpu.kernel(KERNELS[instance(layout.size)]))
        .grid([rows, lanes.div_ceil(THREADS), 1])
        .block(THREADS)
        .arg(qkv.view(rows, (heads + 2 * kv_heads) * head_width))
        .arg(batch.ptr(batch.positions))
        .arg(batch.ptr(batch.slots))
        .arg(rope_table.ptr())
        .arg(norm(0))
        .arg(norm(1))
        .arg(form.factors(attention))
        .arg(layout.view(store));
    // SAFETY: the table has every position, the store has every slot, and each view was made for
    // this chunk's shape.
    unsafe { launch.launch() }
}
