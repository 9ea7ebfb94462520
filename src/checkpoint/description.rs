//! A model as the one transformer block reads it. A family is a set of values here, not a type.

use std::hash::Hasher;

use serde_json::{Value, json};

use super::{AttentionKind, BlockKind, FeedForwardKind, HeadNorms, KeySource};

/// The activation function of the MLP's gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Silu,
    GeluTanh,
}

/// Rotary position embedding: pair i of a head turns by `position * frequencies[i]`, in f32.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    pub head_width: usize,
    /// Pair i is the entries i and `i + rotary_width / 2` of a head.
    pub rotary_width: usize,
    /// The entries whose pair has no frequency, or that are in no pair, stay as they are.
    pub frequencies: Vec<f32>,
    /// The factor that multiplies the cosines and sines.
    pub amplitude: f32,
    /// The frequencies for all positions of a [long sequence](Description::long_after).
    pub long_frequencies: Option<Vec<f32>>,
}

impl Rope {
    /// Turns a whole head, which has a pair for each frequency.
    pub fn whole(frequencies: Vec<f32>) -> Self {
        let width = 2 * frequencies.len();
        Self {
            head_width: width,
            rotary_width: width,
            frequencies,
            amplitude: 1.0,
            long_frequencies: None,
        }
    }
}

/// Where the mixer and the feed-forward part each have an RMS norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Norms {
    Before,
    /// On the part's output, before that joins the residual.
    After,
    Both,
}

/// Each block ends by reading a vector of its own, which is made from the token alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockInputs {
    pub vocabulary: usize,
    pub width: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Description {
    pub vocabulary: usize,
    pub width: usize,
    /// The number of query heads in every block with attention.
    pub heads: usize,
    /// The most key heads that a block has.
    pub kv_heads: usize,
    /// The longest sequence that may be scored: the model's limit or ours, whichever is lower.
    pub max_tokens: usize,
    /// A sequence of more tokens than this takes [`Rope::long_frequencies`].
    pub long_after: Option<usize>,
    pub blocks: Vec<BlockKind>,
    pub ropes: Vec<Rope>,
    pub activation: Activation,
    pub norms: Norms,
    pub norm_epsilon: f32,
    /// A number that is added to every norm weight, because some models store each minus one.
    pub norm_offset: f32,
    pub embedding_scale: f32,
    /// The factor that multiplies what a mixer or a feed-forward part adds to the residual.
    pub update_scale: f32,
    pub block_inputs: Option<BlockInputs>,
    /// Whether each block multiplies its result by a learnt number.
    pub has_block_scales: bool,
    /// Whether one tensor holds the projections of queries, keys and values, and another the MLP's
    /// gate and up projection.
    pub is_fused: bool,
    /// Whether the embedding serves as the head, where no head was saved.
    pub is_tied: bool,
    /// The factor that multiplies the head's logits.
    pub logit_scale: f32,
    /// As [`AttentionKind::cap`], for the head's logits.
    pub logit_cap: Option<f32>,
}

impl Description {
    /// Describes a model with norms before its parts, SiLU and no further factors.
    pub fn plain(width: usize, heads: usize, blocks: Vec<BlockKind>, ropes: Vec<Rope>) -> Self {
        let kv_heads = blocks.iter().filter_map(|it| Some(it.attention()?.kv_heads)).max();
        Self {
            vocabulary: 0,
            width,
            heads,
            kv_heads: kv_heads.unwrap_or(heads),
            max_tokens: crate::limits::TOKENS,
            long_after: None,
            blocks,
            ropes,
            activation: Activation::Silu,
            norms: Norms::Before,
            norm_epsilon: 1e-6,
            norm_offset: 0.0,
            embedding_scale: 1.0,
            update_scale: 1.0,
            block_inputs: None,
            has_block_scales: false,
            is_fused: false,
            is_tied: false,
            logit_scale: 1.0,
            logit_cap: None,
        }
    }

    /// An identity of the values that shape the scores and that the tensors do not show.
    /// Resumable results and probes store it, so a value that is added here must count only for
    /// models that no release could load.
    pub fn fingerprint(&self) -> String {
        let first = self.blocks.iter().find_map(BlockKind::attention);
        let first = first.copied().unwrap_or(AttentionKind::plain(0, 0, 0.0));
        let mlp_bias =
            matches!(self.blocks[0].feed_forward, FeedForwardKind::Mlp { bias: true, .. });
        let head_norms = first.head_norms != HeadNorms::None;
        let mut values = vec![
            json!([self.heads, self.kv_heads, self.max_tokens]),
            json!([self.norm_epsilon, self.norm_offset, self.embedding_scale, first.scale]),
            json!([
                first.qkv_bias,
                first.output_bias,
                mlp_bias,
                head_norms,
                self.norms != Norms::Before
            ]),
            json!(self.activation == Activation::Silu),
            self.blocks.iter().map(|block| self.block_identity(block)).collect(),
        ];
        values.extend((self.update_scale != 1.0).then(|| json!(self.update_scale)));
        let mut hash = fnv::FnvHasher::default();
        hash.write(json!(values).to_string().as_bytes());
        format!("{:016x}", hash.finish())
    }

    fn block_identity(&self, block: &BlockKind) -> Value {
        let mut values = Vec::new();
        if let Some(it) = block.attention() {
            let Rope { frequencies, amplitude, long_frequencies, .. } = &self.ropes[it.rope];
            values.extend([json!(it.window), json!(frequencies), json!(amplitude)]);
            values.extend(it.cap.map(|cap| json!(cap)));
            values.extend(it.query_growth.map(|it| json!([it.rate, it.period])));
            values.extend(long_frequencies.iter().map(|it| json!([self.long_after, it])));
            if let KeySource::Block(owner) = it.keys {
                values.push(json!(owner));
            }
        }
        if let FeedForwardKind::Mixture(it) = block.feed_forward {
            values.push(json!([
                it.active,
                it.renormalizes,
                it.clamp.map(|it| [it.slope, it.limit])
            ]));
        }
        values.into()
    }
}
