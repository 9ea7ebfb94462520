//! The one transformer block. A family's [`Description`] says which of its parts exist.

mod load;

use std::sync::Arc;

pub(crate) use self::load::{Axis, Loader, Projections, Source};
use crate::backend::{
    Attention, Heads, Norm, Purpose, Queue, Residual, Stage, Transformer, Update,
};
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
    /// The operand that holds first the attention's context, and then the MLP's gated units.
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

    /// Normalises a chunk of the residual, for the next product to read.
    fn normalize(&mut self, queue: &mut Queue<B>, chunk: &Chunk, norm: &Norm<B>) -> Result<()> {
        let Self { residual: values, pitch, normed, .. } = self;
        let residual = Residual { values, pitch: *pitch, rows: chunk.rows.clone() };
        queue.run(Stage::Norm, |backend| backend.rms_norm(residual, None, Some((norm, normed))))
    }

    /// Adds the product of `inner` and a weight to the residual, after the weight's own norm if it
    /// has one. With `next`, it then normalises the sum.
    fn add(
        &mut self,
        queue: &mut Queue<B>,
        chunk: &Chunk,
        weight: &B::Weight,
        norm: Option<&Norm<B>>,
        next: Option<&Norm<B>>,
    ) -> Result<()> {
        let Self { residual: values, pitch, normed, inner, product, .. } = self;
        let is_added = queue.run(Stage::Linear, |backend| {
            let residual = Residual { values, pitch: *pitch, rows: chunk.rows.clone() };
            if norm.is_none() && backend.accumulate(inner, weight, residual)? {
                return Ok(true);
            }
            backend.linear(inner, weight, product).map(|()| false)
        })?;
        if is_added {
            return next.map_or(Ok(()), |next| self.normalize(queue, chunk, next));
        }
        let residual = Residual { values, pitch: *pitch, rows: chunk.rows.clone() };
        let (update, output) = (Update { product, norm }, next.map(|next| (next, normed)));
        queue.run(Stage::Norm, |backend| backend.rms_norm(residual, Some(update), output))
    }
}

impl<B: Transformer> Block<B> {
    fn load(loader: &Loader<B>, index: usize, rope_tables: &[Arc<B::Array<f32>>]) -> Result<Self> {
        let model: &Description = loader.description;
        let name = |part: &str| format!("layers.{index}.{part}");
        let (width, units) = (Axis::plain(model.width), Axis::plain(model.mlp_width));
        let [head, queries, keys] =
            [1, model.heads, model.kv_heads].map(|heads| Axis::heads(heads, model.head_width));
        let norm = |part, axis| loader.norm(&name(part), axis);
        let post_norm = |part| model.post_norms.then(|| norm(part, width)).transpose();
        let weight = |parts: &[(&str, Axis)], inputs, bias, purpose| {
            let parts: Vec<_> = parts.iter().map(|&(part, axis)| (name(part), axis)).collect();
            let interleaved = matches!(purpose, Purpose::Gate { .. });
            loader.weight(&Projections { parts: &parts, inputs, interleaved, bias }, purpose)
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
        let (attention_norm, mlp_norm) = (norm("input_layernorm", width)?, norm(mlp_norm, width)?);
        let heads = Purpose::Heads {
            norm: &attention_norm,
            queries: queries.padded(),
            keys: keys.padded(),
        };
        let gate = Purpose::Gate { norm: &mlp_norm, is_normalized_later: model.post_norms };
        let kind = model.blocks[index];
        Ok(Self {
            qkv: weight(&qkv, width, model.qkv_bias, heads)?,
            attention: Attention {
                head_width: head.padded(),
                rope_table: rope_tables[kind.rope].clone(),
                amplitude: model.ropes[kind.rope].amplitude,
                head_norms,
                scale: model.query_scale,
                window: kind.window.unwrap_or(usize::MAX).min(model.max_tokens),
            },
            output: weight(
                &[("self_attn.o_proj", width)],
                queries,
                model.output_bias,
                Purpose::General,
            )?,
            output_norm: post_norm("post_attention_layernorm")?,
            gate_up: weight(&gate_up, width, model.mlp_bias, gate)?,
            activation: model.activation,
            down: weight(&[("mlp.down_proj", width)], units, model.mlp_bias, Purpose::General)?,
            down_norm: post_norm("post_feedforward_layernorm")?,
            attention_norm,
            mlp_norm,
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
        flow.add(queue, chunk, &self.output, self.output_norm.as_ref(), Some(&self.mlp_norm))?;

        let Activations { normed, inner, product, .. } = flow;
        queue.run(Stage::Linear, |b| {
            b.gate(normed, &self.gate_up, self.activation, product, inner)
        })?;
        flow.add(queue, chunk, &self.down, self.down_norm.as_ref(), next)
    }
}
