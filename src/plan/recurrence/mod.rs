//! The order in which a recurrent block takes the rows of a pass, and where it saves its state.
//!
//! The rows are cut into *segments* wherever a state is needed later: at a fork, at the end of a
//! chunk, and where generation goes on in another pass. A *wave* is segments that can run side by
//! side.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fnv::FnvHashMap;

use super::{Arena, Chunk, List, Rows, Stretch};

/// Stands in place of a state's number before a sequence's first token, where the state is zero,
/// and after a row whose state nothing needs.
pub(crate) const NO_STATE: u32 = u32::MAX;
/// Marks an entry of [`Segments::before`] whose other bits are the number of a state.
pub(crate) const SAVED: u32 = 1 << 31;

/// The number of forks whose segments share waves, which bounds the states that exist at one time.
const MOST_SAVED: usize = 32;

/// Rows of which each is the token after the one before.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Segment {
    /// The rows, counted from their chunk's first.
    pub rows: Stretch,
    /// The state before its first row.
    pub from: u32,
    /// Where the state after its last row goes. No other segment of its wave reads or writes that.
    pub to: u32,
}

/// The states that outlast a pass, which only generation has.
#[derive(Default)]
pub(super) struct Lasting {
    /// The number of states that the device keeps room for.
    pub count: usize,
    /// The state after each slot that an earlier pass filled and that a row of this one follows.
    pub read: FnvHashMap<u32, u32>,
    /// The state to be written after each of these slots. It may be one that only an ancestor of
    /// the slot's row reads.
    pub written: FnvHashMap<u32, u32>,
}

pub(crate) struct Segments {
    /// All segments, wave by wave.
    pub list: List<Segment>,
    /// The waves of each chunk, by its first row, as ranges of `list`.
    waves: BTreeMap<usize, Vec<Range<usize>>>,
    /// What comes before each row: a row of its chunk, counted from the chunk's first, or
    /// [`NO_STATE`], or a state that was [`SAVED`] before the chunk.
    pub before: List<u32>,
    /// The states with numbers under this outlast the pass, so each block has its own.
    pub lasting: usize,
    /// The number of further states, which the blocks take turns with.
    pub passing: usize,
}

/// What a row follows.
#[derive(Clone, Copy, PartialEq)]
enum Parent {
    Row(usize),
    State(u32),
}

/// The rows as a forest, and the states that are saved after some of them.
struct Forest {
    parents: Vec<Parent>,
    /// For each row, the number of its children that have not been placed in a wave yet.
    children: Vec<u32>,
    /// The state after each row, or [`NO_STATE`].
    states: Vec<u32>,
    lasting: u32,
    passing: u32,
    /// The passing states that no later wave reads.
    free: Vec<u32>,
}

impl Forest {
    fn new(rows: &Rows) -> Self {
        let Lasting { count, read, written } = &rows.lasting;
        let row_of: FnvHashMap<u32, usize> = rows.slots.iter().copied().zip(0..).collect();
        let (mut parents, mut children) = (Vec::new(), vec![0; rows.len()]);
        for run in &rows.runs {
            parents.push(rows.slot_before(run).map_or(Parent::State(NO_STATE), |slot| {
                row_of.get(&slot).map_or_else(|| Parent::State(read[&slot]), |&it| Parent::Row(it))
            }));
            parents.extend((run.rows.start..run.rows.end - 1).map(Parent::Row));
        }
        for parent in &parents {
            if let Parent::Row(row) = parent {
                children[*row] += 1;
            }
        }
        let states = rows.slots.iter().map(|slot| written.get(slot).copied().unwrap_or(NO_STATE));
        let (states, lasting) = (states.collect(), *count as u32);
        Self { parents, children, states, lasting, passing: 0, free: Vec::new() }
    }

