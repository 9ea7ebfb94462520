//! Queries, keys and values between `rotate` and `attend`. `kernels/heads.cuh` has their layout.

use std::f32::consts::{LOG2_E, SQRT_2};

use bytemuck::{Pod, Zeroable};

use super::runtime::{Buffer, Ptr};
use super::scaling::{fixed_scale, key_scale};
use super::{Batch, Cuda};
use crate::backend::{Attention, Heads, KeySharing, Magnitude, Memory};
use crate::error::Result;
use crate::limits;
use crate::plan::{Chunk, Dimensions};

#[derive(Default)]
pub(crate) struct Queries {
    values: Buffer<u16>,
    gates: Buffer<f32>,
    /// The form that the last `rotate` gave all three kinds of head.
    pub(super) form: Form,
}

/// How a block's heads are stored. It follows from the weights, so it is the same in every pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Form {
    /// A high and a low part of bf16, which has the range of f32.
    #[default]
    Split,
    /// Heads are f16, divided by these scales. The queries are multiplied by the keys' scale.
    Scaled { keys: f32, values: f32 },
}

/// This mirrors `Factors` in `kernels/rotate.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Factors {
    queries: f32,
    keys: f32,
    values: f32,
    growth_rate: f32,
    growth_period: u32,
}

impl Form {
    /// The form for a product whose queries, keys and values have these magnitudes, if known.
    pub fn choose(attention: &Attention<Cuda>, magnitudes: Option<[Magnitude; 3]>) -> Self {
        // The scales suit one block's queries, so keys that several blocks read stay split.
        let magnitudes = magnitudes.filter(|_| attention.sharing == KeySharing::None);
        let scaled = magnitudes.and_then(|[queries, keys, values]| {
            let normed =
                attention.head_norms.as_ref().map(|it| it.each_ref().map(|it| it.magnitude));
            // Turning a pair of entries can put all of its length into one.
            let turned = |it: Magnitude| it.bound * SQRT_2 * attention.amplitude.abs();
            let [queries, keys] = normed.unwrap_or([queries, keys]).map(turned);
            let growth = attention.query_growth.map_or(1.0, |it| it.at(limits::TOKENS));
            let keys =
                key_scale(queries * growth * Self::Split.factors(attention).queries.abs(), keys)?;
            let values = attention.value_norm.as_ref().map_or(values, |norm| norm.magnitude);
            Some(Self::Scaled { keys, values: fixed_scale(values)? })
        });
        scaled.unwrap_or(Self::Split)
    }

    /// Gives the factors that multiply the heads as they are stored. With these, the product of a
    /// stored query and a stored key is a logit in base 2.
    pub fn factors(self, attention: &Attention<Cuda>) -> Factors {
        let (keys, values) = match self {
            Self::Split => (1.0, 1.0),
            Self::Scaled { keys, values } => (keys, values),
        };
        let (growth_rate, growth_period) =
            attention.query_growth.map_or((0.0, 0), |it| (it.rate, it.period as u32));
        Factors {
            queries: attention.scale * LOG2_E * keys,
            keys: 1.0 / keys,
            values: 1.0 / values,
            growth_rate,
            growth_period,
        }
    }

    /// The scale of the values, which also serves any weighted mean of them.
    pub fn value_scale(self) -> Option<f32> {
        match self {
            Self::Split => None,
            Self::Scaled { values, .. } => Some(values),
        }
    }
}

#[derive(Default)]
pub(crate) struct Keys {
    keys: Buffer<u16>,
    values: Buffer<u16>,
}

/// This mirrors `Heads` in `kernels/heads.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct HeadsView {
    queries: Ptr<u16>,
    keys: Ptr<u16>,
    values: Ptr<u16>,
    gates: Ptr<f32>,
    heads: i32,
    kv_heads: i32,
    head_width: i32,
    parts: i32,
    groups: i32,
    padding: i32,
    first_row: usize,
}

