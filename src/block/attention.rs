//! The mixer that attends to the keys and values of earlier tokens.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::{Activations, Axis, Loader, Part, Projections, Step};
use crate::backend::{Attention, BlockOperations, Heads, Norm, Purpose, Stage, Transformer};
use crate::checkpoint::{AttentionKind, HeadNorms};
use crate::error::{Error, Result};

/// The KV cache, by the block that fills it. Under `None` is the one that blocks take turns with.
pub(super) type KeyStores<B> = BTreeMap<Option<usize>, <B as Transformer>::Keys>;

pub(super) struct SelfAttention<B: BlockOperations> {
    qkv: B::Weight,
    attention: Attention<B>,
    output: B::Weight,
    /// The block whose keys and values it attends to.
    owner: usize,
}

impl<B: BlockOperations> SelfAttention<B> {
    /// Loads the attention of one block. Its input comes from `norm`.
    pub fn load(
        loader: &Loader<B>,
        block: usize,
        kind: &AttentionKind,
        norm: &Norm<B>,
        rope_tables: &[Arc<B::Array<f32>>],
    ) -> Result<Self> {
        let model = loader.description;
        if kind.has_sinks
            || kind.is_gated
            || model.is_fused
            || kind.query_growth.is_some()
            || kind.head_width > 256
        {
            return Err(Error::Model("this family is not supported yet".into()));
        }
        let part = |name, axis| Part::new(format!("layers.{block}.self_attn.{name}"), axis);
        let width = Axis::plain(model.width);
        let [head, queries, keys] =
            [1, model.heads, kind.kv_heads].map(|heads| Axis::heads(heads, kind.head_width));
        let qkv = &[part("q_proj", queries), part("k_proj", keys), part("v_proj", keys)];
        let purpose = Purpose::Heads { norm, queries: queries.padded(), keys: keys.padded() };
        let head_norms = match kind.head_norms {
            HeadNorms::None => None,
            _ => Some([loader.norm(&part("q_norm", head))?, loader.norm(&part("k_norm", head))?]),
        };
        let output = &[part("o_proj", width)];
        Ok(Self {
            qkv: loader.weight(&Projections::stacked(qkv, width, kind.qkv_bias), purpose)?,
            attention: Attention {
                head_width: head.padded(),
                rope_table: rope_tables[kind.rope].clone(),
                amplitude: model.ropes[kind.rope].amplitude,
                head_norms,
                scale: kind.scale,
                window: kind.window.unwrap_or(usize::MAX).min(model.max_tokens),
            },
            output: loader.weight(
                &Projections::stacked(output, queries, kind.output_bias),
                Purpose::General,
            )?,
            owner: block,
        })
    }

    /// Leaves the context in [`Activations::inner`], and gives the weight that it goes through.
    pub fn forward(&self, step: &mut Step<B>) -> Result<&B::Weight> {
        let Step { queue, batch, chunk, flow, keep_diagonal } = step;
        let Activations { normed, inner, product, queries, stores, log_diagonal, .. } = flow;
        let keys = stores.keys.entry(stores.are_lasting.then_some(self.owner)).or_default();
        let mut heads = Heads { queries: take(queries), keys: take(keys) };
        let (attention, diagonal) = (&self.attention, keep_diagonal.then_some(log_diagonal));
        queue.run(Stage::Linear, |b| b.linear(normed, &self.qkv, product))?;
        queue.run(Stage::Rotate, |b| b.rotate(batch, chunk, attention, product, &mut heads))?;
        queue.run(Stage::Attend, |b| b.attend(batch, chunk, attention, &heads, inner, diagonal))?;
        (*queries, *keys) = (heads.queries, heads.keys);
        Ok(&self.output)
    }
}
