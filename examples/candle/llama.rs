//! A plain Llama in candle's own operations, over packed rows. It knows nothing of gramlens.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{D, DType, Device, Error, Result, Tensor, bail};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Config {
    pub num_hidden_layers: usize,
    pub hidden_size: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    head_dim: Option<usize>,
    rms_norm_eps: f64,
    rope_theta: Option<f64>,
    #[serde(default, alias = "rope_scaling")]
    rope_parameters: Value,
}

impl Config {
    pub fn head_width(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }
}

/// One sequence's keys and values for each block, as `[key head, position, head width]`.
#[derive(Clone, Default)]
pub struct Cache(Vec<[Tensor; 2]>);

impl Cache {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |[keys, _]| keys.dims()[1])
    }

    pub fn prefix(&self, len: usize) -> Result<Self> {
        let cut =
            |[keys, values]: &[Tensor; 2]| Ok([keys.narrow(1, 0, len)?, values.narrow(1, 0, len)?]);
        self.0.iter().filter(|_| len > 0).map(cut).collect::<Result<_>>().map(Self)
    }
}

/// The next tokens of a sequence.
pub struct Piece<'a> {
    pub tokens: &'a [u32],
    pub cache: &'a mut Cache,
}

/// What a block has computed for all rows of a pass.
pub struct Activations {
    /// `[row, head, head width]`, turned.
    pub queries: Tensor,
    pub keys: Tensor,
    /// `[row, head]`.
    pub log_sum_exp: Tensor,
    /// The residual stream after the block is their sum.
    pub addends: [Tensor; 2],
}

pub struct Llama {
    pub config: Config,
    weights: HashMap<String, Tensor>,
    frequencies: Tensor,
    device: Device,
}

impl Llama {
    pub fn load(directory: &Path, device: &Device) -> Result<Self> {
        let config = std::fs::read(directory.join("config.json"))?;
        let config: Config = serde_json::from_slice(&config).map_err(Error::wrap)?;
        let rope = &config.rope_parameters;
        if rope["rope_type"].as_str().is_some_and(|kind| kind != "default") {
            bail!("this example has no scaled rotary embedding");
        }
        let theta = config.rope_theta.or(rope["rope_theta"].as_f64()).unwrap_or(1e4) as f32;
        let width = config.head_width();
        let frequencies =
            (0..width / 2).map(|at| theta.powf(2.0 * at as f32 / width as f32).recip());
        let frequencies = Tensor::from_iter(frequencies, device)?;

        let mut weights =
            candle_core::safetensors::load(directory.join("model.safetensors"), device)?;
        for weight in weights.values_mut() {
            *weight = weight.to_dtype(DType::F32)?;
        }
        Ok(Self { config, weights, frequencies, device: device.clone() })
    }

    fn weight(&self, name: &str) -> Result<&Tensor> {
        let name = format!("{name}.weight");
        self.weights.get(&name).ok_or_else(|| Error::msg(format!("there is no tensor {name}")))
    }

    fn linear(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        x.matmul(&self.weight(name)?.t()?)
    }

    fn norm(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let root = (x.sqr()?.mean_keepdim(1)? + self.config.rms_norm_eps)?.sqrt()?;
        x.broadcast_div(&root)?.broadcast_mul(self.weight(name)?)
    }