impl HeadsView {
    /// Makes the view of a batch that is one chunk. Each head is two parts of `size`, and there are
    /// no values.
    pub fn without_values(batch: &Batch, size: usize, [queries, keys]: [&Buffer<f32>; 2]) -> Self {
        let Dimensions { heads, kv_heads, .. } = batch.dimensions;
        assert!(batch.chunks.len() == 1 && batch.rows() * heads * size <= queries.capacity());
        assert!(batch.slot_count * kv_heads * size <= keys.capacity());
        Self {
            queries: queries.ptr().cast(),
            keys: keys.ptr().cast(),
            heads: heads as i32,
            kv_heads: kv_heads as i32,
            groups: kv_heads as i32,
            ..Self::zeroed()
        }
    }
}

/// The head width that the kernels work with: 32, 64, 128, 256 or 512.
pub(super) fn head_size(head_width: usize) -> usize {
    assert!(head_width <= 512);
    head_width.next_power_of_two().max(32)
}

/// The place of a head size among those, for a table of kernels.
pub(super) fn instance(size: usize) -> usize {
    (size / 32).ilog2() as usize
}

/// How one chunk's heads are stored.
pub(super) struct Layout {
    /// The head width that the kernels work with, from [`head_size`].
    pub size: usize,
    pub parts: usize,
    dimensions: Dimensions,
    kv_heads: usize,
    head_width: usize,
    first_row: usize,
    queries_len: usize,
    gates_len: usize,
    keys_len: usize,
}

impl Layout {
    pub fn new(batch: &Batch, chunk: &Chunk, attention: &Attention<Cuda>, form: Form) -> Self {
        let (dimensions, head_width) = (batch.dimensions, attention.head_width);
        assert!(head_width > 0 && head_width.is_multiple_of(32));
        assert!(dimensions.kv_heads.is_multiple_of(attention.kv_heads));
        assert!(batch.chunks.iter().any(|it| it.rows == chunk.rows && it.tiles == chunk.tiles));
        let (size, parts) = (head_size(head_width), if form == Form::Split { 2 } else { 1 });
        Self {
            size,
            parts,
            dimensions,
            kv_heads: attention.kv_heads,
            head_width,
            first_row: chunk.rows.start,
            queries_len: chunk.rows.len() * dimensions.heads * parts * size,
            gates_len: usize::from(attention.is_gated)
                * chunk.rows.len()
                * dimensions.heads
                * head_width,
            keys_len: batch.slot_count * attention.kv_heads * parts * size,
        }
    }

    /// Makes room for the chunk's heads. The keys have room for every slot, so only a batch's first
    /// chunk can make them grow.
    pub fn reserve(&self, cuda: &Cuda, heads: &mut Heads<Cuda>) -> Result<()> {
        cuda.reserve(&mut heads.queries.values, self.queries_len)?;
        cuda.reserve(&mut heads.queries.gates, self.gates_len)?;
        for buffer in [&mut heads.keys.keys, &mut heads.keys.values] {
            if self.keys_len > buffer.capacity() {
                // Growing waits for the device, and the next batch may be a little larger again.
                buffer.refit(&cuda.gpu, self.keys_len + self.keys_len / 8)?;
            }
        }
        Ok(())
    }

    pub fn view(&self, Heads { queries, keys: Keys { keys, values } }: &Heads<Cuda>) -> HeadsView {
        let Queries { values: queries, gates, .. } = queries;
        assert!(self.queries_len <= queries.capacity() && self.gates_len <= gates.capacity());
        assert!(self.keys_len <= keys.capacity().min(values.capacity()));
        HeadsView {
            queries: queries.ptr(),
            keys: keys.ptr(),
            values: values.ptr(),
            heads: self.dimensions.heads as i32,
            gates: if self.gates_len > 0 { gates.ptr() } else { Ptr::null() },
            kv_heads: self.kv_heads as i32,
            groups: self.dimensions.kv_heads as i32,
            padding: 0,
            head_width: self.head_width as i32,
            parts: self.parts as i32,
            first_row: self.first_row,
        }
    }
}
