//! Writes a config's RoPE settings. The converter keeps some as keys and some as tensors.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use super::Gguf;
use super::config::merge;

pub(super) const DIVISORS: &str = "rope_freqs.weight";
pub(super) const LONG: &str = "rope_factors_long.weight";
pub(super) const SHORT: &str = "rope_factors_short.weight";

/// A head has far fewer pairs than this.
const MAX_PAIRS: usize = 1 << 12;
/// The converter stops a pair from turning with a divisor of 1e30.
const STOPS: f32 = 1e20;

/// The share of a head that gives so many entries when the product is rounded down.
fn share(entries: usize, head_width: usize) -> f64 {
    if entries == head_width { 1.0 } else { (entries as f64 + 0.5) / head_width as f64 }
}

/// Gives the settings from which the converter made these divisors, if they can be told. The
/// frequencies are then the original's to the last bit, so that the two count as one model.
fn settings_behind(divisors: &[f32], theta: f64) -> Option<Value> {
    let turning = divisors.iter().take_while(|&&it| it == 1.0).count();
    if divisors[turning..].iter().all(|&it| it >= STOPS) {
        let share = share(2 * turning, 2 * divisors.len());
        return Some(json!({"rope_type": "proportional", "partial_rotary_factor": share}));
    }
    // The published models of this type differ only in their factor, which is the last divisor.
    let (low, high, trained) = (1.0, 4.0, 8192.0);
    let factor = f64::from(*divisors.last()?);
    let fits = |(pair, &divisor): (usize, &f32)| {
        let wavelength = TAU * theta.powf(pair as f64 / divisors.len() as f64);
        let kept = ((trained / wavelength - low) / (high - low)).clamp(0.0, 1.0);
        (f64::from(divisor) * ((1.0 - kept) / factor + kept) - 1.0).abs() < 1e-5
    };
    divisors.iter().enumerate().all(fits).then(|| {
        json!({
            "rope_type": "llama3", "factor": factor, "low_freq_factor": low,
            "high_freq_factor": high, "original_max_position_embeddings": trained,
        })
    })
}

impl Gguf {
    /// `head_width` is that of the blocks without a window.
    pub(super) fn ropes(&self, head_width: usize) -> Result<Value, String> {
        if self.architecture.name == "granite"
            && self.optional("rope.scaling.finetuned")? == Some(false)
        {
            return Err("it has no RoPE, which is not supported in this family".into());
        }
        let theta = self.optional("rope.freq_base")?.unwrap_or(10_000.0);
        let trained = self.optional::<usize>("rope.scaling.original_context_length")?;
        let turned = self.optional("rope.dimension_count")?.unwrap_or(head_width);
        let mut global = json!({
            "rope_theta": theta,
            "partial_rotary_factor": share(turned, head_width),
            "original_max_position_embeddings": trained.unwrap_or(self.size("context_length")?),
        });
        merge(&mut global, self.scaling()?);
        if let Some(divisors) = self.factors(DIVISORS)? {
            if 2 * divisors.len() != turned {
                return Err(format!("{DIVISORS} does not have an entry for each of RoPE's pairs"));
            }
            let known = settings_behind(&divisors, theta).filter(|_| global["rope_type"].is_null());
            merge(&mut global, known.unwrap_or_else(|| json!({"divisors": divisors})));
        }
        let trained = global["original_max_position_embeddings"].clone();
        let parameters = if self.architecture.has_local_rope {
            let local = self.optional("rope.freq_base_swa")?.or(self.architecture.local_theta);
            let local = json!({"rope_theta": local.unwrap_or(theta)});
            json!({"full_attention": global, "sliding_attention": local})
        } else {
            global
        };
        Ok(json!({"rope_parameters": parameters, "original_max_position_embeddings": trained}))
    }

    fn scaling(&self) -> Result<Value, String> {
        let number = |key: &str| self.optional::<f64>(&format!("rope.scaling.{key}"));
        let factor = number("factor")?.or(self.optional("rope.scale_linear")?);
        let factor = factor.filter(|&it| it != 0.0);
        let amplitude = number("attn_factor")?;
        if let Some(long) = self.factors(LONG)? {
            return Ok(json!({
                "rope_type": "longrope", "long_factor": long, "short_factor": self.factors(SHORT)?,
                "attention_factor": amplitude.unwrap_or(1.0),
            }));
        }
        match (self.optional("rope.scaling.type")?.unwrap_or("linear"), factor) {
            ("yarn", _) => {
                let truncate = self.optional("rope.scaling.yarn_truncate")?;
                Ok(json!({
                    "rope_type": "yarn",
                    "factor": factor.unwrap_or(1.0),
                    "attention_factor": number("yarn_attn_factor")?.or(amplitude),
                    "beta_fast": number("yarn_beta_fast")?,
                    "beta_slow": number("yarn_beta_slow")?,
                    "mscale": 1,
                    "mscale_all_dim": number("yarn_log_multiplier")?,
                    "truncate": truncate.unwrap_or(self.architecture.truncates_yarn),
                    "llama_4_scaling_beta": self.query_growth()?,
                }))
            }
            _ if amplitude.is_some_and(|it| it != 1.0) || self.query_growth()? != 0.0 => {
                Err("its attention is rescaled without YaRN, which is not supported".into())
            }
            ("none", _) | ("linear", None) => Ok(Value::Null),
            ("linear", Some(factor)) => Ok(json!({"rope_type": "linear", "factor": factor})),
            (other, _) => Err(format!("RoPE scaling {other:?} is not supported in this file")),
        }
    }

    fn query_growth(&self) -> Result<f64, String> {
        Ok(self.optional("attention.temperature_scale")?.unwrap_or(0.0))
    }

    /// Reads a tensor that has a number for each pair.
    fn factors(&self, name: &str) -> Result<Option<Vec<f32>>, String> {
        let Some((_, stored)) = self.stored(name) else { return Ok(None) };
        let [pairs @ ..=MAX_PAIRS] = stored.shape[..] else {
            return Err(format!("{name} has the shape {:?}, which fits no head", stored.shape));
        };
        let factors = self.rows(name, &stored.shape, 0..1, |row| row)?.values(0, pairs);
        match factors.iter().all(|it| it.is_finite() && *it > 0.0) {
            true => Ok(Some(factors)),
            false => Err(format!("{name} has an entry that is no positive number")),
        }
    }
}
