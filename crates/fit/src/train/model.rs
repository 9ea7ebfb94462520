//! The networks of [`gramlens_probe`] in candle.
//!
//! candle's fused norm, softmax and rotation have no backward pass, and would silently cut off all
//! that comes before them. So this uses the plain forms.

use std::collections::BTreeMap;

use candle_core::{D, Device, Module, Result, Tensor, Var};
use candle_nn::Linear;
use candle_nn::ops::{rms_norm_slow, softmax};
use candle_nn::rotary_emb::rope_slow;
use gramlens_probe::{Encoder, Network};

use super::examples::Standard;

/// These are a probe's tensors by name, as its file has them.
pub type Tensors = BTreeMap<String, Vec<f32>>;

/// These tensors are not learned. A softmax ignores the last, as it is added to every score.
pub(super) const CONSTANTS: [&str; 3] = ["input.mean", "input.scale", "scorer.1.bias"];
/// One pass takes at most so many rows, padding included, which bounds its memory.
pub(super) const PASS_ROWS: usize = 1024;

impl From<Standard> for Tensors {
    fn from(Standard { mean, scale }: Standard) -> Self {
        Self::from([("input.mean".into(), mean), ("input.scale".into(), scale)])
    }
}

pub(super) struct Model {
    encoder: Option<Encoder>,
    /// This is the width of a pooled vector, or of a token's state.
    row_width: usize,
    tensors: BTreeMap<String, Tensor>,
    /// The parameters share their memory with `tensors`.
    pub parameters: BTreeMap<String, Var>,
}

impl Model {
    /// Builds the network from its tensors. `width` is that of a state.
    pub fn new(network: &Network, width: usize, values: &Tensors) -> Result<Self> {
        let (mut tensors, mut parameters) = (BTreeMap::new(), BTreeMap::new());
        for (name, shape) in network.tensors(width) {
            let mut tensor = Tensor::from_slice(&values[&name], shape, &Device::Cpu)?;
            if !CONSTANTS.contains(&&*name) {
                let parameter = Var::from_tensor(&tensor)?;
                tensor = parameter.as_tensor().clone();
                parameters.insert(name.clone(), parameter);
            }
            tensors.insert(name, tensor);
        }
        let row_width = values["input.mean"].len();
        Ok(Self { encoder: network.encoder(), row_width, tensors, parameters })
    }

    pub fn values(&self) -> Result<Tensors> {
        let values =
            |(name, it): (&String, &Tensor)| Ok((name.clone(), it.flatten_all()?.to_vec1()?));
        self.tensors.iter().map(values).collect()
    }

    /// Returns the logit of each input, which is one pooled row or a row for each token.
    pub fn predict(&self, inputs: &[&[f32]]) -> Result<Vec<f64>> {
        let mut logits = vec![0.0; inputs.len()];
        for pass in self.passes(inputs, (0..inputs.len()).collect()) {
            let found = self.logits(&Vec::from_iter(pass.iter().map(|&at| inputs[at])))?;
            for (at, logit) in pass.into_iter().zip(found.to_vec1::<f32>()?) {
                logits[at] = logit.into();
            }
        }
        Ok(logits)
    }

    /// Divides the `chosen` inputs into passes of like lengths.
    pub fn passes(&self, inputs: &[&[f32]], mut chosen: Vec<usize>) -> Vec<Vec<usize>> {
        chosen.sort_by_key(|&at| inputs[at].len());
        let mut passes = Vec::new();
        while let Some(&longest) = chosen.last() {
            let count = (PASS_ROWS * self.row_width / inputs[longest].len()).max(1);
            passes.push(chosen.split_off(chosen.len().saturating_sub(count)));
        }
        passes
    }

