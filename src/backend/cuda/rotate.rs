//! The rotary embedding, and the store of keys and values.

use bytemuck::{Pod, Zeroable};

use super::heads::{Form, Layout, instance};
use super::operand::{Product, QUAD, WARP};
use super::rms_norm::NormView;
use super::{Batch, Cuda};
use crate::backend::{Attention, Heads};
use crate::error::Result;
use crate::plan::Chunk;

const KERNELS: [&str; 5] = ["rotate_32", "rotate_64", "rotate_128", "rotate_256", "rotate_512"];
const THREADS: usize = 128;

/// This mirrors `Norms` in `kernels/rotate.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Norms {
    queries: NormView,
    keys: NormView,
    values: NormView,
    span_heads: u32,
    padding: u32,
}

pub(super) fn rotate(
    cuda: &Cuda,
    batch: &Batch,
    chunk: &Chunk,
    attention: &Attention<Cuda>,
    qkv: &Product,
    store: &mut Heads<Cuda>,
) -> Result<()> {
    let (heads, new_keys) = (batch.dimensions.heads, attention.new_keys());
    let Attention { head_width, ref rope_table, ref head_norms, .. } = *attention;
    let last = batch[batch.positions][chunk.rows.clone()].iter().copied().fold(0, u32::max);
    assert!((last as usize + 1) * head_width <= rope_table.capacity());
    let form = Form::choose(attention, qkv.heads);
    store.queries.form = form;
    let layout = Layout::new(batch, chunk, attention, form);
    layout.reserve(cuda, store)?;

    let norm = |at: usize, heads: usize| {
        let pitch = if attention.norms_span_heads { heads * head_width } else { head_width };
        NormView::new(head_norms.as_ref().map(|norms| &norms[at]), pitch)
    };
    let rows = chunk.rows.len();
    let lanes = (heads + new_keys) * WARP.min(layout.size / (2 * QUAD));
    let launch = (cuda.gpu.kernel(KERNELS[instance(layout.size)]))
        .grid([rows, lanes.div_ceil(THREADS), 1])
        .block(THREADS)
        .shared(2 * THREADS / WARP * size_of::<f32>())
        .arg(qkv.view(rows, attention.product_width(heads)))
        .arg(new_keys as i32)
        .arg(batch.ptr(batch.positions))
        .arg(batch.ptr(batch.slots))
        .arg(rope_table.ptr())
        .arg(Norms {
            queries: norm(0, heads),
            keys: norm(1, new_keys),
            values: NormView::new(attention.value_norm.as_ref(), head_width),
            span_heads: attention.norms_span_heads.into(),
            padding: 0,
        })
        .arg(form.factors(attention))
        .arg(layout.view(store));
    // SAFETY: the table has every position, the store has every slot, and each view was made for
    // this chunk's shape.
    unsafe { launch.launch() }
}
