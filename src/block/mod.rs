//! The one transformer block. A family's [`Description`] says which of its parts exist.

mod load;

use std::sync::Arc;

pub(crate) use self::load::{Axis, Loader, Projections, Source};
use crate::backend::{Attention, Heads, Norm, Queue, Residual, Stage, Transformer, Update};
use crate::checkpoint::{Activation, Description, Element};
use crate::error::Result;
use crate::plan::Chunk;

pub(crate) struct Block<B: Transformer> {
    attention_norm: Norm<B>,
    qkv: B::Weight,
    attention: Attention<B>,
    output: B::Weight,
    output_norm: Option<Norm<B>>,
    mlp_norm: Norm<B>,
    gate_up: B::Weight,
    activation: Activation,
    down: B::Weight,
    down_norm: Option<Norm<B>>,
}

/// What flows through the blocks.
pub(crate) struct Activations<B: Transformer> {
    pub residual: B::Array<f32>,
    pub pitch: usize,
    pub log_diagonal: B::Array<f32>,
    normed: B::Operand,
    /// The attention's context, then the MLP's gated units.
    inner: B::Operand,
    product: B::Product,
    pub heads: Heads<B>,
}

impl<B: Transformer> Activations<B> {
    pub fn new(backend: &B, element: Element, pitch: usize) -> Self {
        Self {
            residual: Default::default(),
            pitch,
            log_diagonal: Default::default(),
            normed: backend.operand(element),
            inner: backend.operand(element),
            product: Default::default(),
            heads: Heads::default(),
        }
    }

    /// Takes the whole batch through one of `blocks`, which are to run in turn.
    pub fn run(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        blocks: &[Block<B>],
        index: usize,
        keep_diagonal: bool,
    ) -> Result<()> {
        // With one chunk, a block's last addition and the next block's norm are one operation.
        let fused = batch.chunks.len() == 1;
        let next = blocks.get(index + 1).filter(|_| fused).map(|next| &next.attention_norm);
        for chunk in &batch.chunks {
            if index == 0 || !fused {
                self.normalize(queue, chunk, &blocks[index].attention_norm)?;
            }
            blocks[index].forward(queue, batch, chunk, self, keep_diagonal, next)?;
        }
        Ok(())
    }

    /// Normalises a chunk of the residual, for a block to start from.
    fn normalize(&mut self, queue: &mut Queue<B>, chunk: &Chunk, norm: &Norm<B>) -> Result<()> {
        let Self { residual: values, pitch, normed, .. } = self;
        let residual = Residual { values, pitch: *pitch, rows: chunk.rows.clone() };
        queue.run(Stage::Norm, |backend| backend.rms_norm(residual, None, Some((norm, normed))))
    }

    /// Adds the product to the residual, and normalises the sum if a norm is `next`.
    fn add(
        &mut self,
        queue: &mut Queue<B>,
        chunk: &Chunk,
        norm: Option<&Norm<B>>,
        next: Option<&Norm<B>>,
    ) -> Result<()> {
        let Self { residual: values, pitch, normed, product, .. } = self;
        let residual = Residual { values, pitch: *pitch, rows: chunk.rows.clone() };
        let (update, output) = (Update { product, norm }, next.map(|next| (next, normed)));
        queue.run(Stage::Norm, |backend| backend.rms_norm(residual, Some(update), output))
    }
}

impl<B: Transformer> Block<B> {
    fn load(loader: &Loader<B>, index: usize, turns: &[Arc<B::Array<f32>>]) -> Result<Self> {
        let model: &Description = loader.description;
        let name = |part: &str| format!("layers.{index}.{part}");
        let (width, units) = (Axis::plain(model.width), Axis::plain(model.mlp_width));
        let [head, queries, keys] =
            [1, model.heads, model.kv_heads].map(|heads| Axis::heads(heads, model.head_width));
        let norm = |part, axis| loader.norm(&name(part), axis);
        let post_norm = |part| model.post_norms.then(|| norm(part, width)).transpose();
        let weight = |parts: &[(&str, Axis)], inputs, interleaved, bias| {
            let parts: Vec<_> = parts.iter().map(|&(part, axis)| (name(part), axis)).collect();
            loader.weight(&Projections { parts: &parts, inputs, interleaved, bias })
        };

        let qkv =
            [("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)];
        let gate_up = [("mlp.gate_proj", units), ("mlp.up_proj", units)];
        let head_norms = match model.head_norms {
            true => Some([norm("self_attn.q_norm", head)?, norm("self_attn.k_norm", head)?]),
            false => None,
        };
        let mlp_norm =
            if model.post_norms { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
        let kind = model.blocks[index];
        Ok(Self {
            attention_norm: norm("input_layernorm", width)?,
            qkv: weight(&qkv, width, false, model.qkv_bias)?,
            attention: Attention {
                head_width: head.padded(),
                turns: turns[kind.rope].clone(),
                head_norms,
                scale: model.query_scale,
                window: kind.window.unwrap_or(usize::MAX).min(model.max_tokens),
            },
            output: weight(&[("self_attn.o_proj", width)], queries, false, model.output_bias)?,
            output_norm: post_norm("post_attention_layernorm")?,
            mlp_norm: norm(mlp_norm, width)?,
            gate_up: weight(&gate_up, width, true, model.mlp_bias)?,
            activation: model.activation,
            down: weight(&[("mlp.down_proj", width)], units, false, model.mlp_bias)?,
            down_norm: post_norm("post_feedforward_layernorm")?,
        })
    }

    /// Takes a chunk that [`attention_norm`](Self::attention_norm) has normalised through the
    /// block. With `next`, it leaves the chunk normalised for the next block.
    fn forward(
        &self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        chunk: &Chunk,
        flow: &mut Activations<B>,
        keep_diagonal: bool,
        next: Option<&Norm<B>>,
    ) -> Result<()> {
        let Activations { normed, inner, product, heads, log_diagonal, .. } = flow;
        let (attention, diagonal) = (&self.attention, keep_diagonal.then_some(log_diagonal));
        queue.run(Stage::Linear, |b| b.linear(normed, &self.qkv, product))?;
        queue.run(Stage::Rotate, |b| b.rotate(batch, chunk, attention, product, heads))?;
        queue.run(Stage::Attend, |b| b.attend(batch, chunk, attention, heads, inner, diagonal))?;
        queue.run(Stage::Linear, |b| b.linear(inner, &self.output, product))?;
        flow.add(queue, chunk, self.output_norm.as_ref(), Some(&self.mlp_norm))?;

        let Activations { normed, inner, product, .. } = flow;
        queue.run(Stage::Linear, |b| {
            b.gate(normed, &self.gate_up, self.activation, product, inner)
        })?;
        queue.run(Stage::Linear, |b| b.linear(inner, &self.down, product))?;
        flow.add(queue, chunk, self.down_norm.as_ref(), next)
    }
}
