//! A model as the one transformer block reads it. A family is a set of values here, not a type.

use std::hash::Hasher;

use serde_json::json;

/// The activation function of the MLP's gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Silu,
    GeluTanh,
}

/// Rotary position embedding: pair i of a head turns by `position * frequencies[i]`, in f32.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    pub frequencies: Vec<f32>,
    /// The factor that multiplies the cosines and sines.
    pub amplitude: f32,
}

/// What differs between the blocks of one model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockKind {
    /// The number of positions that a token attends to, its own included. `None` means all of them.
    pub window: Option<usize>,
    /// An index into [`Description::ropes`].
    pub rope: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Description {
    pub vocabulary: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    /// The width of one attention head. It is even, and at most 256.
    pub head_width: usize,
    /// The longest sequence that may be scored: the model's limit or ours, whichever is lower.
    pub max_tokens: usize,
    pub blocks: Vec<BlockKind>,
    pub ropes: Vec<Rope>,
    pub activation: Activation,
    pub norm_epsilon: f32,
    /// A number that is added to every norm weight, because Gemma stores each weight minus one.
    pub norm_offset: f32,
    pub embedding_scale: f32,
    /// The factor that multiplies the attention logits.
    pub query_scale: f32,
    /// Whether queries and keys are RMS-normalised head by head before the rotary embedding.
    pub head_norms: bool,
    /// Whether the outputs of attention and of the MLP are normalised before they join the
    /// residual.
    pub post_norms: bool,
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
}

impl Description {
    /// The multiplications and additions of one row's weight products in `blocks` blocks.
    #[cfg(feature = "cli")]
    pub fn row_flops(&self, blocks: usize) -> f64 {
        let attention = 2 * (self.heads + self.kv_heads) * self.head_width;
        (2 * blocks * self.width * (attention + 3 * self.mlp_width)) as f64
    }

    /// The multiplications and additions of one row in the language-model head.
    #[cfg(feature = "cli")]
    pub fn head_flops(&self) -> f64 {
        (2 * self.width * self.vocabulary) as f64
    }

    /// An identity of the values that shape the scores and that the tensors do not show.
    /// Resumable results store it, so a value added here must not change it for older models.
    pub fn fingerprint(&self) -> String {
        let block = |&BlockKind { window, rope }| {
            json!([window, self.ropes[rope].frequencies, self.ropes[rope].amplitude])
        };
        let values = json!([
            [self.heads, self.kv_heads, self.max_tokens],
            [self.norm_epsilon, self.norm_offset, self.embedding_scale, self.query_scale],
            [self.qkv_bias, self.output_bias, self.mlp_bias, self.head_norms, self.post_norms],
            self.activation == Activation::Silu,
            self.blocks.iter().map(block).collect::<Vec<_>>(),
        ]);
        let mut hash = fnv::FnvHasher::default();
        hash.write(values.to_string().as_bytes());
        format!("{:016x}", hash.finish())
    }
}
