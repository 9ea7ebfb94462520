//! What a pass reads beside the statistics: states for probes and taps, and next tokens.

use std::collections::BTreeSet;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::short::pieces;
use super::{Arena, List, Stretch};

/// By rows of the plan, before they are laid out for a device.
#[derive(Default)]
pub(crate) struct Readings {
    /// For each probed sequence, the rows that the probe reads.
    pub probed: Vec<Vec<u32>>,
    pub tapped: Vec<Vec<u32>>,
    pub detailed: Vec<Vec<u32>>,
    pub queries: Vec<Query>,
}

/// Spans of rows, each of which is pooled. A span of one row is simply copied.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    pub rows: List<u32>,
    /// Stretches of `rows`. None is empty.
    pub spans: List<Stretch>,
    pub longest: usize,
}

impl Selection {
    pub(crate) fn new<'a>(spans: impl IntoIterator<Item = &'a [u32]>, arena: &mut Arena) -> Self {
        let (mut rows, mut stretches, mut longest) = (Vec::new(), Vec::new(), 0);
        for span in spans {
            stretches.push(Stretch::from(rows.len()..rows.len() + span.len()));
            rows.extend(span);
            longest = span.len().max(longest);
        }
        Self { rows: arena.push(&rows), spans: arena.push(&stretches), longest }
    }

    /// Each row by itself.
    pub(super) fn each(rows: &[u32], arena: &mut Arena) -> Self {
        Self::new(rows.chunks(1), arena)
    }
}

/// Ascending, and each once.
pub(super) fn distinct(rows: impl IntoIterator<Item = u32>) -> Vec<u32> {
    BTreeSet::from_iter(rows).into_iter().collect()
}

/// Asks for one token of the distribution that follows a row.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Query {
    /// The token, the rank or the seed.
    pub value: u64,
    /// In [`Head::queries`], an index into [`Head::rows`]; before that, a row of the plan.
    pub row: u32,
    /// One of the three constants.
    pub kind: u32,
    pub temperature: f32,
    pub top_p: f32,
    /// Where its prediction goes.
    pub index: u32,
    padding: u32,
}

impl Query {
    pub const GIVEN: u32 = 0;
    pub const RANKED: u32 = 1;
    pub const SAMPLED: u32 = 2;

    pub fn given(row: u32, token: u32) -> Self {
        Self { row, kind: Self::GIVEN, value: token.into(), ..Self::zeroed() }
    }

    /// Rank 0 is the most likely token. Of equal ones the lower id comes first.
    pub fn ranked(row: u32, rank: u32) -> Self {
        Self { row, kind: Self::RANKED, value: rank.into(), ..Self::zeroed() }
    }

    /// The largest of `logit / temperature + gumbel(seed, token)`, among the most likely tokens
    /// that together reach `top_p`. That is a sample of the distribution, without a prefix sum.
    pub fn sampled(row: u32, temperature: f32, top_p: f32, seed: u64) -> Self {
        Self { row, kind: Self::SAMPLED, value: seed, temperature, top_p, ..Self::zeroed() }
    }
}

/// The work of the language-model head.
pub(crate) struct Head {
    pub rows: Selection,
    /// In the order of their rows.
    pub queries: List<Query>,
    pub tiles: Vec<HeadTile>,
}

/// Rows whose logits exist at one time.
pub(crate) struct HeadTile {
    /// Of [`Head::rows`].
    pub rows: Range<usize>,
    pub queries: Range<usize>,
}

impl Head {
    pub(crate) fn new(mut queries: Vec<Query>, most_rows: usize, arena: &mut Arena) -> Self {
        let rows = distinct(queries.iter().map(|query| query.row));
        for (index, query) in (0..).zip(&mut queries) {
            (query.index, query.row) = (index, rows.partition_point(|&it| it < query.row) as u32);
        }
        queries.sort_by_key(|query| query.row);
        let first = |row| queries.partition_point(|query| (query.row as usize) < row);
        let size = rows.len().div_ceil(rows.len().div_ceil(most_rows).max(1)).max(1);
        let tiles = pieces(0..rows.len(), size)
            .map(|rows| HeadTile { queries: first(rows.start)..first(rows.end), rows });
        Self {
            tiles: tiles.collect(),
            rows: Selection::each(&rows, arena),
            queries: arena.push(&queries),
        }
    }
}
