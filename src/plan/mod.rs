//! Everything that a pass needs to know about its batch, as plain data built once on the host.
//!
//! A *row* is a token computed in this pass; sequences share the rows of a common prefix. A *slot*
//! holds a token's key and value, and a *path* leads from a sequence's positions to its slots.

mod attention;
pub(crate) mod batching;
mod checkpoints;
mod details;
mod list;
pub(crate) mod long;
mod reading;
mod recurrence;
mod rows;
mod sequences;
pub(crate) mod short;
mod slots;
mod trie;
mod wanted;

use std::collections::HashMap;
use std::ops::{Index, Range};
use std::sync::Arc;

use bytemuck::Pod;

pub(crate) use attention::{AttentionTile, Chunk};
pub(crate) use details::{DetailedSpan, Details};
pub(crate) use list::{Arena, List, Stretch};
pub(crate) use reading::{Head, HeadTile, Query, Readings, Selection};
pub(crate) use recurrence::{NO_STATE, SAVED, Segment, Segments};
pub(crate) use rows::{PREDICTED, Rows};
pub(crate) use sequences::Sequences;
pub(crate) use slots::{Needs, Room, Slots};
pub(crate) use trie::common_prefix;
pub(crate) use wanted::Wanted;

use self::long::Long;
use self::short::Short;
use self::trie::Trie;
use crate::checkpoint::Description;
use crate::probe::Probe;
use crate::sequence::Sequence;

/// The sizes that suit a backend. On the CPU only `short_span` changes the bytes of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tuning {
    /// A batch takes requests until it has so many rows.
    pub batch_rows: usize,
    pub chunk_rows: usize,
    pub attention_pairs: usize,
    /// The longest span whose matrix is factorised whole, in fast memory.
    pub short_span: usize,
    /// Bytes of matrices that may wait to be factorised together.
    pub matrix_budget: usize,
    /// Rows whose logits exist at one time.
    pub head_rows: usize,
    /// Answers that are generated side by side.
    pub answers: usize,
    /// Bytes of their keys and values, and of their recurrent states.
    pub key_budget: usize,
    /// Whether the device works while the host goes on, so that the next pass is best queued before
    /// the wait for this one.
    pub runs_ahead: bool,
}

