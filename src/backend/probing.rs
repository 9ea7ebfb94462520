//! The operations of probes, which are f32 in either precision, and of the language-model head.

use bytemuck::{Pod, Zeroable};

use super::{BlockOperations, Memory, States};
use crate::error::Result;
use crate::plan::{HeadTile, List, Selection};
use crate::probe::Pooling;

/// How a span's rows become vectors. A value that is not finite leaves one in the result.
pub(crate) enum Pool<'a, B: Memory> {
    /// One of a probe's poolings. The selection has already dropped the rows beyond
    /// [`Pooling::tokens`].
    By(Pooling),
    /// A sum, weighted by the softmax of one score for each row of the states.
    Softmax(&'a B::Array<f32>),
}

impl<B: Memory> Pool<'_, B> {
    /// The number of vectors that each span becomes.
    pub fn vectors(&self) -> usize {
        if let Self::By(pooling) = self { pooling.vectors() } else { 1 }
    }
}

/// `weights · (x - centre) + bias`, and then perhaps a ReLU.
pub(crate) struct Dense<B: Memory> {
    /// The number of inputs, which is a multiple of [`ALIGN`](super::ALIGN).
    pub inputs: usize,
    pub outputs: usize,
    /// What is subtracted from the input. It is not folded into the bias, because a state's entries
    /// can be large and nearly constant.
    pub centre: B::Array<f32>,
    /// The weights, laid out as `[output][input]`.
    pub weights: B::Array<f32>,
    pub bias: B::Array<f32>,
    pub relu: bool,
}

/// The answer to a [`Query`](crate::plan::Query). The numbers are those of the model's own
/// distribution, at temperature 1. If a logit is not finite they are NaN, and the token is 0.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Prediction {
    pub token: u32,
    pub log_prob: f32,
    pub entropy: f32,
}

pub(crate) trait Probing: BlockOperations {
    /// Writes each span's vectors, as wide as the states' pitch, from `to[offset]` on. The caller
    /// has made room.
    fn pool(
        &self,
        batch: &Self::Batch,
        selection: Selection,
        states: &States<Self>,
        pool: Pool<Self>,
        to: &mut Self::Array<f32>,
        offset: usize,
    ) -> Result<()>;

    fn dense(
        &self,
        input: &Self::Array<f32>,
        rows: usize,
        layer: &Dense<Self>,
        output: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// Applies a layer with one output and no ReLU to these rows of the states, where they lie. With
    /// `adds`, the results are added to the logits of an earlier call.
    fn dot_rows(
        &self,
        batch: &Self::Batch,
        rows: List<u32>,
        states: &States<Self>,
        layer: &Dense<Self>,
        adds: bool,
        logits: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// Answers a tile's queries from its rows' logits, of which those past the vocabulary are
    /// padding. With a cap c, a logit x counts as c tanh(x / c). It keeps the answers of the batch's
    /// other tiles.
    fn predict(
        &self,
        batch: &Self::Batch,
        tile: &HeadTile,
        logits: &Self::Product,
        vocabulary: usize,
        cap: Option<f32>,
        predictions: &mut Self::Array<Prediction>,
    ) -> Result<()>;
}
