//! Everything that a pass needs to know about its batch, as plain data built once on the host.
//!
//! A *row* is a token computed in this pass; sequences share the rows of a common prefix. A *slot*
//! holds a token's key and value, and a *path* leads from a sequence's positions to its slots.

mod attention;
pub(crate) mod batching;
mod list;
pub(crate) mod long;
pub(crate) mod short;
mod trie;

use std::collections::HashMap;
use std::ops::{Index, Range};

use bytemuck::Pod;

pub(crate) use attention::{AttentionTile, Chunk};
pub(crate) use list::{Arena, List, Stretch};

use self::long::Long;
use self::short::Short;
use self::trie::Trie;
use crate::error::Result;
use crate::sequence::Sequence;
use crate::spec::{Spec, Statistic};

/// The sizes that suit a backend. On the CPU only `short_span` changes the bytes of a result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// A batch takes requests until it has so many rows.
    pub batch_rows: usize,
    pub chunk_rows: usize,
    pub attention_pairs: usize,
    /// The longest span whose matrix is factorised whole, in fast memory.
    pub short_span: usize,
    /// Bytes of matrices that may wait to be factorised together.
    pub matrix_budget: usize,
}

impl Tuning {
    /// For a last try at a request that ran out of memory.
    pub fn frugal(self) -> Self {
        Self { chunk_rows: self.chunk_rows.min(256), matrix_budget: 0, ..self }
    }
}

/// A [`Spec`] that has been checked against a model.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    /// The blocks to read: ascending, and not empty. A *layer* is an index into this list.
    pub blocks: Vec<usize>,
    pub hidden: bool,
    pub entropy: bool,
    pub attention: bool,
    pub ridge: f64,
}

impl Wanted {
    pub fn new(spec: &Spec, blocks: usize) -> Result<Self> {
        Ok(Self {
            blocks: spec.resolve_layers(blocks)?,
            hidden: spec.wants(Statistic::HiddenScore),
            entropy: spec.wants(Statistic::MatrixEntropy),
            attention: spec.wants(Statistic::AttentionScore),
            ridge: spec.ridge,
        })
    }

    pub fn layers(&self) -> usize {
        self.blocks.len()
    }

    /// The number of blocks that a pass must run.
    pub fn depth(&self) -> usize {
        self.blocks.last().map_or(0, |deepest| deepest + 1)
    }
}

/// What a plan needs to know of the model.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dimensions {
    /// Of the residual stream, without padding.
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
}

impl Dimensions {
    /// Query heads for each key head.
    pub fn group(self) -> usize {
        self.heads / self.kv_heads
    }
}

/// Index it with one of its lists to read that list: `plan[plan.tokens]`.
pub(crate) struct Plan {
    pub arena: Arena,
    pub dimensions: Dimensions,
    pub tuning: Tuning,
    pub wanted: Wanted,

    /// For each row. A row comes after those that it attends to.
    pub tokens: List<u32>,
    pub positions: List<u32>,
    /// The paths, end to end. A pass keeps row i's key in slot i, so they lead to rows too.
    pub paths: List<u32>,
    pub chunks: Vec<Chunk>,
    pub tiles: List<AttentionTile>,

    /// Stretches of `paths`, request by request. Equal sequences of a request have one span.
    pub spans: List<Stretch>,
    /// For each sequence, an index into `spans`.
    pub sequences: List<u32>,
    /// Stretches of `sequences`: the original, then its variants.
    pub requests: List<Stretch>,

    /// The work for the Gram statistics. A span is in one of the two, if any of them is wanted.
    pub short: Short,
    pub long: Long,
}

/// A span whose Gram matrix is wanted.
struct GramSpan<'a> {
    /// An index into [`Plan::spans`].
    index: usize,
    request: usize,
    /// Where `rows` stand in [`Plan::paths`].
    stretch: Stretch,
    rows: &'a [u32],
}

impl Plan {
    /// There is at least one request, and each has at least one sequence.
    pub fn new(
        requests: &[&[Sequence]],
        dimensions: Dimensions,
        wanted: &Wanted,
        tuning: Tuning,
    ) -> Self {
        let keys = requests.iter().copied().flatten().map(|sequence| sequence.tokens.as_slice());
        let trie = Trie::new(&keys.collect::<Vec<_>>());
        let (chunks, tiles) = attention::cut(&trie, dimensions.group(), tuning);

        let mut spans: Vec<GramSpan> = Vec::new();
        let (mut sequences, mut stretches) = (Vec::new(), Vec::new());
        for (request, members) in requests.iter().enumerate() {
            stretches.push(Stretch::from(sequences.len()..sequences.len() + members.len()));
            let mut known = HashMap::new();
            for Sequence { span: Range { start, end }, .. } in *members {
                let path = trie.starts[sequences.len()];
                let stretch = Stretch::from(path + start..path + end);
                let rows = &trie.paths[stretch.range()];
                // The first and the last row fix those between them.
                let index = *known.entry((rows.first(), rows.last())).or_insert_with(|| {
                    spans.push(GramSpan { index: spans.len(), request, stretch, rows });
                    spans.len() - 1
                });
                sequences.push(index as u32);
            }
        }

        let mut arena = Arena::default();
        let all_spans = arena.push(&spans.iter().map(|span| span.stretch).collect::<Vec<_>>());
        spans.retain(|_| wanted.hidden || wanted.entropy);
        let longest_short = tuning.short_span.min(dimensions.width);
        let (short, long): (Vec<_>, Vec<_>) =
            spans.into_iter().partition(|span| span.rows.len() <= longest_short);
        Self {
            dimensions,
            tuning,
            wanted: wanted.clone(),
            tokens: arena.push(&trie.labels),
            positions: arena.push(&trie.depths),
            paths: arena.push(&trie.paths),
            chunks,
            tiles: arena.push(&tiles),
            spans: all_spans,
            sequences: arena.push(&sequences),
            requests: arena.push(&stretches),
            short: Short::new(&short, &mut arena),
            long: Long::new(&long, dimensions.width, wanted, &mut arena),
            arena,
        }
    }

    pub fn rows(&self) -> usize {
        self.tokens.len()
    }

    /// A pass leaves one for each request and layer.
    pub fn outcomes(&self) -> usize {
        self.requests.len() * self.wanted.layers()
    }

    /// The rows of a span, in order.
    pub fn rows_of(&self, span: usize) -> &[u32] {
        &self[self.paths][self[self.spans][span].range()]
    }
}

impl<T: Pod> Index<List<T>> for Plan {
    type Output = [T];

    fn index(&self, list: List<T>) -> &[T] {
        &self.arena[list]
    }
}

#[cfg(test)]
mod tests;