    /// Cuts a chunk into segments.
    fn cut(&self, chunk: Range<usize>) -> Vec<Range<usize>> {
        let mut segments: Vec<Range<usize>> = Vec::new();
        for row in chunk {
            let goes_on = |last: usize| {
                self.parents[row] == Parent::Row(last)
                    && self.children[last] == 1
                    && self.states[last] == NO_STATE
            };
            match segments.last_mut().filter(|segment| goes_on(segment.end - 1)) {
                Some(segment) => segment.end += 1,
                None => segments.push(row..row + 1),
            }
        }
        segments
    }

    /// Puts each segment into the wave after its parent's. That is done for a few forks at a time,
    /// so that the states of a finished subtree are free for the next.
    fn waves(&self, segments: Vec<Range<usize>>) -> Vec<Vec<Range<usize>>> {
        let (mut waves, mut first_wave) = (Vec::<Vec<_>>::new(), 0);
        // The wave of each row whose state is saved among the current waves.
        let mut saved = FnvHashMap::<usize, usize>::default();
        for segment in segments {
            let last = segment.end - 1;
            if self.children[last] > 0 && saved.len() == MOST_SAVED {
                first_wave = waves.len();
                saved.clear();
            }
            let wave = match self.parents[segment.start] {
                Parent::Row(row) => saved.get(&row).map_or(first_wave, |wave| wave + 1),
                Parent::State(_) => first_wave,
            };
            if self.children[last] > 0 {
                saved.insert(last, wave);
            }
            waves.resize_with(waves.len().max(wave + 1), Vec::new);
            waves[wave].push(segment);
        }
        waves
    }

    fn state_before(&self, row: usize) -> u32 {
        match self.parents[row] {
            Parent::Row(parent) => self.states[parent],
            Parent::State(state) => state,
        }
    }

    /// Gives the states to a wave's segments, and frees those that the wave is the last to read.
    fn place(&mut self, wave: &[Range<usize>], first_row: usize, placed: &mut Vec<Segment>) {
        for &Range { start, end } in wave {
            if self.children[end - 1] > 0 && self.states[end - 1] == NO_STATE {
                self.states[end - 1] = self.free.pop().unwrap_or_else(|| {
                    self.passing += 1;
                    self.lasting + self.passing - 1
                });
            }
            let rows = (start - first_row..end - first_row).into();
            placed.push(Segment { rows, from: self.state_before(start), to: self.states[end - 1] });
        }
        for segment in wave {
            if let Parent::Row(parent) = self.parents[segment.start] {
                self.children[parent] -= 1;
                if self.children[parent] == 0 && self.states[parent] >= self.lasting {
                    self.free.push(self.states[parent]);
                }
            }
        }
    }
}

impl Segments {
    pub(super) fn new(rows: &Rows, chunks: &[Chunk], arena: &mut Arena) -> Self {
        let mut forest = Forest::new(rows);
        let (mut list, mut waves, mut before) = (Vec::new(), BTreeMap::new(), Vec::new());
        for Chunk { rows, .. } in chunks {
            let mut ranges = Vec::new();
            for wave in forest.waves(forest.cut(rows.clone())) {
                ranges.push(list.len()..list.len() + wave.len());
                forest.place(&wave, rows.start, &mut list);
            }
            waves.insert(rows.start, ranges);
            before.extend(rows.clone().map(|row| match forest.parents[row] {
                Parent::Row(parent) if parent >= rows.start => (parent - rows.start) as u32,
                _ => SAVED | forest.state_before(row),
            }));
        }
        Self {
            list: arena.push(&list),
            waves,
            before: arena.push(&before),
            lasting: forest.lasting as usize,
            passing: forest.passing as usize,
        }
    }

    /// Gives a chunk's waves in their order, as ranges of [`list`](Self::list). There is at least
    /// one, and each starts where the one before ends.
    pub fn waves(&self, chunk: &Chunk) -> &[Range<usize>] {
        &self.waves[&chunk.rows.start]
    }
}

#[cfg(test)]
mod tests;
