//! The operations of a transformer block, and the layouts that they agree on.
//!
//! Every width here is padded with zeros, to a multiple of [`ALIGN`]. A head is two rotary halves,
//! each padded by itself. Operands, products and queries hold one chunk's rows, counted from its
//! first; the residual and the log diagonal hold the whole batch's, and the keys every slot.

use std::ops::Range;
use std::sync::Arc;

use super::{Magnitude, Matrix, Memory, Prediction};
use crate::checkpoint::{Activation, Element, QueryGrowth};
use crate::error::Result;
use crate::plan::Chunk;

pub(crate) const ALIGN: usize = 16;

/// An RMS norm, which computes `x * weights / sqrt(Σ x² / width + epsilon)`.
pub(crate) struct Norm<B: Memory> {
    /// The weights, padded with zeros as x is.
    pub weights: B::Array<f32>,
    /// The width of x, without its padding.
    pub width: f32,
    pub epsilon: f32,
    /// The magnitude of its results.
    pub magnitude: Magnitude,
}

impl<B: Memory> Norm<B> {
    pub fn new(backend: &B, weights: &[f32], width: usize, epsilon: f32) -> Result<Self> {
        // Before the weights, a row's entries are about 1, and its length is at most √width.
        let root = (width as f32).sqrt();
        let entry = |weight: &f32| Magnitude { bound: weight.abs() * root, typical: weight.abs() };
        let magnitude = Magnitude::of_all(weights.iter().map(entry));
        Ok(Self { weights: backend.array(weights)?, width: width as f32, epsilon, magnitude })
    }

    /// Makes the norm that leaves rows of this pitch as they are, for a part that reads the residual
    /// itself. With an infinite width, the root is that of epsilon alone.
    pub fn identity(backend: &B, pitch: usize) -> Result<Self> {
        let (weights, magnitude) =
            (backend.array(&vec![1.0; pitch])?, Magnitude { bound: f32::INFINITY, typical: 1.0 });
        Ok(Self { weights, width: f32::INFINITY, epsilon: 1.0, magnitude })
    }
}

/// What a weight's products are for. A norm bounds the rows that it makes, and with them their
/// products, which lets a backend keep those in 16 bits.
pub(crate) enum Purpose<'a, B: Memory> {
    /// The input can be any operand, and the product is as accurate as f32.
    General,
    /// The input comes from this norm, and the product goes to [`Transformer::rotate`]. It has so many
    /// columns of queries, then of keys, and the rest are values and gates.
    Heads { norm: &'a Norm<B>, queries: usize, keys: usize },
    /// The input comes from this norm, and the weight is one for [`Transformer::gate`].
    Gate {
        norm: &'a Norm<B>,
        /// Whether a norm follows the product of the gated units, so that they matter in a row
        /// however small they are there.
        is_normalized_later: bool,
    },
}

/// The residual stream: row i is `values[i * pitch..][..pitch]`.
pub(crate) struct Residual<'a, B: Memory> {
    pub values: &'a mut B::Array<f32>,
    pub pitch: usize,
    /// The rows to work on.
    pub rows: Range<usize>,
}

/// A product that joins the residual stream, which becomes
/// `(residual + norm(product) * scale) * sum_scale`.
pub(crate) struct Update<'a, B: Transformer> {
    pub product: &'a B::Product,
    pub norm: Option<&'a Norm<B>>,
    pub scale: f32,
    pub sum_scale: f32,
}

#[cfg(any(test, feature = "cli"))]
impl<'a, B: Transformer> Update<'a, B> {
    pub fn plain(product: &'a B::Product) -> Self {
        Self { product, norm: None, scale: 1.0, sum_scale: 1.0 }
    }
}

/// Which blocks attend to a store of keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySharing {
    None,
    /// Later blocks read this block's.
    Lends,
    /// This block reads an earlier one's, and its product has no keys and values.
    Borrows,
}

/// One block's attention. A product row holds its query heads, key heads, value heads and gates in
/// turn.
pub(crate) struct Attention<B: Memory> {
    /// The number of key heads, which divides the plan's. The plan has the number of query heads.
    pub kv_heads: usize,
    /// The width of a head with its padding: a multiple of 32, and at most 512.
    pub head_width: usize,
    /// For each of the plan's positions, `head_width / 2` cosines and then as many sines. Entries i
    /// and `i + head_width / 2` of a head turn together.
    pub rope_table: Arc<B::Array<f32>>,
    /// The largest factor that cosines and sines have been multiplied by.
    pub amplitude: f32,
    /// The norms of the query heads and of the key heads, which come before the rotary embedding.
    pub head_norms: Option<[Norm<B>; 2]>,
    /// Whether those take all of a row's heads as one vector, and have weights for each head.
    pub norms_span_heads: bool,
    /// The norm of each value head.
    pub value_norm: Option<Norm<B>>,
    /// The factor that multiplies the logits.
    pub scale: f32,
    pub query_growth: Option<QueryGrowth>,
    /// With a cap c, a logit x becomes c tanh(x / c).
    pub cap: Option<f32>,
    /// For each query head, a logit that takes part in the softmax and has no value.
    pub sinks: Option<B::Array<f32>>,
    /// Whether the product has a gate for each entry of the context, which is multiplied by that
    /// gate's sigmoid.
    pub is_gated: bool,
    pub sharing: KeySharing,
    /// The number of positions that a token attends to, its own included.
    pub window: usize,
}

