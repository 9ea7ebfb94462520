//! How much arithmetic a model's weight products take, for benchmarks and estimates of time.

use super::{BlockKind, Description, FeedForwardKind, KeySource, MixerKind, SharedMlp};

impl Description {
    /// The number of weights that one row is multiplied by in a block.
    pub fn active_weights(&self, block: &BlockKind) -> usize {
        let mixer = match block.mixer {
            MixerKind::Attention(it) => {
                let keys = if let KeySource::Block(_) = it.keys { 0 } else { 2 * it.kv_heads };
                ((2 + usize::from(it.is_gated)) * self.heads + keys) * it.head_width
            }
            MixerKind::Delta(it) => {
                2 * it.key_heads * it.key_width + it.value_heads * (3 * it.value_width + 2)
            }
        };
        let feed_forward = match block.feed_forward {
            FeedForwardKind::Mlp { width, .. } => 3 * width,
            FeedForwardKind::Mixture(it) => {
                let shared = match it.shared {
                    None => 0,
                    Some(SharedMlp::Gated(width) | SharedMlp::Normalised(width)) => width,
                };
                it.experts + 3 * (it.active * it.mlp_width + shared)
            }
        };
        self.width * (mixer + feed_forward + self.block_inputs.map_or(0, |it| 3 * it.width))
    }

    /// The multiplications and additions of one row's weight products in the first `blocks` blocks.
    #[cfg(feature = "cli")]
    pub fn row_flops(&self, blocks: usize) -> f64 {
        self.blocks[..blocks].iter().map(|block| 2.0 * self.active_weights(block) as f64).sum()
    }

    /// The multiplications and additions of one row in the language-model head.
    #[cfg(feature = "cli")]
    pub fn head_flops(&self) -> f64 {
        (2 * self.width * self.vocabulary) as f64
    }
}
