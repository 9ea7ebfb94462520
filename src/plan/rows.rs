//! The rows of a pass, and the keys that each attends to.

use std::ops::Range;

use super::trie::Trie;

/// A token with this bit is not known to the host yet. The other bits are an index into the
/// predictions of the last pass, which are still on the device.
pub(crate) const PREDICTED: u32 = 1 << 31;

/// A row comes after those that it attends to, unless the attention is not causal.
pub(crate) struct Rows {
    pub(super) tokens: Vec<u32>,
    pub(super) positions: Vec<u32>,
    /// Where each row's key and value go.
    pub(super) slots: Vec<u32>,
    /// The size of the KV cache.
    pub(super) slot_count: usize,
    pub(super) paths: Vec<u32>,
    pub(super) runs: Vec<Run>,
    /// Otherwise each row attends to its whole run, which is all of its sequence.
    pub(super) causal: bool,
}

/// Rows at consecutive positions of one sequence.
pub(super) struct Run {
    pub rows: Range<usize>,
    /// Where the sequence's path starts in [`Rows::paths`].
    pub path: usize,
}

impl Rows {
    /// Starts the rows of a pass whose KV cache outlasts it.
    pub fn new(slot_count: usize) -> Self {
        let (tokens, positions, slots, paths, runs) = Default::default();
        Self { tokens, positions, slots, slot_count, paths, runs, causal: true }
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Adds the last `tokens` of a sequence. The slots before theirs are filled already, or by
    /// earlier rows.
    pub fn push(&mut self, tokens: &[u32], path: &[u32]) {
        let (first, start) = (self.len(), path.len() - tokens.len());
        self.runs.push(Run { rows: first..first + tokens.len(), path: self.paths.len() });
        self.tokens.extend(tokens);
        self.positions.extend(start as u32..path.len() as u32);
        self.slots.extend(&path[start..]);
        self.paths.extend(path);
    }

    /// Row i's key is in slot i.
    pub(super) fn shared(trie: &Trie) -> Self {
        let runs = trie.branches.iter().map(|it| Run { rows: it.nodes.clone(), path: it.path });
        Self {
            tokens: trie.labels.clone(),
            positions: trie.depths.clone(),
            slots: (0..trie.labels.len() as u32).collect(),
            paths: trie.paths.clone(),
            runs: runs.collect(),
            ..Self::new(trie.labels.len())
        }
    }

    /// Sequences of these lengths, end to end, in which every row attends to every other.
    pub(crate) fn whole(lengths: &[usize]) -> Self {
        let mut rows = Self { causal: false, ..Self::new(lengths.iter().sum()) };
        for &length in lengths {
            let slots: Vec<_> = (rows.len() as u32..).take(length).collect();
            rows.push(&vec![0; length], &slots);
        }
        rows
    }
}
