//! Reads `config.json` as transformers does, and refuses what the one block cannot compute.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::files::CONFIG;
use super::{Activation, BlockKind, Description, Files, Rope, USE_UNQUANTISED, rope};
use crate::error::{Error, Result};
use crate::limits;

#[cfg(test)]
mod tests;

// These limits are several times the sizes of the largest real models. A config past these is a
// mistake, not a need for memory.
const MAX_VOCABULARY: usize = 1 << 21;
const MAX_WIDTH: usize = 1 << 16;
const MAX_MLP_WIDTH: usize = 1 << 18;
const MAX_HEADS: usize = 1 << 10;
const MAX_BLOCKS: usize = 1 << 10;
/// The widest head that the attention kernels take.
const MAX_HEAD_WIDTH: usize = 256;

const GLOBAL: &str = "full_attention";
const LOCAL: &str = "sliding_attention";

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

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gemma3,
}

impl Family {
    /// transformers' values for the keys that a config leaves out.
    fn defaults(self) -> [Value; 2] {
        let shared = json!({
            "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32,
            "num_attention_heads": 32, "hidden_act": "silu", "rms_norm_eps": 1e-6,
            "rope_theta": 10000, "sliding_window": 4096,
        });
        let mut own = match self {
            Self::Llama => json!({"intermediate_size": 11008, "max_position_embeddings": 2048}),
            Self::Mistral => json!({
                "intermediate_size": 14336, "num_key_value_heads": 8,
                "max_position_embeddings": 131072,
            }),
            Self::Qwen2 | Self::Qwen3 => json!({
                "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
                "max_position_embeddings": 32768, "max_window_layers": 28,
            }),
            Self::Gemma3 => json!({
                "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
                "max_position_embeddings": 131072, "query_pre_attn_scalar": 256,
                "sliding_window_pattern": 6, "rope_theta": 1000000, "rope_local_base_freq": 10000,
            }),
        };
        if self == Self::Qwen3 {
            own["head_dim"] = 128.into();
        }
        [shared, own]
    }
}

/// The text model's settings, over its family's defaults.
struct Config {
    family: Family,
    values: Map<String, Value>,
}

impl Config {
    fn new(root: &Value) -> Result<Self, String> {
        let (family, text) = match root["model_type"].as_str() {
            Some("llama") => (Family::Llama, root),
            Some("mistral" | "ministral") => (Family::Mistral, root),
            Some("qwen2") => (Family::Qwen2, root),
            Some("qwen3") => (Family::Qwen3, root),
            Some("gemma3_text") => (Family::Gemma3, root),
            Some("gemma3") => (Family::Gemma3, &root["text_config"]),
            Some(other) => {
                let class = root["architectures"][0].as_str().map(|name| format!(" ({name})"));
                return Err(format!(
                    "the architecture {other:?}{} is not supported; use a llama, mistral, qwen2, \
                     qwen3 or gemma3 model",
                    class.unwrap_or_default()
                ));
            }
            None => return Err("there is no model_type; save the model with transformers".into()),
        };
        // MLX writes the second key.
        let quantisation = [root, text].map(|c| [&c["quantization_config"], &c["quantization"]]);
        if let Some(found) = quantisation.as_flattened().iter().find(|value| !value.is_null()) {
            let method = found["quant_method"].as_str().map(|name| format!(" with {name}"));
            let method = method.unwrap_or_default();
            return Err(format!("the model is quantised{method}; {USE_UNQUANTISED}"));
        }
        let [shared, own] = family.defaults();
        let layers = [&shared, &own, text].into_iter().filter_map(Value::as_object);
        Ok(Self { family, values: layers.flat_map(Map::clone).collect() })
    }

