//! The rows of a pass, and the keys that each attends to.

use std::ops::Range;

use super::recurrence::Lasting;
use super::trie::Trie;

/// A token with this bit is not known to the host yet. The other bits are an index into the
/// predictions of the last pass, which are still on the device.
pub(crate) const PREDICTED: u32 = 1 << 31;
/// The first token of a [long sequence](super::Wanted::is_long) has this bit where prefixes are
/// compared. Its keys are turned by other angles, so it shares nothing with a short one.
pub(super) const LONG: u32 = 1 << 30;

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
    pub(super) lasting: Lasting,
}

/// Rows at consecutive positions of one sequence.
pub(super) struct Run {
    pub rows: Range<usize>,
    /// Where the sequence's path starts in [`Rows::paths`].
    pub path: usize,
    pub is_long: bool,
}

impl Rows {
    /// Starts the rows of a pass whose KV cache outlasts it.
    pub fn new(slot_count: usize) -> Self {
        let (tokens, positions, slots, paths, runs, lasting) = Default::default();
        Self { tokens, positions, slots, slot_count, paths, runs, causal: true, lasting }
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Adds the last `tokens` of a sequence. The slots before theirs are filled already, or by
    /// earlier rows.
    pub fn push(&mut self, tokens: &[u32], path: &[u32]) {
        self.push_run(tokens, path, false);
    }

    /// Does what [`push`](Self::push) does, for a sequence that may be long.
    pub(super) fn push_run(&mut self, tokens: &[u32], path: &[u32], is_long: bool) {
        let (first, start) = (self.len(), path.len() - tokens.len());
        self.runs.push(Run { rows: first..first + tokens.len(), path: self.paths.len(), is_long });
        self.tokens.extend(tokens);
        self.positions.extend(start as u32..path.len() as u32);
        self.slots.extend(&path[start..]);
        self.paths.extend(path);
    }

    /// The slot of the token before a run's first, unless that is its sequence's first.
    pub(super) fn slot_before(&self, run: &Run) -> Option<u32> {
        let position = self.positions[run.rows.start] as usize;
        Some(self.paths[run.path + position.checked_sub(1)?])
    }

    /// Gives [`Plan::positions`](super::Plan::positions).
    pub(super) fn rotary_positions(&self, long_after: Option<usize>) -> Vec<u32> {
        let mut positions = self.positions.clone();
        for run in self.runs.iter().filter(|run| run.is_long) {
            let offset = long_after.expect("only a model with that limit has long sequences");
            positions[run.rows.clone()].iter_mut().for_each(|it| *it += offset as u32);
        }
        positions
    }

    /// Row i's key is in slot i.
    pub(super) fn shared(trie: &Trie) -> Self {
        let runs = trie.branches.iter().map(|it| Run {
            rows: it.nodes.clone(),
            path: it.path,
            is_long: trie.labels[trie.paths[it.path] as usize] & LONG != 0,
        });
        Self {
            tokens: trie.labels.iter().map(|label| label & !LONG).collect(),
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
