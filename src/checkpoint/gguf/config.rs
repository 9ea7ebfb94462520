//! Writes the `config.json` of the model that a file was converted from.
//!
//! A family reads only its own keys, so most are written whatever the family.

use serde_json::{Map, Value, json};

use super::Gguf;
use super::architectures::Windows;
use super::names::EMBEDDING;
use super::values::FromItem;

/// Each block gets entries in the config's lists, so the count is limited before they are made.
const MAX_BLOCKS: usize = 1 << 12;

/// Factors that have the same meaning on both sides: transformers' key, and the file's. A factor of
/// zero is one that the model does not have.
const FACTORS: [(&str, &str); 5] = [
    ("embedding_multiplier", "embedding_scale"),
    ("residual_multiplier", "residual_scale"),
    ("logits_scaling", "logit_scale"),
    ("attn_logit_softcapping", "attn_logit_softcapping"),
    ("final_logit_softcapping", "final_logit_softcapping"),
];

pub(super) fn merge(config: &mut Value, more: Value) {
    if let (Value::Object(config), Value::Object(more)) = (config, more) {
        config.extend(more);
    }
}

fn layer_types(marked: &[bool], name: &str) -> Value {
    marked.iter().map(|&it| if it { name } else { "full_attention" }).collect()
}

impl Gguf {
    pub(super) fn config(&self) -> Result<Value, String> {
        let blocks = self.blocks()?;
        let (width, heads) = (self.size("embedding_length")?, self.size("attention.head_count")?);
        let head_width = self.optional("attention.key_length")?.unwrap_or(width / heads);
        if self.optional("attention.value_length")?.is_some_and(|it: usize| it != head_width) {
            return Err("its keys and values have different widths, which is not supported".into());
        }
        let has_other_scale = self.architecture.blocks_of_other_scale == Some(blocks);
        let scale = self.optional::<f64>("attention.scale")?.filter(|&it| it != 0.0);
        let mut config = json!({
            "model_type": self.architecture.model_type,
            "vocab_size": self.rows_of(EMBEDDING)?,
            "hidden_size": width,
            "num_hidden_layers": blocks,
            "num_attention_heads": heads,
            "head_dim": head_width,
            "query_pre_attn_scalar": if has_other_scale { width / heads } else { head_width },
            "attention_multiplier": scale,
            "max_position_embeddings": self.size("context_length")?,
            "rms_norm_eps": self.required::<f64>("attention.layer_norm_rms_epsilon")?,
            "is_causal": self.optional::<bool>("attention.causal")?,
            "tie_word_embeddings": !self.has("output.weight"),
            "attention_bias": self.has("blk.0.attn_q.bias") || self.has("blk.0.attn_qkv.bias"),
            "mlp_bias": self.has("blk.0.ffn_up.bias"),
            "no_rope_layers": self.for_each_block::<bool>("attention.rope_pattern")?
                .map(|list| Vec::from_iter(list.into_iter().map(u8::from))),
        });
        for (key, own) in FACTORS {
            if let Some(factor) = self.optional::<f64>(own)? {
                config[key] = (factor != 0.0).then_some(factor).into();
            }
        }
        let is_local = self.add_windows(&mut config, blocks)?;
        if self.architecture.has_mixed_heads {
            merge(&mut config, self.mixed_heads(&is_local, head_width)?);
        } else {
            let kv_heads = self.uniform("attention.head_count_kv")?;
            config["num_key_value_heads"] = kv_heads.unwrap_or(heads).into();
        }
        merge(&mut config, self.recurrence()?);
        merge(&mut config, self.feed_forward(blocks)?);
        merge(&mut config, self.block_inputs()?);
        merge(&mut config, self.ropes(head_width)?);
        Ok(config)
    }

    /// The number of blocks, without those that only predict further tokens.
    pub(super) fn blocks(&self) -> Result<usize, String> {
        let (all, further) = (self.size("block_count")?, self.optional("nextn_predict_layers")?);
        match all.saturating_sub(further.unwrap_or(0)) {
            blocks @ 1..=MAX_BLOCKS => Ok(blocks),
            blocks => Err(format!("{} leaves it {blocks} blocks", self.key("block_count"))),
        }
    }

    /// Also says for each block whether it has a window.
    fn add_windows(&self, config: &mut Value, blocks: usize) -> Result<Vec<bool>, String> {
        const PATTERN: &str = "attention.sliding_window_pattern";
        let windows = self.architecture.windows;
        let window = self.optional::<usize>("attention.sliding_window")?;
        let window = window.filter(|&it| it > 0 && windows != Windows::None);
        let is_local = match windows {
            Windows::Period(_) if window.is_some() && self.first().is_list(&self.key(PATTERN)) => {
                self.for_each_block(PATTERN)?.unwrap_or_default()
            }
            Windows::Period(usual) if window.is_some() => {
                let period = self.optional(PATTERN)?.unwrap_or(usual);
                (1..=blocks).map(|number| !number.is_multiple_of(period)).collect()
            }
            _ => vec![window.is_some(); blocks],
        };
        config["sliding_window"] = window.into();
        config["layer_types"] = layer_types(&is_local, "sliding_attention");
        Ok(is_local)
    }