    fn describe(&self) -> Result<Description, String> {
        use Family::{Gemma3, Llama, Mistral, Qwen2, Qwen3};
        self.refuse_other_attention()?;
        let gemma = self.family == Gemma3;
        let width = self.size("hidden_size", MAX_WIDTH)?;
        let heads = self.size("num_attention_heads", MAX_HEADS)?;
        let kv_heads = self.optional_size("num_key_value_heads", MAX_HEADS)?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            return Err(format!(
                "num_attention_heads {heads} is no multiple of num_key_value_heads {kv_heads}"
            ));
        }
        let head_width = self.optional("head_dim")?.unwrap_or(width / heads);
        if !(2..=MAX_HEAD_WIDTH).contains(&head_width) || !head_width.is_multiple_of(2) {
            return Err(format!(
                "head_dim is {head_width}; even widths from 2 to {MAX_HEAD_WIDTH} are supported"
            ));
        }
        let positions = self.size("max_position_embeddings", usize::MAX)?;
        let (blocks, ropes) = self.blocks(head_width, positions)?;
        let norm_epsilon: f32 = self.required("rms_norm_eps")?;
        if !(0.0..=1.0).contains(&norm_epsilon) {
            return Err(format!("rms_norm_eps is {norm_epsilon}; it must be from 0 to 1"));
        }
        let query_divisor =
            if gemma { self.required("query_pre_attn_scalar")? } else { head_width as f64 };
        if query_divisor < 1.0 {
            return Err(format!("query_pre_attn_scalar is {query_divisor}; it must be at least 1"));
        }
        let attention_bias =
            !matches!(self.family, Mistral | Qwen2) && self.flag("attention_bias")?;
        Ok(Description {
            vocabulary: self.size("vocab_size", MAX_VOCABULARY)?,
            width,
            mlp_width: self.size("intermediate_size", MAX_MLP_WIDTH)?,
            heads,
            kv_heads,
            head_width,
            max_tokens: positions.min(limits::TOKENS),
            blocks,
            ropes,
            activation: self.activation(if gemma { "hidden_activation" } else { "hidden_act" })?,
            norm_epsilon,
            norm_offset: if gemma { 1.0 } else { 0.0 },
            embedding_scale: if gemma { (width as f64).sqrt() as f32 } else { 1.0 },
            query_scale: query_divisor.powf(-0.5) as f32,
            head_norms: matches!(self.family, Qwen3 | Gemma3),
            post_norms: gemma,
            qkv_bias: attention_bias || self.family == Qwen2,
            output_bias: attention_bias,
            mlp_bias: self.family == Llama && self.flag("mlp_bias")?,
        })
    }

    /// `attn_logit_softcapping` is not refused: transformers ignores it in all these families.
    fn refuse_other_attention(&self) -> Result<(), String> {
        if self.flag("use_bidirectional_attention")? || self.optional("is_causal")? == Some(false) {
            return Err("bidirectional attention is not supported; use a causal model".into());
        }
        if !self.object("per_layer_config")?.is_empty() {
            return Err("per_layer_config is not supported; blocks must be of one shape".into());
        }
        Ok(())
    }

    fn activation(&self, key: &str) -> Result<Activation, String> {
        match self.required::<String>(key)?.as_str() {
            "silu" | "swish" => Ok(Activation::Silu),
            "gelu_pytorch_tanh" | "gelu_new" => Ok(Activation::GeluTanh),
            other => {
                Err(format!("{key} {other:?} is not supported; silu and gelu_pytorch_tanh are"))
            }
        }
    }

    fn blocks(
        &self,
        head_width: usize,
        positions: usize,
    ) -> Result<(Vec<BlockKind>, Vec<Rope>), String> {
        let window = match self.family {
            Family::Llama => None,
            Family::Qwen2 | Family::Qwen3 if !self.flag("use_sliding_window")? => None,
            _ => self.optional_size("sliding_window", usize::MAX)?,
        };
        let (mut blocks, mut ropes) = (Vec::new(), Vec::new());
        for local in self.local_blocks(window.is_some())? {
            if local && window.is_none() {
                return Err(format!("there are {LOCAL} layers, but no sliding_window is in use"));
            }
            let rope = rope::read(self.rope_settings(local)?, head_width, positions)?;
            let index = ropes.iter().position(|known| *known == rope).unwrap_or(ropes.len());
            if index == ropes.len() {
                ropes.push(rope);
            }
            blocks.push(BlockKind { window: window.filter(|_| local), rope: index });
        }
        Ok((blocks, ropes))
    }

    /// Says for each block whether it attends within a window.
    fn local_blocks(&self, has_window: bool) -> Result<Vec<bool>, String> {
        let count = self.size("num_hidden_layers", MAX_BLOCKS)?;
        match (self.family, self.optional::<Vec<String>>("layer_types")?) {
            (Family::Llama, _) | (Family::Mistral, None) => Ok(vec![has_window; count]),
            (Family::Qwen2 | Family::Qwen3, None) => {
                let first: usize = self.required("max_window_layers")?;
                Ok((0..count).map(|block| has_window && block >= first).collect())
            }
            (Family::Gemma3, None) => {
                let period = self.size("sliding_window_pattern", usize::MAX)?;
                Ok((1..=count).map(|number| !number.is_multiple_of(period)).collect())
            }
            (_, Some(types)) if types.len() != count => {
                Err(format!("layer_types has {} entries for {count} layers", types.len()))
            }
            (_, Some(types)) => match types.iter().find(|&kind| kind != LOCAL && kind != GLOBAL) {
                Some(other) => {
                    Err(format!("layer type {other:?} is not supported; {GLOBAL} and {LOCAL} are"))
                }
                None => Ok(types.iter().map(|kind| kind == LOCAL).collect()),
            },
        }
    }

    /// `rope_parameters` for one kind of block, with the keys of transformers 4 merged in.
    fn rope_settings(&self, local: bool) -> Result<Map<String, Value>, String> {
        let (parameters, scaling) = (self.object("rope_parameters")?, self.object("rope_scaling")?);
        let gemma = self.family == Family::Gemma3;
        let mut settings = if gemma {
            if let Some(key) = parameters.keys().find(|&key| key != LOCAL && key != GLOBAL) {
                return Err(format!("rope_parameters.{key} must be under {GLOBAL} or {LOCAL}"));
            }
            let own = parameters.get(if local { LOCAL } else { GLOBAL }).and_then(Value::as_object);
            let scaling = scaling.into_iter().filter(|_| !local);
            own.into_iter().flat_map(Map::clone).chain(scaling).collect()
        } else if scaling.is_empty() {
            parameters
        } else {
            scaling
        };
        if settings.values().any(Value::is_object) {
            return Err("RoPE settings for each layer type are supported for gemma3 only".into());
        }
        let theta = if gemma && local { "rope_local_base_freq" } else { "rope_theta" };
        for (key, from) in
            [("rope_theta", theta), ("partial_rotary_factor", "partial_rotary_factor")]
        {
            settings.entry(key).or_insert(self.optional(from)?.unwrap_or_default());
        }
        let trained = "original_max_position_embeddings";
        if let Some(length) = self.optional(trained)?.filter(|_| !gemma) {
            settings.insert(trained.into(), length);
        }
        Ok(settings)
    }

    fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).map_err(|error| format!("{key}: {error}"))
    }

    fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("{key} is null"))
    }

    fn flag(&self, key: &str) -> Result<bool, String> {
        self.optional(key).map(Option::unwrap_or_default)
    }

    fn object(&self, key: &str) -> Result<Map<String, Value>, String> {
        self.optional(key).map(Option::unwrap_or_default)
    }

    fn size(&self, key: &str, most: usize) -> Result<usize, String> {
        match self.required(key)? {
            0 => Err(format!("{key} is 0; it must be at least 1")),
            size if size > most => Err(format!("{key} is {size}; at most {most} is supported")),
            size => Ok(size),
        }
    }

    fn optional_size(&self, key: &str, most: usize) -> Result<Option<usize>, String> {
        self.optional::<Value>(key)?.map(|_| self.size(key, most)).transpose()
    }
}
