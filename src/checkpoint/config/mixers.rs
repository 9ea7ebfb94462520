//! Reads the mixer of each block from a config.

use serde_json::{Map, Value};

use super::families::{Ropes, Windows};
use super::{Config, MAX_BLOCKS, MAX_HEADS};
use crate::checkpoint::{AttentionKind, DeltaKind, KeySource, MixerKind, QueryGrowth, Rope, rope};

/// The widest head that the attention kernels take.
const MAX_HEAD_WIDTH: usize = 512;
/// The widest head of a gated DeltaNet, and the longest convolution, that its kernels take.
const MAX_DELTA_WIDTH: usize = 128;
const MAX_TAPS: usize = 4;

pub(super) const GLOBAL: &str = "full_attention";
pub(super) const LOCAL: &str = "sliding_attention";
const RECURRENT: &str = "linear_attention";
const TRAINED_LENGTH: &str = "original_max_position_embeddings";

#[derive(Clone, Copy, PartialEq)]
enum LayerType {
    Global,
    Local,
    Recurrent,
}

pub(super) struct Mixers {
    pub kinds: Vec<MixerKind>,
    pub ropes: Vec<Rope>,
    /// As [`Description::long_after`](crate::checkpoint::Description::long_after).
    pub long_after: Option<usize>,
}

impl Config {
    pub(super) fn mixers(&self) -> Result<Mixers, String> {
        let count = self.size("num_hidden_layers", MAX_BLOCKS)?;
        let is_off = self.reads("use_sliding_window") && !self.flag("use_sliding_window")?;
        let window = if is_off { None } else { self.optional_size("sliding_window", usize::MAX)? };
        let rotated = self.rotated_blocks(count)?;
        let types = self.layer_types(window.is_some(), &rotated)?;
        let mut mixers = Mixers { kinds: Vec::new(), ropes: Vec::new(), long_after: None };
        for (block, &layer_type) in types.iter().enumerate() {
            let is_local = layer_type == LayerType::Local;
            if layer_type == LayerType::Recurrent {
                mixers.kinds.push(MixerKind::Delta(self.delta()?));
                continue;
            }
            if is_local && window.is_none() {
                return Err(format!("there are {LOCAL} layers, but no sliding_window is in use"));
            }
            let plain = self.of_block(block, is_local)?.attention()?;
            let settings = self.rope_settings(is_local)?;
            let query_growth = self.query_growth(&settings)?;
            let positions = self.size("max_position_embeddings", usize::MAX)?;
            let (mut rope, long_after) = rope::read(settings, plain.head_width, positions)?;
            if !rotated[block] {
                rope = Rope { frequencies: Vec::new(), amplitude: 1.0, ..rope };
            }
            mixers.long_after = mixers.long_after.or(long_after);
            let index = mixers.ropes.iter().position(|known| *known == rope);
            mixers.kinds.push(MixerKind::Attention(AttentionKind {
                window: window.filter(|_| is_local),
                rope: index.unwrap_or(mixers.ropes.len()),
                query_growth,
                keys: self.key_source(block, &types)?,
                ..plain
            }));
            mixers.ropes.extend(index.is_none().then_some(rope));
        }
        Ok(mixers)
    }

    /// Says for each block whether it has RoPE.
    fn rotated_blocks(&self, count: usize) -> Result<Vec<bool>, String> {
        // transformers reads this list's first entries, however many it has.
        if let Some(list) = self.optional::<Vec<u8>>("no_rope_layers")? {
            let first = list.get(..count).ok_or("no_rope_layers has too few entries")?;
            return Ok(first.iter().map(|&has_rope| has_rope != 0).collect());
        }
        let period = self.optional_size("no_rope_layer_interval", usize::MAX)?;
        Ok((1..=count).map(|number| period.is_none_or(|it| !number.is_multiple_of(it))).collect())
    }