impl<B: Memory> Attention<B> {
    /// Makes attention with nothing but its rotary embedding and its window.
    pub fn plain(
        kv_heads: usize,
        head_width: usize,
        rope_table: Arc<B::Array<f32>>,
        window: usize,
    ) -> Self {
        Self {
            kv_heads,
            head_width,
            rope_table,
            amplitude: 1.0,
            head_norms: None,
            norms_span_heads: false,
            value_norm: None,
            scale: 1.0,
            query_growth: None,
            cap: None,
            sinks: None,
            is_gated: false,
            sharing: KeySharing::None,
            window,
        }
    }

    /// The number of key heads in a product row.
    pub fn new_keys(&self) -> usize {
        if self.sharing == KeySharing::Borrows { 0 } else { self.kv_heads }
    }

    /// The number of columns of the product, for so many query heads.
    pub fn product_width(&self, heads: usize) -> usize {
        ((1 + usize::from(self.is_gated)) * heads + 2 * self.new_keys()) * self.head_width
    }
}

pub(crate) trait Transformer: Memory {
    /// The embedding, in the checkpoint's element type.
    type Table: Send + Sync;
    type Weight: Send + Sync;
    /// The input of a weight product, in the form that the element type and the precision ask for.
    type Operand: Send;
    /// The output of a weight product, with its bias, as accurate as its [`Purpose`] asks.
    type Product: Default + Send;
    type Queries: Default + Send;
    /// One block's KV cache: keys and values, by slot.
    type Keys: Default + Send;

    /// Gives a handle on the same device and queue, in
    /// [`Precision::Exact`](crate::Precision::Exact).
    fn exact(&self) -> Self;

    /// Loads an embedding table, which has a row for each token.
    fn table(&self, matrix: &Matrix) -> Result<Self::Table>;

    /// Loads a weight matrix, which has a row for each output, and perhaps a bias for each.
    fn weight(
        &self,
        matrix: &Matrix,
        bias: Option<&[f32]>,
        purpose: Purpose<Self>,
    ) -> Result<Self::Weight>;

    /// Makes an empty operand for weights of this element type.
    fn operand(&self, element: Element) -> Self::Operand;

    /// Fills all rows of the residual with their tokens' embeddings, times `scale`. A token that
    /// is [`PREDICTED`](crate::plan::PREDICTED) is looked up in `last`.
    fn embed(
        &self,
        batch: &Self::Batch,
        last: &Self::Array<Prediction>,
        table: &Self::Table,
        scale: f32,
        residual: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// Adds `update` to the residual, then normalises the sum into `output`.
    fn rms_norm(
        &self,
        residual: Residual<Self>,
        update: Option<Update<Self>>,
        output: Option<(&Norm<Self>, &mut Self::Operand)>,
    ) -> Result<()>;

    fn linear(
        &self,
        input: &Self::Operand,
        weight: &Self::Weight,
        product: &mut Self::Product,
    ) -> Result<()>;

    /// Adds the product straight to the residual, if the backend can do that with these factors,
    /// and says whether it did. Otherwise it does nothing.
    fn accumulate(&self, _: &Self::Operand, _: &Self::Weight, _: Residual<Self>) -> Result<bool> {
        Ok(false)
    }

    /// Writes `activation(gate) * up`, where the weight's rows are [`ALIGN`] of the gate and
    /// [`ALIGN`] of the up projection in turn. A backend may use `scratch` for the product.
    fn gate(
        &self,
        input: &Self::Operand,
        weight: &Self::Weight,
        activation: Activation,
        scratch: &mut Self::Product,
        output: &mut Self::Operand,
    ) -> Result<()>;

    /// Applies the rotary embedding to a chunk's queries and keys, and stores its keys and values.
    /// The other slots keep theirs, also if the plan has more slots than the last.
    fn rotate(
        &self,
        batch: &Self::Batch,
        chunk: &Chunk,
        attention: &Attention<Self>,
        qkv: &Self::Product,
        heads: &mut Heads<Self>,
    ) -> Result<()>;

    /// Attends along each row's path. A key or value that is not finite spoils only the rows that
    /// attend to it. `log_diagonal[row][head]` gets log A[j, j].
    fn attend(
        &self,
        batch: &Self::Batch,
        chunk: &Chunk,
        attention: &Attention<Self>,
        heads: &Heads<Self>,
        context: &mut Self::Operand,
        log_diagonal: Option<&mut Self::Array<f32>>,
    ) -> Result<()>;
}

/// What `rotate` leaves for `attend`.
pub(crate) struct Heads<B: Transformer> {
    pub queries: B::Queries,
    pub keys: B::Keys,
}

impl<B: Transformer> Default for Heads<B> {
    fn default() -> Self {
        Self { queries: Default::default(), keys: Default::default() }
    }
}