impl Tuning {
    /// For a last try at a request that ran out of memory.
    pub fn frugal(self) -> Self {
        Self { chunk_rows: self.chunk_rows.min(256), matrix_budget: 0, head_rows: 8, ..self }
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
    pub fn of(&Description { width, heads, kv_heads, .. }: &Description) -> Self {
        Self { width, heads, kv_heads }
    }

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

    /// For each row: see [`Rows`].
    pub tokens: List<u32>,
    /// Each row's line in a RoPE table. That is its position, plus [`Wanted::long_after`] in a long
    /// sequence.
    pub positions: List<u32>,
    pub slots: List<u32>,
    pub slot_count: usize,
    pub causal: bool,
    /// The paths, end to end. Scoring keeps row i's key in slot i, so there they lead to rows too.
    pub paths: List<u32>,
    pub chunks: Vec<Chunk>,
    pub tiles: List<AttentionTile>,
    /// The work of a recurrent block, if the model has one.
    segments: Option<Segments>,

    /// Stretches of `paths`, request by request. Equal sequences of a request have one span.
    pub spans: List<Stretch>,
    /// For each sequence, an index into `spans`.
    pub sequences: List<u32>,
    /// Stretches of `sequences`: the original, then its variants.
    pub requests: List<Stretch>,

    /// The work for the Gram statistics. A span is in one of the two, if any of them is wanted.
    pub short: Short,
    pub long: Long,

    /// What the probe pools or, if it is a transformer or a token probe, each row that it reads.
    pub probed: Selection,
    /// A transformer probe's pass over those rows. Its own `probed` has their spans.
    pub encoder: Option<Arc<Plan>>,
    /// What the tap pools or, without pooling, each row that it reads, once.
    pub tapped: Selection,
    /// For each tapped sequence, its vectors among those that `tapped` leaves.
    pub tapped_vectors: Vec<Vec<u32>>,
    pub details: Details,
    pub head: Head,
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
    /// For the statistics alone.
    #[cfg(any(test, feature = "cli"))]
    pub fn new(
        requests: &[&[Sequence]],
        dimensions: Dimensions,
        wanted: &Wanted,
        tuning: Tuning,
    ) -> Self {
        let sequences = Sequences { requests: requests.into(), ..Sequences::default() };
        Self::scoring(&sequences, dimensions, wanted, tuning)
    }

    /// There is at least one sequence, and each request has one.
    pub fn scoring(
        sequences: &Sequences,
        dimensions: Dimensions,
        wanted: &Wanted,
        tuning: Tuning,
    ) -> Self {
        let keys: Vec<_> = sequences.keys(wanted).collect();
        let trie = Trie::new(&keys.iter().map(|key| &**key).collect::<Vec<_>>());
        let readings = sequences.readings(&trie);
        let mut plan = Self::of(&Rows::shared(&trie), readings, dimensions, wanted, tuning);
        plan.add_statistics(&sequences.requests, &trie);
        plan
    }

    /// Without statistics.
    pub fn of(
        rows: &Rows,
        Readings { probed, tapped, detailed, queries }: Readings,
        dimensions: Dimensions,
        wanted: &Wanted,
        tuning: Tuning,
    ) -> Self {
        let mut lists = Arena::default();
        let arena = &mut lists;
        let (chunks, tiles) = attention::cut(rows, dimensions.group(), tuning);
        let spans = |spans: &[Vec<u32>], arena: &mut Arena| {
            Selection::new(spans.iter().map(Vec::as_slice), arena)
        };
        let network = wanted.probe.as_ref().map(|probe| &probe.settings().network);
        let encoder = network.filter(|_| !probed.is_empty()).and_then(|it| it.encoder());
        let encoder = encoder.map(Description::from);
        let (tapped, tapped_vectors) = match wanted.tap.as_ref().and_then(|tap| tap.pooling) {
            Some(pooling) => {
                let (each, count) = (pooling.vectors() as u32, tapped.len() as u32);
                let vectors = (0..count).map(|at| (at * each..(at + 1) * each).collect());
                (spans(&tapped, arena), vectors.collect())
            }
            None => {
                let rows = reading::distinct(tapped.iter().flatten().copied());
                let index = |row: &u32| rows.partition_point(|it| it < row) as u32;
                let vectors = tapped.iter().map(|span| span.iter().map(index).collect());
                (Selection::each(&rows, arena), vectors.collect())
            }
        };
        Self {
            dimensions,
            tuning,
            wanted: wanted.clone(),
            tokens: arena.push(&rows.tokens),
            positions: arena.push(&rows.rotary_positions(wanted.long_after)),
            slots: arena.push(&rows.slots),
            slot_count: rows.slot_count,
            causal: rows.causal,
            paths: arena.push(&rows.paths),
            segments: (!wanted.recurrent_blocks.is_empty())
                .then(|| Segments::new(rows, &chunks, arena)),
            chunks,
            tiles: arena.push(&tiles),
            spans: arena.push(&[]),
            sequences: arena.push(&[]),
            requests: arena.push(&[]),
            short: Short::new(&[], arena),
            long: Long::new(&[], dimensions.width, wanted, arena),
            probed: if encoder.is_some() || wanted.probe.as_ref().is_some_and(Probe::is_per_token) {
                Selection::each(&probed.concat(), arena)
            } else {
                spans(&probed, arena)
            },
            encoder: encoder.map(|model| {
                let lengths: Vec<_> = probed.iter().map(Vec::len).collect();
                Arc::new(Self::whole(&lengths, Dimensions::of(&model), tuning))
            }),
            tapped,
            tapped_vectors,
            details: Details::new(&detailed, arena),
            head: Head::new(queries, tuning.head_rows, arena),
            arena: lists,
        }
    }

    /// Sequences of these lengths, each of which attends to all of itself and is then pooled.
    pub fn whole(lengths: &[usize], dimensions: Dimensions, tuning: Tuning) -> Self {
        let rows = Rows::whole(lengths);
        let probed = rows.runs.iter().map(|run| rows.slots[run.rows.clone()].to_vec()).collect();
        let readings = Readings { probed, ..Readings::default() };
        Self::of(&rows, readings, dimensions, &Wanted::default(), tuning)
    }

    /// The requests' sequences are the trie's first keys.
    fn add_statistics(&mut self, requests: &[&[Sequence]], trie: &Trie) {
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

        let Self { arena, wanted, dimensions, tuning, .. } = self;
        self.spans = arena.push(&spans.iter().map(|span| span.stretch).collect::<Vec<_>>());
        self.sequences = arena.push(&sequences);
        self.requests = arena.push(&stretches);
        spans.retain(|_| wanted.hidden || wanted.entropy);
        let longest_short = tuning.short_span.min(dimensions.width);
        let (short, long): (Vec<_>, Vec<_>) =
            spans.into_iter().partition(|span| span.rows.len() <= longest_short);
        self.short = Short::new(&short, arena);
        self.long = Long::new(&long, dimensions.width, wanted, arena);
    }

    pub fn rows(&self) -> usize {
        self.tokens.len()
    }

    pub fn segments(&self) -> &Segments {
        self.segments.as_ref().expect("what is wanted of a recurrent model names its blocks")
    }

    /// A pass leaves one for each request and layer.
    pub fn outcomes(&self) -> usize {
        self.requests.len() * self.wanted.layers()
    }

    /// As [`Wanted::pivots`].
    pub fn pivots(&self) -> usize {
        self.wanted.pivots(self.dimensions.width)
    }

    /// The logits that the probe gives.
    pub fn logit_count(&self) -> usize {
        self.encoder.as_deref().unwrap_or(self).probed.spans.len()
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