    fn layer_types(&self, has_window: bool, rotated: &[bool]) -> Result<Vec<LayerType>, String> {
        let count = rotated.len();
        let interval = self.optional_size("full_attention_interval", usize::MAX)?;
        let (other_name, other) = if interval.is_some() {
            (RECURRENT, LayerType::Recurrent)
        } else {
            (LOCAL, LayerType::Local)
        };
        let all_but_every =
            |period: usize| (1..=count).map(|it| !it.is_multiple_of(period)).collect();
        let is_other: Vec<bool> = match self.for_each_block::<String>("layer_types", count)? {
            Some(names) => match names.iter().find(|&name| name != GLOBAL && name != other_name) {
                Some(name) => {
                    return Err(format!(
                        "layer type {name:?} is not supported; {GLOBAL} and {other_name} are"
                    ));
                }
                None => names.iter().map(|name| name == other_name).collect(),
            },
            None => match (interval, self.family.windows) {
                (Some(interval), _) => all_but_every(interval),
                (_, Windows::All) => vec![has_window; count],
                (_, Windows::Late) => {
                    let first: usize = self.required("max_window_layers")?;
                    (0..count).map(|block| has_window && block >= first).collect()
                }
                (_, Windows::Period(usual)) => all_but_every(
                    self.optional_size("sliding_window_pattern", usize::MAX)?.unwrap_or(usual),
                ),
                (_, Windows::WithoutRope) => rotated.iter().map(|it| has_window && !it).collect(),
            },
        };
        let mut types: Vec<_> =
            is_other.into_iter().map(|it| if it { other } else { LayerType::Global }).collect();
        // Where global blocks have a shape of their own, transformers makes the last block one.
        if self.reads("global_head_dim") {
            types[count - 1] = LayerType::Global;
        }
        Ok(types)
    }

    /// Gives the config with the sizes of one block's heads.
    fn of_block(&self, block: usize, is_local: bool) -> Result<Self, String> {
        const SIZES: [&str; 2] = ["head_dim", "num_key_value_heads"];
        let listed = self.optional::<Map<String, Value>>("per_layer_config")?;
        if !self.reads("global_head_dim") {
            return match listed.is_some_and(|it| !it.is_empty()) {
                true => Err("per_layer_config is not supported in this family".into()),
                false => Ok(self.clone()),
            };
        }
        let mut own = Map::new();
        if let Some(listed) = listed {
            let entry = listed.iter().find(|(number, _)| number.parse() == Ok(block));
            own.extend(entry.and_then(|it| it.1.as_object().cloned()).unwrap_or_default());
            if let Some(key) = own.keys().find(|key| !SIZES.contains(&key.as_str())) {
                return Err(format!("{key} is not supported in per_layer_config"));
            }
        } else if !is_local {
            own.insert(SIZES[0].into(), self.required("global_head_dim")?);
            let kv_heads = self.optional("num_global_key_value_heads")?;
            if let (Some(kv_heads), true) = (kv_heads, self.flag("attention_k_eq_v")?) {
                own.insert(SIZES[1].into(), kv_heads);
            }
        }
        Ok(self.with(own))
    }

