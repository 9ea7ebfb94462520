//! Queries, keys and values between `rotate` and `attend`. `kernels/heads.cuh` has their layout.

use bytemuck::{Pod, Zeroable};
use half::bf16;

use super::runtime::{Buffer, Ptr};
use super::{Batch, Cuda};
use crate::backend::{Attention, Heads, Memory};
use crate::error::Result;
use crate::plan::{Chunk, Dimensions};

#[derive(Default)]
pub(crate) struct Keys {
    keys: Buffer<bf16>,
    values: Buffer<bf16>,
}

/// `Heads` in `kernels/heads.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct HeadsView {
    queries: Ptr<bf16>,
    keys: Ptr<bf16>,
    values: Ptr<bf16>,
    heads: i32,
    kv_heads: i32,
    head_width: i32,
    parts: i32,
    first_row: usize,
}

impl HeadsView {
    /// Of a batch that is one chunk. Each head is two parts of `size`, and there are no values.
    pub fn without_values(batch: &Batch, size: usize, [queries, keys]: [&Buffer<f32>; 2]) -> Self {
        let Dimensions { heads, kv_heads, .. } = batch.dimensions;
        assert!(batch.chunks.len() == 1 && batch.rows() * heads * size <= queries.capacity());
        assert!(batch.slot_count * kv_heads * size <= keys.capacity());
        Self {
            queries: queries.ptr().cast(),
            keys: keys.ptr().cast(),
            heads: heads as i32,
            kv_heads: kv_heads as i32,
            ..Self::zeroed()
        }
    }
}

/// The head width that the kernels work with: 32, 64, 128 or 256.
pub(super) fn head_size(head_width: usize) -> usize {
    assert!(head_width <= 256);
    head_width.next_power_of_two().max(32)
}

/// The place of a head size among the four, for a table of kernels.
pub(super) fn instance(size: usize) -> usize {
    (size / 32).ilog2() as usize
}

/// How one chunk's heads are stored.
pub(super) struct Layout {
    /// As [`head_size`].
    pub size: usize,
    pub parts: usize,
    dimensions: Dimensions,
    head_width: usize,
    first_row: usize,
    queries_len: usize,
    keys_len: usize,
}

impl Layout {
    pub fn new(cuda: &Cuda, batch: &Batch, chunk: &Chunk, attention: &Attention<Cuda>) -> Self {
        let (dimensions, head_width) = (batch.dimensions, attention.head_width);
        assert!(head_width > 0 && head_width.is_multiple_of(32));
        assert!(batch.chunks.iter().any(|it| it.rows == chunk.rows && it.tiles == chunk.tiles));
        let (size, parts) = (head_size(head_width), cuda.parts());
        Self {
            size,
            parts,
            dimensions,
            head_width,
            first_row: chunk.rows.start,
            queries_len: chunk.rows.len() * dimensions.heads * parts * size,
            keys_len: batch.slot_count * dimensions.kv_heads * parts * size,
        }
    }

    /// The keys have room for every slot, so only a batch's first chunk can make them grow.
    pub fn reserve(&self, cuda: &Cuda, heads: &mut Heads<Cuda>) -> Result<()> {
        cuda.reserve(&mut heads.queries, self.queries_len)?;
        cuda.reserve(&mut heads.keys.keys, self.keys_len)?;
        cuda.reserve(&mut heads.keys.values, self.keys_len)
    }

    pub fn view(&self, Heads { queries, keys: Keys { keys, values } }: &Heads<Cuda>) -> HeadsView {
        assert!(self.queries_len <= queries.capacity());
        assert!(self.keys_len <= keys.capacity().min(values.capacity()));
        HeadsView {
            queries: queries.ptr(),
            keys: keys.ptr(),
            values: values.ptr(),
            heads: self.dimensions.heads as i32,
            kv_heads: self.dimensions.kv_heads as i32,
            head_width: self.head_width as i32,
            parts: self.parts as i32,
            first_row: self.first_row,
        }
    }
}
