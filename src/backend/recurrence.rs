//! The operations of a gated DeltaNet, and the layouts that they agree on.
//!
//! Each value head has a state S, a matrix with a row for each entry of a key. For each token, in
//! turn, with its query q, key k and value v:
//!
//! ```text
//! S ← decay · S
//! S ← S + k (strength · (v − Sᵀk))ᵀ
//! output = Sᵀq
//! ```
//!
//! All of this is f32 in either precision.

use std::ops::Range;

use super::{ALIGN, Memory, Norm, Transformer};
use crate::checkpoint::DeltaKind;
use crate::error::Result;
use crate::plan::Chunk;

/// The number of positions that the convolution reads. A shorter one has weights of zero.
pub(crate) const TAPS: usize = 4;
/// What is added to the squared length of a query or a key before it is divided by that length.
pub(crate) const LENGTH_EPSILON: f32 = 1e-6;

/// The sizes of the heads, each padded to [`ALIGN`] and at most 128.
///
/// A row of the mixer's product has the query heads, the key heads and the value heads, which are
/// the convolution's *channels*. The gates of the outputs follow, and then a logit of each value
/// head's strength and one of its decay.
#[derive(Clone, Copy)]
pub(crate) struct DeltaShape {
    pub key_heads: usize,
    pub key_pitch: usize,
    pub value_heads: usize,
    pub value_pitch: usize,
}

impl DeltaShape {
    /// The entries that each value head has in a row of inputs after the channels: its decay, its
    /// strength, and padding.
    pub const FACTORS: usize = 4;

    pub fn of(kind: &DeltaKind) -> Self {
        Self {
            key_heads: kind.key_heads,
            key_pitch: kind.key_width.next_multiple_of(ALIGN),
            value_heads: kind.value_heads,
            value_pitch: kind.value_width.next_multiple_of(ALIGN),
        }
    }

    /// The width of all key heads, and that of all query heads.
    pub fn keys(self) -> usize {
        self.key_heads * self.key_pitch
    }

    pub fn values(self) -> usize {
        self.value_heads * self.value_pitch
    }

    pub fn channels(self) -> usize {
        2 * self.keys() + self.values()
    }

    /// The product's columns with the gates, the strengths' logits and the decays' logits.
    pub fn gate_columns(self) -> [Range<usize>; 3] {
        let (start, logits) = (self.channels(), self.value_heads.next_multiple_of(ALIGN));
        let end = start + self.values();
        [start..end, end..end + logits, end + logits..end + 2 * logits]
    }

    /// The width of a row that [`Recurrence::convolve`] writes.
    pub fn input_pitch(self) -> usize {
        self.channels() + (Self::FACTORS * self.value_heads).next_multiple_of(ALIGN)
    }

    /// The entries of all heads' matrices, whose layout is a backend's own.
    pub fn matrices_len(self) -> usize {
        self.key_pitch * self.values()
    }

    /// The entries of a saved state: the matrices, and then the convolution's *window*. That is the
    /// channels of the product's last rows, the latest first.
    pub fn state_len(self) -> usize {
        self.matrices_len() + (TAPS - 1) * self.channels()
    }
}

/// One block's gated DeltaNet, between its two weight products.
pub(crate) struct DeltaRule<B: Memory> {
    pub shape: DeltaShape,
    /// The convolution's weights as `[tap][channel]`. Tap i is for the token i places back.
    pub taps: B::Array<f32>,
    /// The length that each query is given. A key's is 1.
    pub query_length: f32,
    /// A rate and a bias for each value head. Its decay is `exp(-rate * softplus(logit + bias))`.
    pub decays: B::Array<f32>,
    /// The norm of each head's output.
    pub norm: Norm<B>,
}

/// The states that [`Segments`](crate::plan::Segments) numbers, end to end.
pub(crate) struct SavedStates<'a, B: Memory> {
    pub lasting: &'a mut B::Array<f32>,
    pub passing: &'a mut B::Array<f32>,
}

pub(crate) trait Recurrence: Transformer {
    /// Writes each row's inputs of the rule: the channels after the causal convolution and SiLU,
    /// with the queries and keys at their lengths, and then each value head's
    /// [factors](DeltaShape::FACTORS). It also makes room for the batch's states, and the lasting
    /// ones keep their values.
    fn convolve(
        &self,
        batch: &Self::Batch,
        chunk: &Chunk,
        rule: &DeltaRule<Self>,
        product: &Self::Product,
        states: &mut SavedStates<Self>,
        inputs: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// Applies the rule along each of the chunk's segments, and saves the states that the plan asks
    /// for. Their windows come from `product`. The layout of the outputs is the backend's own.
    #[allow(clippy::too_many_arguments)]
    fn recur(
        &self,
        batch: &Self::Batch,
        chunk: &Chunk,
        rule: &DeltaRule<Self>,
        product: &Self::Product,
        inputs: &Self::Array<f32>,
        states: &mut SavedStates<Self>,
        outputs: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// Writes `norm(output) * silu(gate)` for each value head of the product's rows.
    fn gated_norm(
        &self,
        rule: &DeltaRule<Self>,
        product: &Self::Product,
        outputs: &Self::Array<f32>,
        gated: &mut Self::Operand,
    ) -> Result<()>;
}
