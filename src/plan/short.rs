//! The Gram entries and matrices of short spans.
//!
//! Spans that start at the same row share entries, so they form a second trie, whose labels are
//! rows. The entry of nodes a and c exists if c is a or one of its ancestors. A node's entries are
//! its *line*, and the lines of a span's nodes are the lower triangle of the span's matrix.

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::trie::Trie;
use super::{Arena, GramSpan, List, Stretch};

/// The nodes of a band, and the most columns of a tile.
pub(crate) const TILE: usize = 32;
/// The side of a tile's squares: what one tensor-core instruction makes.
const SQUARE: usize = 8;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Node {
    pub row: u32,
    pub depth: u32,
    /// This node's descendants follow it, up to here.
    pub end: u32,
    /// Its entry with node c is at `line + depth[c]`.
    pub line: u32,
}

/// Consecutive nodes, with every node that has an entry in one of their lines.
pub(crate) struct Band {
    pub nodes: Range<usize>,
    /// Of [`Short::columns`]: the first node's ancestors, then the band's own nodes.
    pub columns: Range<usize>,
    /// The band's lines, which lie end to end.
    pub entries: Range<usize>,
}

/// A band's nodes against some of its columns.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct GramTile {
    pub nodes: Stretch,
    pub columns: Stretch,
    /// Bit `4 i + j` is set if the i-th eight nodes have an entry with the j-th eight columns.
    pub squares: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ShortSpan {
    /// An index into [`Plan::spans`](super::Plan::spans).
    pub index: u32,
    /// Of [`Short::lines`]. Entry (i, j) of the matrix, for j ≤ i, is at `lines[i] + j`.
    pub lines: Stretch,
}

pub(crate) struct Short {
    pub nodes: List<Node>,
    /// Indices into `nodes`.
    pub columns: List<u32>,
    pub bands: Vec<Band>,
    /// The bands again, cut up. Those with the most squares are first.
    pub tiles: List<GramTile>,
    pub lines: List<u32>,
    /// The longest are first, so that matrices that run side by side are of nearly one size.
    pub spans: List<ShortSpan>,
    /// The rows of the longest span.
    pub longest: usize,
    /// The entries of one layer.
    pub entries: usize,
}

impl Short {
    pub(super) fn new(spans: &[GramSpan], arena: &mut Arena) -> Self {
        let trie = Trie::new(&spans.iter().map(|span| span.rows).collect::<Vec<_>>());
        let nodes = nodes(&trie);
        let (bands, columns) = bands(&trie, &nodes);
        let mut tiles: Vec<_> =
            bands.iter().flat_map(|band| tiles(band, &nodes, &columns)).collect();
        tiles.sort_by_key(|tile| Reverse(tile.squares.count_ones()));

        let lines: Vec<_> = trie.paths.iter().map(|&node| nodes[node as usize].line).collect();
        let spans = spans.iter().zip(&trie.starts).map(|(span, &start)| ShortSpan {
            index: span.index as u32,
            lines: (start..start + span.rows.len()).into(),
        });
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by_key(|span| Reverse(span.lines.len));
        Self {
            nodes: arena.push(&nodes),
            columns: arena.push(&columns),
            tiles: arena.push(&tiles),
            lines: arena.push(&lines),
            spans: arena.push(&spans),
            longest: spans.first().map_or(0, |span| span.lines.len as usize),
            entries: bands.last().map_or(0, |band| band.entries.end),
            bands,
        }
    }
}

/// Whether any node of `among` has an entry with `column`.
pub(crate) fn meets(nodes: &[Node], among: &Range<usize>, column: u32) -> bool {
    (column as usize) < among.end && among.start < nodes[column as usize].end as usize
}

fn nodes(trie: &Trie) -> Vec<Node> {
    let (mut nodes, mut line) = (Vec::new(), 0);
    for (&row, &depth) in trie.labels.iter().zip(&trie.depths) {
        nodes.push(Node { row, depth, end: 0, line });
        line += depth + 1;
    }
    // The last branch whose path has a node holds that node's last descendant.
    for branch in &trie.branches {
        let length = trie.depths[branch.nodes.end - 1] as usize + 1;
        for &node in &trie.paths[branch.path..][..length] {
            nodes[node as usize].end = branch.nodes.end as u32;
        }
    }
    nodes
}

fn bands(trie: &Trie, nodes: &[Node]) -> (Vec<Band>, Vec<u32>) {
    let (mut bands, mut columns) = (Vec::new(), Vec::new());
    for start in (0..nodes.len()).step_by(TILE) {
        let end = nodes.len().min(start + TILE);
        let (first, last, first_column) = (nodes[start], nodes[end - 1], columns.len());
        let branch = &trie.branches[trie.branches.partition_point(|it| it.nodes.end <= start)];
        columns.extend(&trie.paths[branch.path..][..first.depth as usize]);
        columns.extend(start as u32..end as u32);
        bands.push(Band {
            nodes: start..end,
            columns: first_column..columns.len(),
            entries: first.line as usize..(last.line + last.depth) as usize + 1,
        });
    }
    (bands, columns)
}

/// Ancestors and the band's own nodes are cut apart, which leaves the most squares empty.
fn tiles(band: &Band, nodes: &[Node], columns: &[u32]) -> impl Iterator<Item = GramTile> {
    let own = band.columns.end - band.nodes.len()..band.columns.end;
    pieces(band.columns.start..own.start, TILE).chain([own]).map(move |piece| {
        let mut squares = 0;
        for (i, among) in pieces(band.nodes.clone(), SQUARE).enumerate() {
            for (j, columns) in columns[piece.clone()].chunks(SQUARE).enumerate() {
                let needed = columns.iter().any(|&column| meets(nodes, &among, column));
                squares |= u32::from(needed) << (i * TILE / SQUARE + j);
            }
        }
        GramTile { nodes: band.nodes.clone().into(), columns: piece.into(), squares }
    })
}

/// Cuts a range into pieces of `size`, and perhaps a smaller last one.
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}
