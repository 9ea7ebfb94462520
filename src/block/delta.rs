//! The mixer that is a gated DeltaNet, which keeps a state of fixed size in place of keys and values.

use std::collections::BTreeMap;

use super::{Activations, Axis, Loader, Part, Projections, Step};
use crate::backend::{
    BlockOperations, DeltaRule, DeltaShape, Memory, Norm, Purpose, SavedStates, Stage, TAPS,
};
use crate::checkpoint::DeltaKind;
use crate::error::Result;

/// The states that generation keeps between passes, by the block that they belong to.
pub(super) type DeltaStores<B> = BTreeMap<usize, <B as Memory>::Array<f32>>;

/// What flows through the mixer.
pub(super) struct DeltaBuffers<B: Memory> {
    inputs: B::Array<f32>,
    outputs: B::Array<f32>,
    /// The states at the forks of a pass and between its chunks.
    passing: B::Array<f32>,
}

impl<B: Memory> Default for DeltaBuffers<B> {
    fn default() -> Self {
        let (inputs, outputs, passing) = Default::default();
        Self { inputs, outputs, passing }
    }
}

pub(super) struct Delta<B: BlockOperations> {
    /// Gives the product that [`DeltaShape`] describes.
    input: B::Weight,
    rule: DeltaRule<B>,
    output: B::Weight,
    block: usize,
}

impl<B: BlockOperations> Delta<B> {
    /// Takes a chunk through the mixer. It leaves the result in [`Activations::inner`], and gives
    /// the weight that this goes through.
    pub fn forward(&self, step: &mut Step<B>) -> Result<&B::Weight> {
        let Step { queue, batch, chunk, flow, .. } = step;
        let Activations { normed, inner, product, stores, delta, .. } = flow;
        let (DeltaBuffers { inputs, outputs, passing }, rule) = (delta, &self.rule);
        let lasting = stores.delta.entry(self.block).or_default();
        let states = &mut SavedStates { lasting, passing };
        queue.run(Stage::Linear, |b| b.linear(normed, &self.input, product))?;
        queue.run(Stage::Recur, |b| {
            b.convolve(batch, chunk, rule, product, states, inputs)?;
            b.recur(batch, chunk, rule, product, inputs, states, outputs)?;
            b.gated_norm(rule, product, outputs, inner)
        })?;
        Ok(&self.output)
    }

    /// Loads the mixer of one block.
    pub fn load(loader: &Loader<B>, block: usize, kind: &DeltaKind) -> Result<Self> {
        let prefix = &format!("layers.{block}.linear_attn");
        let part = |name, axis| Part::new(format!("{prefix}.{name}"), axis);
        let (width, heads) = (Axis::plain(loader.description.width), Axis::plain(kind.value_heads));
        let values = Axis::pieces(kind.value_heads, kind.value_width);
        let channels = channels(format!("{prefix}.in_proj_qkv"), kind);
        let rule = load_rule(loader, prefix, kind, &channels)?;
        let input = &[
            channels,
            part("in_proj_z", values),
            part("in_proj_b", heads),
            part("in_proj_a", heads),
        ];
        let output = &[part("out_proj", width)];
        Ok(Self {
            input: loader.weight(&Projections::stacked(input, width, false), Purpose::General)?,
            rule,
            output: loader
                .weight(&Projections::stacked(output, values, false), Purpose::General)?,
            block,
        })
    }
}

/// The rows of the tensor that projects to the query heads, the key heads and the value heads.
fn channels(name: String, kind: &DeltaKind) -> Part {
    let keys = Axis::pieces(2 * kind.key_heads, kind.key_width);
    let values = Axis::pieces(kind.value_heads, kind.value_width);
    let rows = keys.sources().chain(values.sources().map(|row| Some(keys.len() + row?)));
    Part { name, tensor_rows: keys.len() + values.len(), rows: rows.collect() }
}

fn load_rule<B: BlockOperations>(
    loader: &Loader<B>,
    prefix: &str,
    kind: &DeltaKind,
    channels: &Part,
) -> Result<DeltaRule<B>> {
    let DeltaKind { key_width, value_heads, value_width, taps, .. } = *kind;
    let read =
        |name, shape: &[usize], usual| loader.values(&format!("{prefix}.{name}"), shape, usual);
    // A checkpoint has each channel's weight for the earliest token first.
    let stored = read("conv1d.weight", &[channels.tensor_rows, 1, taps], 0.5)?;
    let weight = |back, channel: &Option<usize>| match *channel {
        Some(channel) if back < taps => stored[channel * taps + taps - 1 - back],
        _ => 0.0,
    };
    let taps = (0..TAPS).flat_map(|back| channels.rows.iter().map(move |it| weight(back, it)));

    let (log_rates, biases) =
        (read("A_log", &[value_heads], -2.0)?, read("dt_bias", &[value_heads], 0.0)?);
    let decays = log_rates.iter().zip(biases).flat_map(|(log_rate, bias)| [log_rate.exp(), bias]);
    // Unlike the model's other norms, this one stores its weights without an offset.
    let weights = read("norm.weight", &[value_width], 1.0)?;
    let weights: Vec<_> = Axis::plain(value_width).pad(&weights).collect();
    Ok(DeltaRule {
        shape: DeltaShape::of(kind),
        taps: loader.backend.array(&taps.collect::<Vec<_>>())?,
        query_length: (key_width as f32).sqrt().recip(),
        decays: loader.backend.array(&decays.collect::<Vec<_>>())?,
        norm: Norm::new(loader.backend, &weights, value_width, loader.description.norm_epsilon)?,
    })
}
