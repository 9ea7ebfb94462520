//! RoPE frequencies from a config's settings.
//!
//! An error of one unit in a frequency grows with the position, so every step rounds to f32 where
//! transformers' does; there, a number divided by a tensor is the tensor's reciprocal times it.

use std::f64::consts::TAU;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Rope;

/// One RoPE's settings, after the config's older spellings have been merged into them.
#[derive(Deserialize)]
struct Settings {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: f64,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    attention_factor: Option<f64>,
    mscale: Option<f64>,
    mscale_all_dim: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: Option<bool>,
    short_factor: Option<Vec<f32>>,
    long_factor: Option<Vec<f32>>,
    /// This is no key of transformers. A GGUF file has such a list in place of `llama3`'s settings.
    divisors: Option<Vec<f32>>,
}

/// Makes the rotary embedding that a config's settings describe. `positions` is the model's
/// `max_position_embeddings`. If it has long frequencies, the length after which they apply comes
/// with it.
pub(super) fn read(
    settings: Map<String, Value>,
    head_width: usize,
    positions: usize,
) -> Result<(Rope, Option<usize>), String> {
    let settings = Settings::deserialize(settings).map_err(|e| format!("RoPE settings: {e}"))?;
    let kind = match (settings.rope_type.as_deref(), settings.older_type.as_deref()) {
        (Some(new), Some(old)) if new != old => {
            return Err(format!("RoPE type is {old:?} but rope_type is {new:?}; set them alike"));
        }
        (new, old) => new.or(old).unwrap_or("default"),
    };
    let need = |value: Option<f64>, name: &str| value.ok_or(format!("{kind} RoPE needs {name}"));
    let trained = settings.original_max_position_embeddings.unwrap_or(positions as f64);
    let base = f64::from(settings.rope_theta as f32);
    let share = settings.partial_rotary_factor.unwrap_or(1.0);
    let turned = (head_width as f64 * share) as usize;
    // A proportional RoPE keeps the pairs and the frequencies of a whole head, and stops early.
    let rotary_width = if kind == "proportional" { head_width } else { turned };
    if !(0.0..=1.0).contains(&share) || !rotary_width.is_multiple_of(2) {
        return Err(format!("partial_rotary_factor {share} must leave an even share of a head"));
    }
    let periods = (0..turned / 2)
        .map(|pair| base.powf(f64::from((2 * pair) as f32 / rotary_width as f32)) as f32);
    let plain = periods.clone().map(f32::recip);
    let unscaled = |frequencies| Rope { head_width, rotary_width, ..Rope::whole(frequencies) };
    let factor = settings.factor.unwrap_or(positions as f64 / trained);
    let mut rope = match kind {
        "default" => unscaled(plain.collect()),
        "linear" => {
            let factor = need(settings.factor, "factor")? as f32;
            unscaled(plain.map(|frequency| frequency / factor).collect())
        }
        "llama3" => {
            let factor = need(settings.factor, "factor")? as f32;
            let low = need(settings.low_freq_factor, "low_freq_factor")?;
            let high = need(settings.high_freq_factor, "high_freq_factor")?;
            unscaled(plain.map(|frequency| llama3(frequency, factor, low, high, trained)).collect())
        }
        "proportional" => {
            let factor = settings.factor.unwrap_or(1.0) as f32;
            unscaled(plain.map(|frequency| frequency / factor).collect())
        }
        "yarn" => Rope {
            amplitude: yarn_amplitude(&settings, factor) as f32,
            ..unscaled(yarn(&settings, periods.collect(), factor as f32, trained))
        },
        "longrope" => {
            let slowed = |factors: &Option<Vec<f32>>, name: &str| match factors {
                Some(factors) if factors.len() == turned / 2 => {
                    Ok(periods.clone().zip(factors).map(|(it, by)| (by * it).recip()).collect())
                }
                _ => Err(format!("longrope needs a {name} of {} numbers", turned / 2)),
            };
            let usual = (1.0 + factor.max(1.0).ln() / trained.ln()).sqrt();
            Rope {
                amplitude: settings.attention_factor.unwrap_or(usual) as f32,
                long_frequencies: Some(slowed(&settings.long_factor, "long_factor")?),
                ..unscaled(slowed(&settings.short_factor, "short_factor")?)
            }
        }
        _ => {
            return Err(format!(
                "RoPE of type {kind:?} is not supported; default, linear, llama3, longrope, \
                 proportional and yarn are"
            ));
        }
    };
    if let Some(divisors) = &settings.divisors {
        if divisors.len() != rope.frequencies.len() {
            return Err(format!("RoPE needs {} divisors, not {}", turned / 2, divisors.len()));
        }
        rope.frequencies.iter_mut().zip(divisors).for_each(|(frequency, by)| *frequency /= by);
    }
    let frequencies = rope.frequencies.iter().chain(rope.long_frequencies.iter().flatten());
    if !frequencies.chain([&rope.amplitude]).all(|x| x.is_finite() && *x > 0.0) {
        return Err("rope_theta and RoPE's factors must be positive numbers".into());
    }
    let long_after = rope.long_frequencies.as_ref().map(|_| trained as usize);
    Ok((rope, long_after))
}

/// Slows the long waves, keeps the short ones and blends those between.
fn llama3(frequency: f32, factor: f32, low: f64, high: f64, trained: f64) -> f32 {
    let wavelength = frequency.recip() * TAU as f32;
    if wavelength > (trained / low) as f32 {
        frequency / factor
    } else if wavelength < (trained / high) as f32 {
        frequency
    } else {
        let kept = (wavelength.recip() * trained as f32 - low as f32) / (high - low) as f32;
        (1.0 - kept) * frequency / factor + kept * frequency
    }
}

/// Scales the frequencies as `llama3` does, but with a blend that is linear in the pair's index.
/// `periods` are in positions a radian.
fn yarn(settings: &Settings, periods: Vec<f32>, factor: f32, trained: f64) -> Vec<f32> {
    let head_width = 2.0 * periods.len() as f64;
    let pair_with_turns = |turns: Option<f64>, default: f64| {
        let turns = nonzero(turns).unwrap_or(default);
        head_width * (trained / (turns * TAU)).ln() / (2.0 * settings.rope_theta.ln())
    };
    let mut first = pair_with_turns(settings.beta_fast, 32.0);
    let mut last = pair_with_turns(settings.beta_slow, 1.0);
    if settings.truncate.unwrap_or(true) {
        (first, last) = (first.floor(), last.ceil());
    }
    let (first, last) = (first.max(0.0), last.min(head_width - 1.0));
    let length = if first == last { 0.001 } else { last - first };
    let blend = |(pair, period): (usize, f32)| {
        let kept = 1.0 - ((pair as f32 - first as f32) / length as f32).clamp(0.0, 1.0);
        (factor * period).recip() * (1.0 - kept) + period.recip() * kept
    };
    periods.into_iter().enumerate().map(blend).collect()
}

fn yarn_amplitude(settings: &Settings, factor: f64) -> f64 {
    let gain = |weight: f64| 0.1 * weight * factor.max(1.0).ln() + 1.0;
    let derived = match (nonzero(settings.mscale), nonzero(settings.mscale_all_dim)) {
        (Some(above), Some(below)) => gain(above) / gain(below),
        _ => gain(1.0),
    };
    settings.attention_factor.unwrap_or(derived)
}

/// transformers reads a zero as a setting left out.
fn nonzero(value: Option<f64>) -> Option<f64> {
    value.filter(|&value| value != 0.0)
}