    fn mixed_heads(&self, is_local: &[bool], global_width: usize) -> Result<Value, String> {
        const KV_HEADS: &str = "attention.head_count_kv";
        let local_width = self.size("attention.key_length_swa")?;
        let kv_heads = self.for_each_block::<usize>(KV_HEADS)?;
        let kv_heads = kv_heads.ok_or_else(|| self.missing(KV_HEADS))?;
        let sizes = is_local.iter().zip(kv_heads).enumerate().map(|(block, (&is_local, heads))| {
            let width = if is_local { local_width } else { global_width };
            (block.to_string(), json!({"head_dim": width, "num_key_value_heads": heads}))
        });
        let lacks_values = |block: usize| {
            let has = |name| self.has(&format!("blk.{block}.{name}.weight"));
            has("attn_k") && !has("attn_v")
        };
        Ok(json!({
            "per_layer_config": Map::from_iter(sizes),
            "attention_k_eq_v": (0..is_local.len()).any(lacks_values),
            "num_kv_shared_layers": self.optional("attention.shared_kv_layers")?.unwrap_or(0usize),
        }))
    }

    fn recurrence(&self) -> Result<Value, String> {
        let Some(taps) = self.optional::<usize>("ssm.conv_kernel")? else { return Ok(Value::Null) };
        let value_heads = self.size("ssm.time_step_rank")?;
        let is_recurrent = self.for_each_block("attention.recurrent_layers")?;
        Ok(json!({
            "layer_types": is_recurrent.map(|list| layer_types(&list, "linear_attention")),
            "full_attention_interval": self.optional("full_attention_interval")?.unwrap_or(4usize),
            "linear_conv_kernel_dim": taps,
            "linear_num_key_heads": self.size("ssm.group_count")?,
            "linear_key_head_dim": self.size("ssm.state_size")?,
            "linear_num_value_heads": value_heads,
            "linear_value_head_dim": self.size("ssm.inner_size")? / value_heads,
        }))
    }

    fn feed_forward(&self, blocks: usize) -> Result<Value, String> {
        const WIDTH: &str = "feed_forward_length";
        let expert_width = self.uniform("expert_feed_forward_length")?;
        let widths = self.for_each_block::<usize>(WIDTH)?.filter(|widths| widths[0] > 0);
        let widths =
            widths.or(expert_width.map(|it| vec![it])).ok_or_else(|| self.missing(WIDTH))?;
        let mut config = json!({
            "intermediate_size": widths[0],
            "use_double_wide_mlp": widths.contains(&(2 * widths[0])),
        });
        let Some(experts @ 1..) = self.optional::<usize>("expert_count")? else {
            return Ok(config);
        };
        let Some(model_type) = self.architecture.mixture_type else {
            return Err(format!("{} is not supported with experts", self.architecture.name));
        };
        let active = self.size("expert_used_count")?;
        let is_dense = |block: &usize| !self.has(&format!("blk.{block}.ffn_gate_inp.weight"));
        let mixture = json!({
            "model_type": model_type,
            "enable_moe_block": true,
            "num_experts": experts,
            "num_experts_per_tok": active,
            "top_k_experts": active,
            "moe_intermediate_size": expert_width,
            "shared_expert_intermediate_size": self.uniform("expert_shared_feed_forward_length")?,
            "mlp_only_layers": Vec::from_iter((0..blocks).filter(is_dense)),
            // The converter drops this setting, and llama.cpp always renormalises.
            "norm_topk_prob": true,
        });
        merge(&mut config, mixture);
        Ok(config)
    }

    fn block_inputs(&self) -> Result<Value, String> {
        Ok(match self.optional("embedding_length_per_layer_input")?.unwrap_or(0usize) {
            0 => json!({"hidden_size_per_layer_input": 0}),
            width => json!({
                "hidden_size_per_layer_input": width,
                "vocab_size_per_layer_input": self.rows_of("per_layer_token_embd.weight")?,
            }),
        })
    }

    fn rows_of(&self, name: &str) -> Result<usize, String> {
        match self.stored(name).map(|(_, stored)| &stored.shape[..]) {
            Some(&[rows, _]) => Ok(rows),
            _ => Err(format!("it has no matrix {name}")),
        }
    }

    /// Gives a key of the model with its prefix.
    pub(super) fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture.name)
    }

    fn missing(&self, key: &str) -> String {
        format!("{} is missing", self.key(key))
    }

    pub(super) fn optional<'a, T: FromItem<'a>>(&'a self, key: &str) -> Result<Option<T>, String> {
        self.first().get(&self.key(key))
    }

    pub(super) fn required<'a, T: FromItem<'a>>(&'a self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    pub(super) fn size(&self, key: &str) -> Result<usize, String> {
        match self.uniform(key)? {
            Some(size) => Ok(size),
            None => Err(format!("{} or is 0", self.missing(key))),
        }
    }

    /// Reads a size that may be listed for each block, but must be the same in all. Zero is `None`.
    fn uniform(&self, key: &str) -> Result<Option<usize>, String> {
        let sizes = self.first().list::<usize>(&self.key(key))?.unwrap_or_default();
        if sizes.iter().any(|&size| size != sizes[0]) {
            return Err(format!(
                "{} differs between blocks, which is not supported",
                self.key(key)
            ));
        }
        Ok(sizes.first().copied().filter(|&size| size > 0))
    }

    /// Reads a value that is either one for all blocks or listed for each.
    fn for_each_block<'a, T: FromItem<'a> + Clone>(
        &'a self,
        key: &str,
    ) -> Result<Option<Vec<T>>, String> {
        let (key, blocks) = (self.key(key), self.blocks()?);
        let Some(list) = self.first().list::<T>(&key)? else { return Ok(None) };
        match &list[..] {
            [only] => Ok(Some(vec![only.clone(); blocks])),
            _ if list.len() >= blocks => Ok(Some(list[..blocks].to_vec())),
            _ => Err(format!("{key} has {} entries for {blocks} blocks", list.len())),
        }
    }
}
