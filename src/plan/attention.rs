//! How a pass cuts its rows into chunks, and a chunk's attention into tiles.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Rows, Stretch, Tuning};

/// Rows that go through a block together. Only the residual and the keys cover all rows.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub rows: Range<usize>,
    /// Of [`Plan::tiles`](super::Plan::tiles).
    pub tiles: Range<usize>,
}

/// Queries that read the same keys. They belong to consecutive rows of one sequence, and to the
/// `group` query heads of one key head, so a tile stands for one task for each key head.
///
/// Pair p is head `p % group` of the group, in row `row + p / group`, whose position is
/// `position + p / group`. If the attention is not causal, all pairs attend from `position`, which is
/// their sequence's last.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct AttentionTile {
    pub row: u32,
    pub position: u32,
    /// The key at position j is in slot `paths[path + j]`.
    pub path: u32,
    /// At most [`Tuning::attention_pairs`].
    pub pairs: Stretch,
}

/// Chunks are of nearly one size, because a small last one would waste a read of the weights.
pub(super) fn cut(all: &Rows, group: usize, tuning: Tuning) -> (Vec<Chunk>, Vec<AttentionTile>) {
    let rows = all.len();
    // A row that attends to later ones needs their keys.
    let count = if all.causal { rows.div_ceil(tuning.chunk_rows) } else { 1 };
    let size = rows.div_ceil(count.max(1)).max(1);
    let (mut chunks, mut tiles) = (Vec::new(), Vec::new());
    for start in (0..rows).step_by(size) {
        let (end, first_tile) = (rows.min(start + size), tiles.len());
        let runs = all.runs[all.runs.partition_point(|run| run.rows.end <= start)..].iter();
        for run in runs.take_while(|run| run.rows.start < end) {
            let row = run.rows.start.max(start);
            let pairs = (run.rows.end.min(end) - row) * group;
            tiles.extend((0..pairs).step_by(tuning.attention_pairs).map(|pair| AttentionTile {
                row: row as u32,
                position: all.positions[if all.causal { row } else { run.rows.end - 1 }],
                path: run.path as u32,
                pairs: (pair..pairs.min(pair + tuning.attention_pairs)).into(),
            }));
        }
        // The tiles with the most keys go first, so that none of them is left to run alone.
        tiles[first_tile..].sort_by_key(|tile| {
            std::cmp::Reverse(tile.position as usize + tile.pairs.range().end / group)
        });
        chunks.push(Chunk { rows: start..end, tiles: first_tile..tiles.len() });
    }
    (chunks, tiles)
}