    /// Computes the logits of these inputs in one pass.
    pub fn logits(&self, inputs: &[impl AsRef<[f32]>]) -> Result<Tensor> {
        let rows = |input: &[f32]| input.len() / self.row_width;
        let length = inputs.iter().map(|input| rows(input.as_ref())).max().unwrap_or(0);
        let (mut padded, mut mask) = (Vec::new(), Vec::new());
        let (mean, scale) = (&self.tensors["input.mean"], &self.tensors["input.scale"]);
        let filler = mean.to_vec1::<f32>()?;
        for input in inputs.iter().map(AsRef::as_ref) {
            padded.extend(input);
            (rows(input)..length).for_each(|_| padded.extend(&filler));
            mask.extend((0..length).map(|at| if at < rows(input) { 0.0 } else { f32::MIN }));
        }
        let x: Tensor = Tensor::from_vec::<_, f32>(padded, ((), self.row_width), &Device::Cpu)?;
        let mut x = x.broadcast_sub(mean)?.broadcast_mul(scale)?;
        if let Some(encoder) = &self.encoder {
            let mask = Tensor::from_vec(mask, (inputs.len(), 1, length), &Device::Cpu)?;
            x = self.encode(encoder, &x, &mask)?;
        }
        self.stack("head", &x)?.flatten_all()
    }

    fn dense(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let bias = self.tensors.get(&format!("{name}.bias")).cloned();
        Linear::new(self.tensors[&format!("{name}.weight")].clone(), bias).forward(x)
    }

    fn stack(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let later = (1..).map(|layer| format!("{name}.{layer}"));
        later
            .take_while(|layer| self.tensors.contains_key(&format!("{layer}.weight")))
            .try_fold(self.dense(&format!("{name}.0"), x)?, |x, it| self.dense(&it, &x.relu()?))
    }

    /// Runs the transformer, which maps `[input × token, state]` to `[input, width]`. The mask is
    /// `[input, 1, token]`.
    fn encode(&self, encoder: &Encoder, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (inputs, _, length) = mask.dims3()?;
        let positions = Tensor::arange(0.0, length as f32, &Device::Cpu)?.unsqueeze(1)?;
        let frequencies = Tensor::new(&encoder.frequencies[..], &Device::Cpu)?;
        let angles = positions.broadcast_mul(&frequencies.unsqueeze(0)?)?;
        let (cos, sin) = (angles.cos()?, angles.sin()?);

        let mut x = self.stack("project", x)?;
        for layer in 0..encoder.blocks {
            let dense = |part, x: &Tensor| self.dense(&format!("layers.{layer}.{part}"), x);
            let norm = |part, x: &Tensor| {
                let weight = &self.tensors[&format!("layers.{layer}.{part}.weight")];
                rms_norm_slow(x, weight, encoder.norm_epsilon)
            };
            let normed = norm("input_layernorm", &x)?;
            let heads = |part| {
                let shape = (inputs, length, encoder.heads, encoder.head_width);
                dense(part, &normed)?.reshape(shape)?.transpose(1, 2)?.contiguous()
            };
            let queries = rope_slow(&heads("self_attn.q_proj")?, &cos, &sin)?.contiguous()?;
            let keys = rope_slow(&heads("self_attn.k_proj")?, &cos, &sin)?.contiguous()?;
            let scores = (queries.matmul(&keys.t()?)? * f64::from(encoder.query_scale))?;
            let attention = softmax(&scores.broadcast_add(&mask.unsqueeze(1)?)?, D::Minus1)?;
            let context = attention.matmul(&heads("self_attn.v_proj")?)?;
            let context = context.transpose(1, 2)?.reshape(x.shape())?;
            x = (x + dense("self_attn.o_proj", &context)?)?;

            let normed = norm("post_attention_layernorm", &x)?;
            let gated = dense("mlp.gate_proj", &normed)?.silu()? * dense("mlp.up_proj", &normed)?;
            x = (x + dense("mlp.down_proj", &gated?)?)?;
        }
        let scores = (self.stack("scorer", &x)?.reshape(mask.shape())? + mask)?;
        softmax(&scores, D::Minus1)?.matmul(&x.reshape((inputs, length, ()))?)?.squeeze(1)
    }
}
