//! The kinds of mixer and of feed-forward part that a block can have, with their sizes.

/// Which heads are RMS-normalised before the rotary embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeadNorms {
    None,
    /// Each query head and each key head.
    EachHead,
    /// Those, and each value head too, whose norm has no weights.
    WithValues,
    /// A row's queries as one vector, and its keys as another.
    AcrossHeads,
}

/// Where a block's keys and values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySource {
    /// Each has a projection.
    Own,
    /// The keys' projection gives the values too.
    OneProjection,
    /// They are those of this earlier block.
    Block(usize),
}

/// Queries are multiplied by `1 + rate * ln(1 + ⌊position / period⌋)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct QueryGrowth {
    pub rate: f32,
    pub period: usize,
}

impl QueryGrowth {
    pub fn at(self, position: usize) -> f32 {
        1.0 + self.rate * ((1 + position / self.period) as f32).ln()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AttentionKind {
    /// The number of key heads, which divides [the model's](super::Description::kv_heads).
    pub kv_heads: usize,
    /// The width of one head, which is even.
    pub head_width: usize,
    /// The number of positions that a token attends to, its own included. `None` means all of them.
    pub window: Option<usize>,
    /// An index into [the model's RoPEs](super::Description::ropes).
    pub rope: usize,
    /// The factor that multiplies the logits.
    pub scale: f32,
    /// With a cap c, a logit x becomes c tanh(x / c).
    pub cap: Option<f32>,
    pub query_growth: Option<QueryGrowth>,
    pub head_norms: HeadNorms,
    pub keys: KeySource,
    /// Whether each head's softmax has one more logit, which is learnt and has no value.
    pub has_sinks: bool,
    /// Whether the context is multiplied by the sigmoid of a further projection. Its rows follow
    /// each head's own in the queries' tensor.
    pub is_gated: bool,
    pub qkv_bias: bool,
    pub output_bias: bool,
}

impl AttentionKind {
    /// Attention to all earlier positions with the first RoPE, and nothing else.
    pub fn plain(kv_heads: usize, head_width: usize, scale: f32) -> Self {
        Self {
            kv_heads,
            head_width,
            window: None,
            rope: 0,
            scale,
            cap: None,
            query_growth: None,
            head_norms: HeadNorms::None,
            keys: KeySource::Own,
            has_sinks: false,
            is_gated: false,
            qkv_bias: false,
            output_bias: false,
        }
    }
}

/// A gated DeltaNet, which keeps a state of fixed size in place of keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeltaKind {
    /// The number of key heads, which is also that of the query heads.
    pub key_heads: usize,
    pub key_width: usize,
    /// The number of value heads, which is a multiple of the key heads'.
    pub value_heads: usize,
    pub value_width: usize,
    /// The number of positions that the causal convolution reads, the token's own included.
    pub taps: usize,
}

/// The part of a block in which a token reads those before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MixerKind {
    Attention(AttentionKind),
    Delta(DeltaKind),
}

/// In place of the model's activation, a unit is `g * sigmoid(slope * g) * (u + 1)`, where the gate
/// g is at most `limit`, and so is the magnitude of the up projection u.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Clamp {
    pub slope: f32,
    pub limit: f32,
}

/// A dense MLP of some width that every token takes beside its experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SharedMlp {
    /// It reads the experts' input, and its weight is the sigmoid of a projection of that input.
    Gated(usize),
    /// It has its own norms before and after it, as have the experts together. The router has a
    /// norm too, and a learnt scale for each expert.
    Normalised(usize),
}

/// A mixture of experts. The router's softmax weighs the MLPs with the largest logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MixtureKind {
    pub experts: usize,
    /// The number of experts that a token takes.
    pub active: usize,
    /// The width of each expert's MLP.
    pub mlp_width: usize,
    /// Whether the softmax is over the chosen experts alone, so that their weights add up to 1.
    pub renormalizes: bool,
    /// Whether the router and the experts have biases.
    pub bias: bool,
    pub clamp: Option<Clamp>,
    pub shared: Option<SharedMlp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FeedForwardKind {
    Mlp { width: usize, bias: bool },
    Mixture(MixtureKind),
}

/// What may differ between the blocks of one model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BlockKind {
    pub mixer: MixerKind,
    pub feed_forward: FeedForwardKind,
}

impl BlockKind {
    pub fn attention(&self) -> Option<&AttentionKind> {
        match &self.mixer {
            MixerKind::Attention(attention) => Some(attention),
            MixerKind::Delta(_) => None,
        }
    }
}
