//! Reads `config.json` as transformers does, and refuses what the one block cannot compute.

mod families;
mod feed_forward;
mod mixers;
mod settings;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::mixers::Mixers;
use self::settings::Config;
use super::files::CONFIG;
use super::{Activation, BlockInputs, BlockKind, Description, Files};
use crate::error::{Error, Result};
use crate::limits;

// These limits are several times the sizes of the largest real models. A config past these is a
// mistake, not a need for memory.
const MAX_VOCABULARY: usize = 1 << 21;
const MAX_WIDTH: usize = 1 << 16;
const MAX_HEADS: usize = 1 << 10;
const MAX_BLOCKS: usize = 1 << 10;

impl Description {
    pub fn read(files: &Files) -> Result<Self> {
        let config = files.json(CONFIG)?.ok_or_else(|| files.missing(CONFIG))?;
        Self::from_json(&config).map_err(|error| files.error(error))
    }

    pub fn from_json(config: &Value) -> Result<Self> {
        let description = Config::new(config).and_then(|config| config.describe());
        description.map_err(|fault| Error::Model(format!("{CONFIG}: {fault}")))
    }
}

impl Config {
    fn describe(&self) -> Result<Description, String> {
        self.refuse_bidirectional_attention()?;
        let (family, width) = (self.family, self.width()?);
        let heads = self.size("num_attention_heads", MAX_HEADS)?;
        let Mixers { kinds, ropes, long_after } = self.mixers()?;
        let blocks = kinds.into_iter().enumerate().map(|(block, mixer)| {
            Ok(BlockKind { mixer, feed_forward: self.feed_forward(block, &mixer)? })
        });
        let plain = Description::plain(width, heads, blocks.collect::<Result<_, String>>()?, ropes);
        let mut attentions = plain.blocks.iter().filter_map(BlockKind::attention);
        if attentions.any(|it| !plain.kv_heads.is_multiple_of(it.kv_heads)) {
            return Err("each layer's num_key_value_heads must divide the largest".into());
        }
        let norm_epsilon: f32 = self.required("rms_norm_eps")?;
        if !(0.0..=1.0).contains(&norm_epsilon) {
            return Err(format!("rms_norm_eps is {norm_epsilon}; it must be from 0 to 1"));
        }
        let usual_scale = if family.scales_embeddings { (width as f64).sqrt() } else { 1.0 };
        let vocabulary = self.size("vocab_size", MAX_VOCABULARY)?;
        let max_tokens = self.size("max_position_embeddings", usize::MAX)?.min(limits::TOKENS);
        Ok(Description {
            vocabulary,
            max_tokens,
            long_after: long_after.filter(|&length| length < max_tokens),
            activation: self.activation()?,
            norms: family.norms,
            norm_epsilon,
            norm_offset: if family.offsets_norms { 1.0 } else { 0.0 },
            embedding_scale: self.factor("embedding_multiplier")?.unwrap_or(usual_scale) as f32,
            update_scale: self.factor("residual_multiplier")?.unwrap_or(1.0) as f32,
            block_inputs: self.block_inputs(vocabulary)?,
            has_block_scales: family.scales_blocks,
            is_fused: family.is_fused,
            is_tied: self.flag("tie_word_embeddings")?,
            logit_scale: self.factor("logits_scaling")?.map_or(1.0, f64::recip) as f32,
            logit_cap: self.factor("final_logit_softcapping")?.map(|cap| cap as f32),
            ..plain
        })
    }

    fn width(&self) -> Result<usize, String> {
        self.size("hidden_size", MAX_WIDTH)
    }

    /// Attention may be bidirectional among the tokens of an image, because text has none.
    fn refuse_bidirectional_attention(&self) -> Result<(), String> {
        let setting = self.optional::<Value>("use_bidirectional_attention")?;
        let is_bidirectional = setting.is_some_and(|it| it != false && it != "vision");
        if is_bidirectional || self.optional("is_causal")? == Some(false) {
            return Err("bidirectional attention is not supported; use a causal model".into());
        }
        Ok(())
    }

    fn activation(&self) -> Result<Activation, String> {
        let key = if self.reads("hidden_activation") { "hidden_activation" } else { "hidden_act" };
        match self.required::<String>(key)?.as_str() {
            "silu" | "swish" => Ok(Activation::Silu),
            "gelu_pytorch_tanh" | "gelu_new" => Ok(Activation::GeluTanh),
            other => {
                Err(format!("{key} {other:?} is not supported; silu and gelu_pytorch_tanh are"))
            }
        }
    }

    fn block_inputs(&self, tokens: usize) -> Result<Option<BlockInputs>, String> {
        const WIDTH: &str = "hidden_size_per_layer_input";
        const VOCABULARY: &str = "vocab_size_per_layer_input";
        if self.optional(WIDTH)?.unwrap_or(0usize) == 0 {
            return Ok(None);
        }
        let vocabulary = self.size(VOCABULARY, MAX_VOCABULARY)?;
        if vocabulary < tokens {
            return Err(format!("{VOCABULARY} is {vocabulary}, which is less than vocab_size"));
        }
        Ok(Some(BlockInputs { vocabulary, width: self.size(WIDTH, MAX_WIDTH)? }))
    }
}
