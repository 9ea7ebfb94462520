//! A transformer probe described as a model, so that the engine's one block can run it.

use gramlens_probe::{Encoder, TRANSFORMER_TOKENS};

use crate::checkpoint::{AttentionKind, BlockKind, Description, FeedForwardKind, MixerKind, Rope};

impl From<Encoder> for Description {
    fn from(encoder: Encoder) -> Self {
        let Encoder { width, heads, head_width, query_scale, norm_epsilon, .. } = encoder;
        let block = BlockKind {
            mixer: MixerKind::Attention(AttentionKind::plain(heads, head_width, query_scale)),
            feed_forward: FeedForwardKind::Mlp { width: encoder.mlp_width, bias: false },
        };
        let (blocks, ropes) = (vec![block; encoder.blocks], vec![Rope::whole(encoder.frequencies)]);
        Self {
            max_tokens: TRANSFORMER_TOKENS,
            norm_epsilon,
            ..Self::plain(width, heads, blocks, ropes)
        }
    }
}
