//! Turns tokens into the first residual stream and, in some models, into an input for each block.

use super::{Activations, Axis, Loader, Part, Projections, Step};
use crate::backend::{BlockOperations, Gating, InputRows, Norm, Prediction, Purpose, Queue, Stage};
use crate::checkpoint::BlockInputs;
use crate::error::Result;

pub(crate) struct Embedding<B: BlockOperations> {
    table: B::Table,
    scale: f32,
    inputs: Option<InputEmbedding<B>>,
}

/// Makes the blocks' inputs: `(table[token] * √size + norm(projection(embedding) / √width)) / √2`,
/// where each block has a piece of this size, with a norm of its own rows.
struct InputEmbedding<B: BlockOperations> {
    table: B::Table,
    scale: f32,
    identity: Norm<B>,
    projection: B::Weight,
    norm: Norm<B>,
    /// The padded width of one block's input, and of all of them.
    width: usize,
    pitch: usize,
}

impl<B: BlockOperations> InputEmbedding<B> {
    fn load(
        loader: &Loader<B>,
        BlockInputs { vocabulary, width: size }: BlockInputs,
    ) -> Result<Self> {
        let model = loader.description;
        let (width, all) = (Axis::plain(model.width), Axis::pieces(model.blocks.len(), size));
        let projection = &[Part::new("per_layer_model_projection", all)];
        // Dividing a norm's input by √width is the same as multiplying its epsilon by the width.
        let epsilon = model.norm_epsilon * model.width as f32;
        let mut weights =
            loader.norm_weights(&Part::new("per_layer_projection_norm", Axis::plain(size)))?;
        weights.iter_mut().for_each(|weight| *weight *= std::f32::consts::FRAC_1_SQRT_2);
        Ok(Self {
            table: loader.table("embed_tokens_per_layer", vocabulary, all)?,
            scale: (size as f32 / 2.0).sqrt(),
            identity: Norm::identity(loader.backend, width.padded())?,
            projection: loader
                .weight(&Projections::stacked(projection, width, false), Purpose::General)?,
            norm: Norm::new(loader.backend, &weights, size, epsilon)?,
            width: all.pitch(),
            pitch: all.padded(),
        })
    }

    /// Adds the projection of a chunk's embeddings to what the table gave.
    fn project(&self, step: &mut Step<B>) -> Result<()> {
        step.normalize(&self.identity)?;
        let Activations { normed, product, inputs: values, .. } = step.flow;
        let inputs = InputRows {
            values,
            width: self.width,
            pitch: self.pitch,
            rows: step.chunk.rows.clone(),
        };
        step.queue.run(Stage::Linear, |b| b.linear(normed, &self.projection, product))?;
        step.queue.run(Stage::Embed, |b| b.add_inputs(product, &self.norm, inputs))
    }
}

impl<B: BlockOperations> Embedding<B> {
    pub fn load(loader: &Loader<B>) -> Result<Self> {
        let model = loader.description;
        Ok(Self {
            table: loader.table("embed_tokens", model.vocabulary, Axis::plain(model.width))?,
            scale: model.embedding_scale,
            inputs: model.block_inputs.map(|it| InputEmbedding::load(loader, it)).transpose()?,
        })
    }

    /// Starts the flow of a batch, whose predicted tokens are in `last`.
    pub fn run(
        &self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        last: &B::Array<Prediction>,
        flow: &mut Activations<B>,
    ) -> Result<()> {
        queue.run(Stage::Embed, |b| {
            b.embed(batch, last, &self.table, self.scale, &mut flow.residual)
        })?;
        let Some(inputs) = &self.inputs else { return Ok(()) };
        queue.run(Stage::Embed, |b| {
            b.embed(batch, last, &inputs.table, inputs.scale, &mut flow.inputs)
        })?;
        batch.chunks.iter().try_for_each(|chunk| {
            inputs.project(&mut Step { queue, batch, chunk, flow, keep_diagonal: false })
        })
    }
}

/// The part with which a block reads its input: `projection(activation(gate(x)) * input)`.
pub(super) struct InputReader<B: BlockOperations> {
    gate: B::Weight,
    gating: Gating,
    projection: B::Weight,
    block: usize,
    /// All blocks' inputs, as in a row of [`Activations::inputs`].
    inputs: Axis,
}

impl<B: BlockOperations> InputReader<B> {
    pub fn load(loader: &Loader<B>, block: usize, size: usize) -> Result<Self> {
        let model = loader.description;
        let weight = |name, outputs, inputs| {
            let part = Part::new(format!("layers.{block}.{name}"), Axis::plain(outputs));
            loader.weight(
                &Projections::stacked(&[part], Axis::plain(inputs), false),
                Purpose::General,
            )
        };
        Ok(Self {
            gate: weight("per_layer_input_gate", size, model.width)?,
            gating: model.activation.into(),
            projection: weight("per_layer_projection", model.width, size)?,
            block,
            inputs: Axis::pieces(model.blocks.len(), size),
        })
    }

    /// Leaves the gated input in [`Activations::inner`], and gives the weight that it goes through.
    pub fn forward(&self, step: &mut Step<B>) -> Result<&B::Weight> {
        let Activations { normed, inner, product, inputs: values, .. } = step.flow;
        let (width, pitch) = (self.inputs.pitch(), self.inputs.padded());
        let inputs = InputRows { values, width, pitch, rows: step.chunk.rows.clone() };
        step.queue.run(Stage::Linear, |b| {
            b.linear(normed, &self.gate, product)?;
            b.gate_input(product, self.gating, inputs, self.block, inner)
        })?;
        Ok(&self.projection)
    }
}
