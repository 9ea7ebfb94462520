//! The one transformer block: a mixer and a feed-forward part, each of which adds to the residual
//! stream. A family's [`Description`] says which kind of each it has.

mod attention;
mod delta;
mod embedding;
mod flow;
mod layout;
mod load;
mod matrices;
mod mixture;
mod mlp;

use std::sync::Arc;

use self::attention::SelfAttention;
use self::delta::Delta;
pub(crate) use self::embedding::Embedding;
use self::embedding::InputReader;
pub(crate) use self::flow::{Activations, Stores};
use self::flow::{Exit, Step};
pub(crate) use self::layout::{Axis, Part, Projections};
pub(crate) use self::load::Loader;
use self::mixture::Mixture;
use self::mlp::Mlp;
use crate::backend::{BlockOperations, Norm};
use crate::checkpoint::{Description, FeedForwardKind, MixerKind, Norms};
use crate::error::Result;

enum Mixer<B: BlockOperations> {
    Attention(SelfAttention<B>),
    Delta(Delta<B>),
}

enum FeedForward<B: BlockOperations> {
    Mlp(Mlp<B>),
    Mixture(Mixture<B>),
}

/// A part of a block, with what stands between it and the residual stream.
struct Sublayer<B: BlockOperations, T> {
    entry: Norm<B>,
    part: T,
    exit: Exit<B>,
}

pub(crate) struct Block<B: BlockOperations> {
    mixer: Sublayer<B, Mixer<B>>,
    feed_forward: Sublayer<B, FeedForward<B>>,
    input: Option<Sublayer<B, InputReader<B>>>,
}

impl<B: BlockOperations> Block<B> {
    /// Takes a chunk that the mixer's entry has normalised through the block. With `next`, it
    /// leaves the chunk normalised for the next block.
    fn forward(&self, step: &mut Step<B>, next: Option<&Norm<B>>) -> Result<()> {
        let Self { mixer, feed_forward, input } = self;
        let output = match &mixer.part {
            Mixer::Attention(attention) => attention.forward(step)?,
            Mixer::Delta(delta) => delta.forward(step)?,
        };
        step.project_and_add(output, &mixer.exit, Some(&feed_forward.entry))?;

        let after = input.as_ref().map(|input| &input.entry).or(next);
        match &feed_forward.part {
            FeedForward::Mlp(mlp) => {
                let down = mlp.forward(step)?;
                step.project_and_add(down, &feed_forward.exit, after)?;
            }
            FeedForward::Mixture(mixture) => {
                mixture.forward(step)?;
                step.add(&feed_forward.exit, after)?;
            }
        }

        let Some(input) = input else { return Ok(()) };
        let projection = input.part.forward(step)?;
        step.project_and_add(projection, &input.exit, next)
    }
}

impl<B: BlockOperations> Loader<'_, B> {
    pub fn blocks(&self) -> Result<Vec<Block<B>>> {
        let tables = self.description.ropes.iter().map(|rope| self.rope_table(rope).map(Arc::new));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        (0..self.description.blocks.len()).map(|index| self.block(index, &tables)).collect()
    }

    fn block(&self, index: usize, rope_tables: &[Arc<B::Array<f32>>]) -> Result<Block<B>> {
        let model: &Description = self.description;
        let (kind, prefix) = (model.blocks[index], &format!("layers.{index}"));
        let norm =
            |name| self.norm(&Part::new(format!("{prefix}.{name}"), Axis::plain(model.width)));
        let identity = || Norm::identity(self.backend, Axis::plain(model.width).padded());
        let entry_norm = |name| if model.norms == Norms::After { identity() } else { norm(name) };
        let exit = |name| -> Result<_> {
            let norm = (model.norms != Norms::Before).then(|| norm(name)).transpose()?;
            Ok(Exit { norm, scale: model.update_scale, sum_scale: 1.0 })
        };

        let entry = entry_norm("input_layernorm")?;
        let part = match &kind.mixer {
            MixerKind::Attention(kind) => {
                Mixer::Attention(SelfAttention::load(self, index, kind, &entry, rope_tables)?)
            }
            MixerKind::Delta(kind) => Mixer::Delta(Delta::load(self, index, kind)?),
        };
        let mixer = Sublayer { entry, part, exit: exit("post_attention_layernorm")? };

        let entry = match model.norms {
            Norms::Before => norm("post_attention_layernorm")?,
            _ => entry_norm("pre_feedforward_layernorm")?,
        };
        let part = match kind.feed_forward {
            FeedForwardKind::Mlp { width, bias } => {
                FeedForward::Mlp(Mlp::load(self, &format!("{prefix}.mlp"), width, bias, &entry)?)
            }
            FeedForwardKind::Mixture(kind) => {
                FeedForward::Mixture(Mixture::load(self, prefix, &kind, &entry)?)
            }
        };
        let mut feed_forward = Sublayer { entry, part, exit: exit("post_feedforward_layernorm")? };

        let input = model.block_inputs.map(|inputs| -> Result<_> {
            let part = InputReader::load(self, index, inputs.width)?;
            Ok(Sublayer { entry: identity()?, part, exit: exit("post_per_layer_input_norm")? })
        });
        let mut input = input.transpose()?;
        if model.has_block_scales {
            let last = input.as_mut().map_or(&mut feed_forward.exit, |input| &mut input.exit);
            last.sum_scale = self.values(&format!("{prefix}.layer_scalar"), &[1], 1.0)?[0];
        }
        Ok(Block { mixer, feed_forward, input })
    }
}
