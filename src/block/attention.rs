//! The mixer that attends to the keys and values of earlier tokens.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::{Activations, Axis, Loader, Part, Projections, Step};
use crate::backend::{
    Attention, BlockOperations, Heads, KeySharing, Norm, Purpose, Stage, Transformer,
};
use crate::checkpoint::{AttentionKind, BlockKind, Description, HeadNorms, KeySource, Rope};
use crate::error::Result;

/// The KV cache, by the block that fills it. Under `None` is the one that blocks take turns with.
pub(super) type KeyStores<B> = BTreeMap<Option<usize>, <B as Transformer>::Keys>;

pub(super) struct SelfAttention<B: BlockOperations> {
    qkv: B::Weight,
    attention: Attention<B>,
    output: B::Weight,
    /// The block whose keys and values it attends to.
    owner: usize,
}

/// Reorders the entries of query or key heads so that each turns with the one half a head later, as
/// the operations expect. Where a whole head turns, that is their order already.
fn paired(heads: Part, rope: &Rope) -> Part {
    let (half, turning) = (rope.head_width / 2, rope.rotary_width / 2);
    let tensor_rows = heads.tensor_rows;
    heads.picked(tensor_rows, |row| {
        let (head, side, pair) = (row / (2 * half), row / half % 2, row % half);
        let entry = if pair < turning {
            side * turning + pair
        } else {
            turning + side * (half - turning) + pair
        };
        2 * half * head + entry
    })
}

/// The projections of a block's queries, keys, values and gates, as far as it has them.
fn projections(model: &Description, prefix: &str, kind: &AttentionKind) -> Vec<Part> {
    let (width, rope) = (kind.head_width, &model.ropes[kind.rope]);
    let part = |name, heads| {
        let name = if model.is_fused { "qkv_proj" } else { name };
        Part::new(format!("{prefix}.{name}"), Axis::heads(heads, width))
    };
    let values = if kind.keys == KeySource::OneProjection { "k_proj" } else { "v_proj" };
    let mut parts = vec![paired(part("q_proj", model.heads), rope)];
    if !matches!(kind.keys, KeySource::Block(_)) {
        parts.extend([paired(part("k_proj", kind.kv_heads), rope), part(values, kind.kv_heads)]);
    }
    if model.is_fused {
        let (all, mut end) = (parts.iter().map(|part| part.tensor_rows).sum(), 0);
        for part in &mut parts {
            let first = end;
            end += part.tensor_rows;
            *part = part.clone().picked(all, |row| first + row);
        }
    }
    if kind.is_gated {
        let turns = |part: Part, turn| {
            part.picked(2 * model.heads * width, |row| row + (row / width + turn) * width)
        };
        parts[0] = turns(parts[0].clone(), 0);
        parts.push(turns(part("q_proj", model.heads), 1));
    }
    parts
}

/// Loads the norms of a block's queries and keys.
fn head_norms<B: Transformer>(
    loader: &Loader<B>,
    prefix: &str,
    kind: &AttentionKind,
) -> Result<Option<[Norm<B>; 2]>> {
    let [queries, keys] = match kind.head_norms {
        HeadNorms::None => return Ok(None),
        HeadNorms::EachHead | HeadNorms::WithValues => [1, 1],
        HeadNorms::AcrossHeads => [loader.description.heads, kind.kv_heads],
    };
    let norm = |name, heads| {
        let part = Part::new(format!("{prefix}.{name}"), Axis::heads(heads, kind.head_width));
        loader.norm(&paired(part, &loader.description.ropes[kind.rope]))
    };
    // A block without keys of its own has no norm for them, and the second one goes unused.
    let second = if let KeySource::Block(_) = kind.keys { "q_norm" } else { "k_norm" };
    Ok(Some([norm("q_norm", queries)?, norm(second, keys)?]))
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
        let prefix = &format!("layers.{block}.self_attn");
        let (width, head) = (Axis::plain(model.width), Axis::heads(1, kind.head_width));
        let mut readers = model.blocks.iter().filter_map(BlockKind::attention);
        let (owner, sharing) = match kind.keys {
            KeySource::Block(owner) => (owner, KeySharing::Borrows),
            _ if readers.any(|it| it.keys == KeySource::Block(block)) => (block, KeySharing::Lends),
            _ => (block, KeySharing::None),
        };
        let value_norm = || {
            let ones: Vec<_> = head.pad(&vec![1.0; head.len()]).collect();
            Norm::new(loader.backend, &ones, head.len(), model.norm_epsilon)
        };
        let sinks = || {
            loader.backend.array(&loader.values(&format!("{prefix}.sinks"), &[model.heads], 0.0)?)
        };
        let window = kind.window.unwrap_or(usize::MAX).min(model.max_tokens);
        let attention = Attention {
            // Entries that do not turn have a factor of 1.
            amplitude: model.ropes[kind.rope].amplitude.max(1.0),
            head_norms: head_norms(loader, prefix, kind)?,
            norms_span_heads: kind.head_norms == HeadNorms::AcrossHeads,
            value_norm: (kind.head_norms == HeadNorms::WithValues).then(value_norm).transpose()?,
            scale: kind.scale,
            query_growth: kind.query_growth,
            cap: kind.cap,
            sinks: kind.has_sinks.then(sinks).transpose()?,
            is_gated: kind.is_gated,
            sharing,
            ..Attention::plain(kind.kv_heads, head.padded(), rope_tables[kind.rope].clone(), window)
        };

        let (context, keys) =
            (Axis::heads(model.heads, kind.head_width), attention.new_keys() * head.padded());
        let purpose = Purpose::Heads { norm, queries: context.padded(), keys };
        let (qkv, output) =
            (&projections(model, prefix, kind), &[Part::new(format!("{prefix}.o_proj"), width)]);
        Ok(Self {
            qkv: loader.weight(&Projections::stacked(qkv, width, kind.qkv_bias), purpose)?,
            attention,
            output: loader.weight(
                &Projections::stacked(output, context, kind.output_bias),
                Purpose::General,
            )?,
            owner,
        })
    }

    /// Leaves the context in [`Activations::inner`], and gives the weight that it goes through.
    pub fn forward(&self, step: &mut Step<B>) -> Result<&B::Weight> {
        let Step { queue, batch, chunk, flow, keep_diagonal } = step;
        let Activations { normed, inner, product, queries, stores, log_diagonal, .. } = flow;
        let is_kept = stores.are_lasting || self.attention.sharing != KeySharing::None;
        let keys = stores.keys.entry(is_kept.then_some(self.owner)).or_default();
        let mut heads = Heads { queries: take(queries), keys: take(keys) };
        let (attention, diagonal) = (&self.attention, keep_diagonal.then_some(log_diagonal));
        queue.run(Stage::Linear, |b| b.linear(normed, &self.qkv, product))?;
        queue.run(Stage::Rotate, |b| b.rotate(batch, chunk, attention, product, &mut heads))?;
        queue.run(Stage::Attend, |b| b.attend(batch, chunk, attention, &heads, inner, diagonal))?;
        (*queries, *keys) = (heads.queries, heads.keys);
        Ok(&self.output)
    }
}
