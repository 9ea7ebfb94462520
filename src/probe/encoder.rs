//! A transformer probe described as a model, so that the engine's one block can run it.

use gramlens_probe::{Encoder, TRANSFORMER_TOKENS};

use crate::checkpoint::{Activation, BlockKind, Description, Rope};

impl From<Encoder> for Description {
    fn from(encoder: Encoder) -> Self {
        Self {
            vocabulary: 0,
            width: encoder.width,
            mlp_width: encoder.mlp_width,
            heads: encoder.heads,
            kv_heads: encoder.heads,
            head_width: encoder.head_width,
            max_tokens: TRANSFORMER_TOKENS,
            blocks: vec![BlockKind { window: None, rope: 0 }; encoder.blocks],
            ropes: vec![Rope { frequencies: encoder.frequencies, amplitude: 1.0 }],
            activation: Activation::Silu,
            norm_epsilon: encoder.norm_epsilon,
            norm_offset: 0.0,
            embedding_scale: 1.0,
            query_scale: encoder.query_scale,
            head_norms: false,
            post_norms: false,
            qkv_bias: false,
            output_bias: false,
            mlp_bias: false,
        }
    }
}