    /// Reads what does not depend on a block's place.
    fn attention(&self) -> Result<AttentionKind, String> {
        let heads = self.size("num_attention_heads", MAX_HEADS)?;
        let kv_heads = self.optional_size("num_key_value_heads", MAX_HEADS)?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            return Err(format!(
                "num_attention_heads {heads} is no multiple of num_key_value_heads {kv_heads}"
            ));
        }
        let head_width = self.optional("head_dim")?.unwrap_or(self.width()? / heads);
        if !(2..=MAX_HEAD_WIDTH).contains(&head_width) || !head_width.is_multiple_of(2) {
            return Err(format!(
                "head_dim is {head_width}; even widths from 2 to {MAX_HEAD_WIDTH} are supported"
            ));
        }
        let usual = if self.family.scales_queries { head_width as f64 } else { 1.0 };
        let divisor = self.factor("query_pre_attn_scalar")?.unwrap_or(usual);
        let scale = self.factor("attention_multiplier")?.unwrap_or(divisor.powf(-0.5));
        let bias = self.flag("attention_bias")?;
        Ok(AttentionKind {
            cap: self.factor("attn_logit_softcapping")?.map(|cap| cap as f32),
            head_norms: self.family.head_norms,
            has_sinks: self.family.has_sinks,
            is_gated: self.family.is_gated,
            qkv_bias: bias || self.family.qkv_bias,
            output_bias: bias,
            ..AttentionKind::plain(kv_heads, head_width, scale as f32)
        })
    }

    /// The last `num_kv_shared_layers` blocks each read the last earlier block of their type.
    fn key_source(&self, block: usize, types: &[LayerType]) -> Result<KeySource, String> {
        let sharing = self.optional("num_kv_shared_layers")?.unwrap_or(0);
        let owners = &types[..types.len().saturating_sub(sharing)];
        if block >= owners.len() {
            let owner = owners.iter().rposition(|&it| it == types[block]);
            return owner.map(KeySource::Block).ok_or_else(|| {
                format!("num_kv_shared_layers is {sharing}, which leaves layer {block} no keys")
            });
        }
        let is_one = types[block] == LayerType::Global && self.flag("attention_k_eq_v")?;
        Ok(if is_one { KeySource::OneProjection } else { KeySource::Own })
    }

    fn delta(&self) -> Result<DeltaKind, String> {
        let key_heads = self.size("linear_num_key_heads", MAX_HEADS)?;
        let value_heads = self.size("linear_num_value_heads", MAX_HEADS)?;
        if !value_heads.is_multiple_of(key_heads) {
            return Err(format!(
                "linear_num_value_heads {value_heads} is no multiple of linear_num_key_heads \
                 {key_heads}"
            ));
        }
        Ok(DeltaKind {
            key_heads,
            key_width: self.size("linear_key_head_dim", MAX_DELTA_WIDTH)?,
            value_heads,
            value_width: self.size("linear_value_head_dim", MAX_DELTA_WIDTH)?,
            taps: self.size("linear_conv_kernel_dim", MAX_TAPS)?,
        })
    }

    fn query_growth(&self, rope: &Map<String, Value>) -> Result<Option<QueryGrowth>, String> {
        const RATE: &str = "llama_4_scaling_beta";
        if !self.reads(RATE) || rope.get(RATE).is_none_or(|it| it.as_f64() == Some(0.0)) {
            return Ok(None);
        }
        let settings = self.with(rope.clone());
        let period = || settings.size(TRAINED_LENGTH, u32::MAX as usize);
        settings
            .factor(RATE)?
            .map(|it| Ok(QueryGrowth { rate: it as f32, period: period()? }))
            .transpose()
    }

    /// `rope_parameters` for one kind of block, with the keys of transformers 4 merged in.
    fn rope_settings(&self, is_local: bool) -> Result<Map<String, Value>, String> {
        let (parameters, scaling) = (self.object("rope_parameters")?, self.object("rope_scaling")?);
        let (ropes, mut theta) = (self.family.ropes, self.optional::<Value>("rope_theta")?);
        let mut settings = if let Ropes::ByWindow(usual) = ropes {
            if let Some(key) = parameters.keys().find(|&key| key != LOCAL && key != GLOBAL) {
                return Err(format!("rope_parameters.{key} must be under {GLOBAL} or {LOCAL}"));
            }
            if is_local {
                theta = self.optional("rope_local_base_freq")?.or(Some(usual.into()));
            }
            let own = parameters.get(if is_local { LOCAL } else { GLOBAL });
            let scaling = scaling.into_iter().filter(|_| !is_local);
            own.and_then(Value::as_object).into_iter().flat_map(Map::clone).chain(scaling).collect()
        } else {
            let mut settings = if scaling.is_empty() { parameters } else { scaling };
            settings.extend(self.optional(TRAINED_LENGTH)?.map(|it| (TRAINED_LENGTH.into(), it)));
            settings
        };
        if settings.values().any(Value::is_object) {
            return Err("this family has no RoPE settings for each layer type".into());
        }
        settings.entry("rope_theta").or_insert(theta.unwrap_or_default());

        for key in ["type", "rope_type"] {
            let meant = match settings.get(key).and_then(Value::as_str) {
                Some("mrope") => "default",
                Some("su" | "yarn") if ropes == Ropes::PartialOrLong => "longrope",
                _ => continue,
            };
            settings[key] = meant.into();
        }
        let is_proportional = settings.get("rope_type").is_some_and(|it| it == "proportional");
        let may_be_partial =
            is_proportional || matches!(ropes, Ropes::Partial | Ropes::PartialOrLong);
        let share = self.optional("partial_rotary_factor")?.unwrap_or_default();
        match settings.entry("partial_rotary_factor").or_insert(share).as_f64() {
            Some(share) if share != 1.0 && !may_be_partial => Err(format!(
                "partial_rotary_factor {share} is not supported in this family; only 1 is"
            )),
            _ => Ok(settings),
        }
    }
}