    /// Tells `watch` of each block, and returns the residual stream after the last.
    pub fn forward(
        &self,
        pieces: &mut [Piece],
        mut watch: impl FnMut(usize, &Activations) -> Result<()>,
    ) -> Result<Tensor> {
        let tokens = pieces.iter().flat_map(|piece| piece.tokens).copied();
        let tokens = Tensor::from_iter(tokens, &self.device)?;
        let positions = pieces.iter().flat_map(|it| (it.cache.len()..).take(it.tokens.len()));
        let positions = Tensor::from_iter(positions.map(|it| it as f32), &self.device)?;
        let angles = positions.reshape(((), 1, 1))?.broadcast_mul(&self.frequencies)?;
        let turn = [angles.cos()?, angles.sin()?];

        let mut residual = self.weight("model.embed_tokens")?.index_select(&tokens, 0)?;
        for block in 0..self.config.num_hidden_layers {
            let name = |part: &str| format!("model.layers.{block}.{part}");
            let x = self.norm(&name("input_layernorm"), &residual)?;
            let heads = |part| {
                self.linear(&name(part), &x)?.reshape((x.dim(0)?, (), self.config.head_width()))
            };
            let queries = rotate(&heads("self_attn.q_proj")?, &turn)?;
            let keys = rotate(&heads("self_attn.k_proj")?, &turn)?;
            let values = heads("self_attn.v_proj")?;

            let (mut contexts, mut sums, mut row) = (Vec::new(), Vec::new(), 0);
            for Piece { tokens, cache } in pieces.iter_mut() {
                let own = |all: &Tensor| all.narrow(0, row, tokens.len())?.transpose(0, 1);
                let new = [own(&keys)?, own(&values)?];
                match cache.0.get_mut(block) {
                    Some([k, v]) => {
                        (*k, *v) =
                            (Tensor::cat(&[&*k, &new[0]], 1)?, Tensor::cat(&[&*v, &new[1]], 1)?)
                    }
                    None => cache.0.push(new),
                }
                let (context, sum) = attend(&own(&queries)?, &cache.0[block])?;
                contexts.push(context);
                sums.push(sum);
                row += tokens.len();
            }
            let context = Tensor::cat(&contexts, 1)?.transpose(0, 1)?.flatten_from(1)?;
            let attended = (residual + self.linear(&name("self_attn.o_proj"), &context)?)?;

            let x = self.norm(&name("post_attention_layernorm"), &attended)?;
            let gate = self.linear(&name("mlp.gate_proj"), &x)?.silu()?;
            let units = (gate * self.linear(&name("mlp.up_proj"), &x)?)?;
            let update = self.linear(&name("mlp.down_proj"), &units)?;
            residual = (&attended + &update)?;

            let log_sum_exp = Tensor::cat(&sums, 1)?.t()?;
            watch(block, &Activations { queries, keys, log_sum_exp, addends: [attended, update] })?;
        }
        Ok(residual)
    }

    /// For each row of `residual`: the log-probability of its `next` token, and the entropy.
    pub fn predict(&self, residual: &Tensor, next: &[u32]) -> Result<[Vec<f32>; 2]> {
        let head = self.weight("lm_head").or(self.weight("model.embed_tokens"))?;
        let logits = self.norm("model.norm", residual)?.matmul(&head.t()?)?;
        let all = logits.broadcast_sub(&logits.log_sum_exp(1)?.unsqueeze(1)?)?;
        let chosen = all.gather(&Tensor::new(next, &self.device)?.unsqueeze(1)?, 1)?;
        Ok([chosen.squeeze(1)?.to_vec1()?, (all.exp()? * &all)?.sum(1)?.neg()?.to_vec1()?])
    }
}

fn rotate(heads: &Tensor, [cos, sin]: &[Tensor; 2]) -> Result<Tensor> {
    let halves = heads.chunk(2, D::Minus1)?;
    let first = (halves[0].broadcast_mul(cos)? - halves[1].broadcast_mul(sin)?)?;
    let second = (halves[1].broadcast_mul(cos)? + halves[0].broadcast_mul(sin)?)?;
    Tensor::cat(&[first, second], D::Minus1)
}

/// The last positions' contexts as `[head, row, head width]`, and their log-sum-exp.
fn attend(queries: &Tensor, [keys, values]: &[Tensor; 2]) -> Result<(Tensor, Tensor)> {
    let ((heads, rows, width), (key_heads, len, _)) = (queries.dims3()?, keys.dims3()?);
    let logits = queries.reshape((key_heads, (), width))?.matmul(&keys.contiguous()?.t()?)?;
    let is_later = |at: usize| at % len > len - rows + at / len;
    let mask = (0..rows * len).map(|at| if is_later(at) { f32::NEG_INFINITY } else { 0.0 });
    let mask = Tensor::from_iter(mask, queries.device())?.reshape((rows, len))?;
    let logits =
        (logits.reshape((heads, rows, len))? / (width as f64).sqrt())?.broadcast_add(&mask)?;
    let sums = logits.log_sum_exp(2)?;
    let weights = logits.broadcast_sub(&sums.unsqueeze(2)?)?.exp()?;
    let context = weights.reshape((key_heads, (), len))?.matmul(&values.contiguous()?)?;
    Ok((context.reshape((heads, rows, width))?, sums))
}
